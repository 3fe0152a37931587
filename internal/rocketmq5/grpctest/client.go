// Package grpctest is a client of RocketMQ 5's gRPC protocol for tests. It makes the calls that an SDK
// would, one at a time, and retries nothing. Of plaitmq it imports only messagingpb.
package grpctest

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

const patience = time.Minute

// Refusal is a status other than OK.
type Refusal struct{ Status *pb.Status }

func (r Refusal) Error() string {
	return fmt.Sprintf("%s: %s", r.Status.GetCode(), r.Status.GetMessage())
}

// CodeOf is OK for no error, and unspecified for one of gRPC's own.
func CodeOf(err error) pb.Code {
	if err == nil {
		return pb.Code_OK
	}
	refusal, _ := errors.AsType[Refusal](err)
	return refusal.Status.GetCode()
}

func check(status *pb.Status) error {
	if status.GetCode() != pb.Code_OK {
		return Refusal{status}
	}
	return nil
}

// Client has a connection of its own. Its fields may be changed between calls.
type Client struct {
	*grpc.ClientConn
	ID, Language string
	// Namespace, Topic and Group are those of its calls.
	Namespace, Topic, Group string
	// With a User, its calls are signed, as of Date or else of now.
	User, Password, Date string

	t testing.TB
}

// Dial returns a client that is closed when the test ends. It speaks plaintext unless an option says otherwise.
func Dial(t testing.TB, address, topic, group string, options ...grpc.DialOption) *Client {
	t.Helper()
	options = append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(32 << 20)), grpc.WithNoProxy(),
	}, options...)
	conn, err := grpc.NewClient("passthrough:///"+address, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() }) // the test may have done so
	return &Client{ClientConn: conn, ID: "host@" + rand.Text(), Language: "JAVA", Topic: topic, Group: group, t: t}
}

// Context has the client's metadata.
func (c *Client) Context() context.Context {
	ctx := metadata.AppendToOutgoingContext(c.t.Context(), pb.ClientIDKey, c.ID, pb.LanguageKey, c.Language, pb.VersionKey, "5.0.7")
	if c.User == "" {
		return ctx
	}
	date, mac := cmp.Or(c.Date, time.Now().Format("20060102T150405Z")), hmac.New(sha1.New, []byte(c.Password))
	mac.Write([]byte(date))
	return metadata.AppendToOutgoingContext(ctx, pb.DateKey, date,
		pb.AuthorizationKey, fmt.Sprintf("MQv2-HMAC-SHA1 Credential=%s, SignedHeaders=%s, Signature=%X", c.User, pb.DateKey, mac.Sum(nil)))
}

// Resource puts a name in the client's namespace.
func (c *Client) Resource(name string) *pb.Resource {
	return &pb.Resource{ResourceNamespace: c.Namespace, Name: name}
}

// Response is that of any unary method.
type Response interface {
	proto.Message
	GetStatus() *pb.Status
}

// Call returns gRPC's error or a Refusal.
func (c *Client) Call(method string, request proto.Message, response Response) error {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	if err := c.Invoke(ctx, method, request, response); err != nil {
		return err
	}
	return check(response.GetStatus())
}

// Message is a normal one with a new id.
func (c *Client) Message(body string) *pb.Message {
	return &pb.Message{Topic: c.Resource(c.Topic), Body: []byte(body), SystemProperties: &pb.SystemProperties{
		MessageId: rand.Text(), BornTimestamp: timestamppb.Now(), BodyEncoding: pb.Encoding_IDENTITY, MessageType: pb.MessageType_NORMAL,
	}}
}

// Ordered is a FIFO message.
func (c *Client) Ordered(key, body string) *pb.Message {
	m := c.Message(body)
	m.SystemProperties.MessageGroup, m.SystemProperties.MessageType = &key, pb.MessageType_FIFO
	return m
}

// Send returns the first message's result.
func (c *Client) Send(messages ...*pb.Message) (*pb.SendResultEntry, error) {
	var response pb.SendMessageResponse
	if err := c.Call(pb.SendMessage, &pb.SendMessageRequest{Messages: messages}, &response); err != nil {
		return nil, err
	} else if len(response.GetEntries()) != len(messages) {
		return nil, fmt.Errorf("%d results for %d messages", len(response.GetEntries()), len(messages))
	}
	return response.GetEntries()[0], nil
}

// End gives a half message its verdict.
func (c *Client) End(messageID, transactionID string, resolution pb.TransactionResolution) error {
	return c.Call(pb.EndTransaction, &pb.EndTransactionRequest{
		Topic: c.Resource(c.Topic), MessageId: messageID, TransactionId: transactionID, Resolution: resolution,
	}, &pb.StatusResponse{})
}

