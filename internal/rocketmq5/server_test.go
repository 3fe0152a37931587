package rocketmq5

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/plaitmq/plaitmq/internal/broker"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

func TestARouteEchoesWhatWasDialled(t *testing.T) {
	h := newHarness(t)
	spec := broker.NewTopicSpec("steps", 2)
	spec.WriteQueues, spec.Attributes[typeAttribute] = 1, "FIFO"
	_, err := h.session.CreateTopic(t.Context(), spec)
	ok(t, err)
	c := h.dial()
	route := func(topic string, dialled *pb.Endpoints) ([]*pb.MessageQueue, error) {
		var response pb.QueryRouteResponse
		err := c.Call(pb.QueryRoute, &pb.QueryRouteRequest{Topic: c.Resource(topic), Endpoints: dialled}, &response)
		return response.MessageQueues, err
	}
	dialled := &pb.Endpoints{Scheme: pb.AddressScheme_DOMAIN_NAME, Addresses: []*pb.Address{{Host: "mq.example", Port: 443}}}
	queues, err := route("steps", dialled)
	ok(t, err)
	if len(queues) != 2 || queues[0].Permission != pb.Permission_READ_WRITE || queues[1].Permission != pb.Permission_READ ||
		!proto.Equal(queues[1].Broker.Endpoints, dialled) || !slices.Equal(queues[0].AcceptMessageTypes, []pb.MessageType{pb.MessageType_FIFO}) {
		t.Errorf("the route is %v", queues)
	}
	queues, err = route("orders", nil)
	ok(t, err)
	if own := queues[0].Broker.Endpoints.Addresses[0]; fmt.Sprint(own.Host, ":", own.Port) != h.address || len(queues[0].AcceptMessageTypes) != 4 {
		t.Errorf("the route is %v", queues)
	}
	_, err = route("missing", dialled)
	refused(t, "a missing topic", err, pb.Code_TOPIC_NOT_FOUND)

	for _, want := range []int{1, fifoAssignments} {
		var response pb.QueryAssignmentResponse
		ok(t, c.Call(pb.QueryAssignment, &pb.QueryAssignmentRequest{Topic: c.Resource("orders"), Group: c.Resource("billing"), Endpoints: dialled}, &response))
		if len(response.Assignments) != want {
			t.Errorf("want %d assignments, got %v", want, response.Assignments)
		}
		h.setGroup(fifo)
	}
}

func TestSettingsCarryTheGroupsRules(t *testing.T) {
	h := newHarness(t)
	h.setGroup(map[string]string{broker.FIFOAttribute: "true", broker.MaxRetriesAttribute: "3", broker.RetryDelaysAttribute: "2s,1m"})
	c := h.dial()
	stream, err := c.Greet(c.Consumer("paid"))
	ok(t, err)
	policy := stream.Settings.BackoffPolicy
	if waits := policy.GetCustomizedBackoff().GetNext(); !stream.Settings.GetSubscription().GetFifo() || policy.MaxAttempts != 4 || len(waits) != 2 || waits[1].Seconds != 60 {
		t.Errorf("the settings are %v", stream.Settings)
	}
	members := h.options.Presence.Members("billing")
	if len(members) != 1 || members[0].Subscriptions["orders"] != "paid" || members[0].Language != "JAVA" || !members[0].Push {
		t.Errorf("the members are %v", members)
	}

	c.ID, c.Language = "node", "HTTP"
	stream, err = c.Greet(c.Consumer("paid"))
	if ok(t, err); stream.Settings.BackoffPolicy.GetExponentialBackoff().GetInitial().GetSeconds() != 2 {
		t.Errorf("the settings for Node.js are %v", stream.Settings)
	}
	c.ID = "producer"
	stream, err = c.Greet(c.Producer())
	if ok(t, err); stream.Settings.GetPublishing().GetMaxBodySize() != 4<<20 || stream.Settings.BackoffPolicy.GetExponentialBackoff() == nil {
		t.Errorf("a producer's settings are %v", stream.Settings)
	}
	_, err = c.Greet(&pb.Settings{ClientType: pb.ClientType(5).Enum()})
	refused(t, "a lite consumer", err, pb.Code_UNRECOGNIZED_CLIENT_TYPE)
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	if err := c.Call("/"+pb.Service+"/PullMessage", &pb.HeartbeatRequest{}, &pb.StatusResponse{}); status.Code(err) != codes.Unimplemented {
		t.Errorf("a pull: %v", err)
	}
	for _, method := range []string{pb.SendMessage, pb.AckMessage, pb.QueryRoute} {
		refused(t, method, c.Call(method, wrapperspb.Bytes([]byte{0xff, 0xff}), &pb.StatusResponse{}), pb.Code_BAD_REQUEST)
	}
	refused(t, "a large request", c.Call(pb.Heartbeat, wrapperspb.Bytes(make([]byte, maxControlBytes)), &pb.StatusResponse{}), pb.Code_PAYLOAD_TOO_LARGE)
	h.send(c, c.Message("the connection still works"))
}

