package access

import (
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	mq "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// grpcRow's scene has a topic with one message.
type grpcRow struct {
	method, variant string
	needs           []string
	// before runs as the admin, and returns a handle or an id for try.
	before func(*grpctest.Client) (string, error)
	try    func(c *grpctest.Client, handle string) error
}

var servedMethods = regexp.MustCompile(`(?m)^plaitmq_rocketmq5_calls_total\{method="(\w+)"\}`)

func TestRocketMQ5(t *testing.T) {
	t.Parallel()
	s := newScene(t, startSecured(t))
	response, err := plaittest.WebAs(admin.name, admin.password).Get("http://" + s.HTTP + "/metrics")
	s.check(err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	s.check(err)
	var rows []row
	for _, served := range servedMethods.FindAllStringSubmatch(string(metrics), -1) {
		of := slices.DeleteFunc(slices.Clone(grpcRows), func(r grpcRow) bool { return path.Base(r.method) != served[1] })
		if len(of) == 0 {
			t.Errorf("%s is served, and has no row", served[1])
		}
		for _, r := range of {
			rows = append(rows, r.row())
		}
	}
	if len(rows) != len(grpcRows) {
		t.Errorf("%d rows are of no method that the metrics name", len(grpcRows)-len(rows))
	}
	runRows(t, s.Node, rows)
}

func (s *scene) dialGRPC(as user) *grpctest.Client {
	c := grpctest.Dial(s.t, s.GRPC, s.name, s.name)
	c.User, c.Password = as.name, as.password
	return c
}

func (r grpcRow) row() row {
	prepare := func(s *scene) {
		s.CreateTopic(s.name, 1)
		c := s.dialGRPC(admin)
		_, err := c.Send(c.Message("a"))
		if err == nil && r.before != nil {
			s.notes["handle"], err = r.before(c)
		}
		s.check(err)
	}
	return row{name: path.Base(r.method) + r.variant, needs: r.needs, prepare: prepare, try: func(s *scene, as user) error {
		err := r.try(s.dialGRPC(as), s.notes["handle"])
		if class := map[mq.Code]error{mq.Code_UNAUTHORIZED: errNoLogin, mq.Code_FORBIDDEN: errDenied}[grpctest.CodeOf(err)]; class != nil {
			return fmt.Errorf("%w: %w", class, err)
		}
		return err
	}}
}

func calling(method string, needs []string, request func(c *grpctest.Client, handle string) proto.Message) grpcRow {
	return grpcRow{method: method, needs: needs, try: func(c *grpctest.Client, handle string) error {
		return c.Call(method, request(c, handle), &mq.StatusResponse{})
	}}
}

func (r grpcRow) after(before func(*grpctest.Client) (string, error)) grpcRow {
	r.before = before
	return r
}

func receiveOne(c *grpctest.Client) (handle string, _ error) {
	got, err := c.Receive(c.Simple(1, time.Minute, time.Minute))
	if err != nil || len(got) != 1 {
		return "", fmt.Errorf("%d messages: %w", len(got), err)
	}
	return grpctest.Handle(got[0]), nil
}

func sendHalf(c *grpctest.Client) (transaction string, _ error) {
	m := c.Message("half")
	m.SystemProperties.MessageId, m.SystemProperties.MessageType = "id", mq.MessageType_TRANSACTION
	result, err := c.Send(m)
	return result.GetTransactionId(), err
}

func sendTimer(c *grpctest.Client) (handle string, _ error) {
	m := c.Message("timer")
	m.SystemProperties.DeliveryTimestamp, m.SystemProperties.MessageType = timestamppb.New(time.Now().Add(time.Hour)), mq.MessageType_DELAY
	result, err := c.Send(m)
	return result.GetRecallHandle(), err
}

func errorOf[T any](_ T, err error) error { return err }

var grpcRows = []grpcRow{
	calling(mq.QueryRoute, toSeeTopic, func(c *grpctest.Client, _ string) proto.Message {
		return &mq.QueryRouteRequest{Topic: c.Resource(c.Topic)}
	}),
	calling(mq.QueryAssignment, toConsume, func(c *grpctest.Client, _ string) proto.Message {
		return &mq.QueryAssignmentRequest{Topic: c.Resource(c.Topic), Group: c.Resource(c.Group)}
	}),
	calling(mq.Heartbeat, toSeeGroup, func(c *grpctest.Client, _ string) proto.Message {
		return &mq.HeartbeatRequest{Group: c.Resource(c.Group), ClientType: mq.ClientType_SIMPLE_CONSUMER}
	}),
	calling(mq.NotifyClientTermination, nil, func(*grpctest.Client, string) proto.Message { return &mq.NotifyClientTerminationRequest{} }),
	calling(mq.RecallMessage, toSend, func(c *grpctest.Client, handle string) proto.Message {
		return &mq.RecallMessageRequest{Topic: c.Resource(c.Topic), RecallHandle: handle}
	}).after(sendTimer),
	{mq.Telemetry, " of a producer", nil, nil, func(c *grpctest.Client, _ string) error { return errorOf(c.Greet(c.Producer())) }},
	{mq.Telemetry, " of a consumer", toConsume, nil, func(c *grpctest.Client, _ string) error { return errorOf(c.Greet(c.Consumer("*"))) }},
	{mq.SendMessage, "", toSend, nil, func(c *grpctest.Client, _ string) error { return errorOf(c.Send(c.Message("b"))) }},
	{mq.SendMessage, " of a half message", toTransact, nil, func(c *grpctest.Client, _ string) error { return errorOf(sendHalf(c)) }},
	{mq.EndTransaction, "", toTransact, sendHalf, func(c *grpctest.Client, id string) error { return c.End("id", id, mq.TransactionResolution_COMMIT) }},
	{mq.ReceiveMessage, "", toConsume, nil, func(c *grpctest.Client, _ string) error { return errorOf(receiveOne(c)) }},
	{mq.AckMessage, "", toConsume, receiveOne, func(c *grpctest.Client, handle string) error { return c.Ack(handle) }},
	{mq.ChangeInvisibleDuration, "", toConsume, receiveOne, func(c *grpctest.Client, handle string) error { return errorOf(c.Hide(handle, time.Hour)) }},
	{mq.ForwardMessageToDeadLetterQueue, "", toConsume, receiveOne, (*grpctest.Client).GiveUp},
}