// Simple is a simple consumer's receive.
func (c *Client) Simple(count int32, invisible, wait time.Duration) *pb.ReceiveMessageRequest {
	return &pb.ReceiveMessageRequest{
		Group: c.Resource(c.Group), MessageQueue: &pb.MessageQueue{Topic: c.Resource(c.Topic)}, BatchSize: count,
		FilterExpression:  &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: "*"},
		InvisibleDuration: durationpb.New(invisible), LongPollingTimeout: durationpb.New(wait),
	}
}

// Push is a push consumer's receive.
func (c *Client) Push(wait time.Duration) *pb.ReceiveMessageRequest {
	request := c.Simple(32, 0, wait)
	request.InvisibleDuration, request.AutoRenew, request.AttemptId = nil, true, rand.Text()
	return request
}

// Receive returns no error for an empty answer.
func (c *Client) Receive(request *pb.ReceiveMessageRequest) ([]*pb.Message, error) {
	return c.ReceiveWithin(request.GetLongPollingTimeout().AsDuration()+patience, request)
}

// ReceiveWithin is Receive with a deadline of the caller's.
func (c *Client) ReceiveWithin(timeout time.Duration, request *pb.ReceiveMessageRequest) (messages []*pb.Message, _ error) {
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	defer cancel()
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, pb.ReceiveMessage)
	if err == nil {
		err = stream.SendMsg(request)
	}
	var status *pb.Status
	for err == nil {
		var response pb.ReceiveMessageResponse
		if err = stream.RecvMsg(&response); response.GetMessage() != nil {
			messages = append(messages, response.GetMessage())
		} else if response.GetStatus() != nil {
			status = response.GetStatus()
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	} else if status.GetCode() == pb.Code_MESSAGE_NOT_FOUND {
		return nil, nil
	}
	return messages, check(status)
}

// Handle is a message's receipt handle.
func Handle(m *pb.Message) string { return m.GetSystemProperties().GetReceiptHandle() }

// Ack settles leases in one call.
func (c *Client) Ack(handles ...string) error {
	request := &pb.AckMessageRequest{Group: c.Resource(c.Group), Topic: c.Resource(c.Topic)}
	for _, handle := range handles {
		request.Entries = append(request.Entries, &pb.AckMessageEntry{ReceiptHandle: handle})
	}
	return c.Call(pb.AckMessage, request, &pb.AckMessageResponse{})
}

// Hide changes a lease's time, and returns its new handle.
func (c *Client) Hide(handle string, d time.Duration) (string, error) {
	var response pb.ChangeInvisibleDurationResponse
	err := c.Call(pb.ChangeInvisibleDuration, &pb.ChangeInvisibleDurationRequest{
		Group: c.Resource(c.Group), Topic: c.Resource(c.Topic), ReceiptHandle: handle, InvisibleDuration: durationpb.New(d),
	}, &response)
	return response.GetReceiptHandle(), err
}

// GiveUp makes a dead letter of a leased message.
func (c *Client) GiveUp(handle string) error {
	return c.Call(pb.ForwardMessageToDeadLetterQueue, &pb.ForwardMessageToDeadLetterQueueRequest{
		Group: c.Resource(c.Group), Topic: c.Resource(c.Topic), ReceiptHandle: handle,
	}, &pb.StatusResponse{})
}

// Producer is the settings of one that names the client's topic.
func (c *Client) Producer() *pb.Settings {
	return &pb.Settings{ClientType: pb.ClientType_PRODUCER.Enum(), PubSub: &pb.Settings_Publishing{
		Publishing: &pb.Publishing{Topics: []*pb.Resource{c.Resource(c.Topic)}},
	}}
}

// Consumer is the settings of a push consumer with a filter by tag.
func (c *Client) Consumer(tags string) *pb.Settings {
	return &pb.Settings{ClientType: pb.ClientType_PUSH_CONSUMER.Enum(), PubSub: &pb.Settings_Subscription{Subscription: &pb.Subscription{
		Group:         c.Resource(c.Group),
		Subscriptions: []*pb.SubscriptionEntry{{Topic: c.Resource(c.Topic), Expression: &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: tags}}},
	}}}
}

// Telemetry is an open stream.
type Telemetry struct {
	grpc.ClientStream
	// Settings is the server's answer.
	Settings *pb.Settings
}

// Greet opens a stream that lasts for a minute, and waits for the server's settings.
func (c *Client) Greet(settings *pb.Settings) (*Telemetry, error) {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	c.t.Cleanup(cancel)
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, pb.Telemetry)
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(&pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: settings}}) // RecvMsg says why
	var answer pb.TelemetryCommand
	if err := stream.RecvMsg(&answer); err != nil {
		return nil, err
	}
	return &Telemetry{stream, answer.GetSettings()}, check(answer.GetStatus())
}

// NextCheck waits to be asked about a half message.
func (t *Telemetry) NextCheck() (*pb.RecoverOrphanedTransactionCommand, error) {
	var command pb.TelemetryCommand
	err := t.RecvMsg(&command)
	return command.GetRecoverOrphanedTransactionCommand(), err
}