// startCall sends the beginning of a call by hand, and never reads.
func (h *harness) startCall(method string, announcedBytes int, request []byte) {
	h.t.Helper()
	socket, err := net.Dial("tcp", h.address)
	ok(h.t, err)
	h.t.Cleanup(func() { socket.Close() })
	_, err = socket.Write([]byte(http2.ClientPreface))
	ok(h.t, err)
	var headers bytes.Buffer
	encoder, framer := hpack.NewEncoder(&headers), http2.NewFramer(socket, nil)
	for pair := range slices.Chunk([]string{
		":method", "POST", ":scheme", "http", ":path", method, ":authority", h.address, "content-type", "application/grpc", pb.ClientIDKey, "stalled",
	}, 2) {
		ok(h.t, encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]}))
	}
	ok(h.t, framer.WriteSettings())
	ok(h.t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: headers.Bytes(), EndHeaders: true}))
	ok(h.t, framer.WriteData(1, false, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(announcedBytes)), request...)))
}

func TestAStalledClientGivesUpItsMemory(t *testing.T) {
	h := newHarness(t, func(l *limits) {
		l.requestBytes, l.replyBytes, l.stall, l.hold = 3<<20, 4<<20, 500*time.Millisecond, long
	})
	c, body := h.dial(), strings.Repeat("x", 3<<20-1<<10)
	h.startCall(pb.SendMessage, 1<<20, nil)
	eventually(t, "the unfinished request to be counted", func() bool { return h.budgets.requests.Used() > 0 })
	h.send(c, c.Message(body))

	request, err := proto.Marshal(c.Simple(1, time.Second, long))
	ok(t, err)
	h.startCall(pb.ReceiveMessage, len(request), request)
	eventually(t, "the unread reply to be counted", func() bool { return h.budgets.replies.Used() > len(body)+maxReceiveBytes })
	h.receiveOne(c, body)
	if dropped := valueOf(h.metrics.dropped); dropped != 2 {
		t.Errorf("%v connections were dropped", dropped)
	}
}

func TestCallsConnectionsAndClientsAreLimited(t *testing.T) {
	h := newHarness(t, func(l *limits) { l.connections, l.calls, l.stateBytes = 1, 2, 4*clientBytes })
	c := h.dial()
	var polls errgroup.Group
	poll := func(count int) {
		polls.Go(func() error {
			_, err := c.Receive(c.Simple(1, long, long))
			return err
		})
		h.awaitReceives(count)
	}
	poll(1)
	second := *c
	second.ID = "second"
	refused(t, "a client beyond the memory", second.Call(pb.Heartbeat, &pb.HeartbeatRequest{}, &pb.StatusResponse{}), pb.Code_TOO_MANY_REQUESTS)
	eventually(t, "that call to end", func() bool { return h.calls.Load() == 1 })
	poll(2)
	_, err := c.Send(c.Message("a"))
	refused(t, "a third call", err, pb.Code_TOO_MANY_REQUESTS)
	if _, err := h.dial().Send(c.Message("a")); status.Code(err) != codes.Unavailable {
		t.Errorf("a second connection: %v", err)
	}
	ok(t, h.Close())
	ok(t, polls.Wait()) // a stop answers them
}

func BenchmarkSendReceiveAck(b *testing.B) {
	h := newHarness(b)
	c, body := h.dial(), strings.Repeat("x", 1024)
	b.ReportAllocs()
	b.SetParallelism(32)
	b.RunParallel(func(turns *testing.PB) {
		for sent := 1; turns.Next(); sent++ {
			_, err := c.Send(c.Message(body))
			var batch []*pb.Message
			if err == nil && sent%32 == 0 {
				batch, err = c.Receive(c.Simple(32, long, 0))
			}
			for i := 0; i < len(batch) && err == nil; i++ {
				err = c.Ack(batch[i].SystemProperties.GetReceiptHandle())
			}
			if err != nil {
				b.Error(err)
				return
			}
		}
	})
}
