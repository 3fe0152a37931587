package admin

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/presence"
)

func TestEveryQueryFindsTheSameMessage(t *testing.T) {
	f := newFixture(t)
	f.send(0, "before")
	receipt := must(f.messages.Send(t.Context(), &pb.SendRequest{Topic: "orders", Messages: []*pb.NewMessage{{
		Body: []byte("\xff\x00"), Tag: "paid", Keys: []string{"17", "订单"}, Headers: map[string]string{"region": "eu"},
		Queue: new(int32(0)),
	}}})).GetReceipts()[0]
	want := must(f.messages.Read(t.Context(), readAt(1))).GetMessages()[0]
	expect(t, "message", fmt.Sprintf("%s %s %v %v %x", want.GetId(), want.GetTag(), want.GetKeys(), want.GetHeaders(), want.GetBody()),
		receipt.GetId()+" paid [17 订单] map[region:eu] ff00")

	topic := must(f.Broker.Session(auth.Principal{}).Topic("orders"))
	offsetID := string(rocketmq.AppendMessageID(nil, rocketmq.Host{}, broker.Locator(topic.Queues[0], 1)))
	for _, request := range []*pb.QueryRequest{
		{Topic: "orders", By: &pb.QueryRequest_Key{Key: "订单"}},
		{Topic: "orders", By: &pb.QueryRequest_Id{Id: receipt.GetId()}},
		{Topic: "orders", By: &pb.QueryRequest_Position{Position: &pb.Position{Offset: 1}}},
		{By: &pb.QueryRequest_OffsetMessageId{OffsetMessageId: offsetID}},
		{Topic: "orders", Since: want.GetStoredAt(), Until: want.GetStoredAt()},
	} {
		found := must(f.messages.Query(t.Context(), request)).GetMessages()
		if len(found) == 0 || !proto.Equal(found[len(found)-1], want) {
			t.Errorf("%v: got %v", request, found)
		}
	}
}

func TestSendStoresAllOrNothing(t *testing.T) {
	f := newFixture(t)
	good := &pb.NewMessage{Body: []byte("good"), Queue: new(int32)}
	for bad, want := range map[*pb.NewMessage]connect.Code{
		{Body: make([]byte, f.Broker.MaxMessageBytes()+1)}: connect.CodeResourceExhausted,
		{Body: []byte("x"), Queue: new(int32(4))}:          connect.CodeNotFound,
		{Body: []byte("x"), Queue: new(int32(-1))}:         connect.CodeNotFound,
		{Body: []byte("x"), Tag: "a\x02b"}:                 connect.CodeInvalidArgument,
	} {
		_, err := f.messages.Send(t.Context(), &pb.SendRequest{Topic: "orders", Messages: []*pb.NewMessage{good, bad}})
		if connect.CodeOf(err) != want || !strings.Contains(err.Error(), "message 2 of 2") {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	expect(t, "stored", bodies(must(f.messages.Read(t.Context(), readAt(0))).GetMessages()), "")
}

func TestLongPollEnds(t *testing.T) {
	for name, test := range map[string]struct {
		wait  time.Duration
		event func(*fixture)
		want  string
	}{
		"on a message": {maxWait, func(f *fixture) { f.send(0, "news") }, "news"},
		"in time":      {50 * time.Millisecond, func(*fixture) {}, ""},
		"on close":     {maxWait, func(f *fixture) { _ = f.server.Close() }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.send(0, "old")
			// The read ends a reset, which shows that it has reached the broker.
			session := f.Broker.Session(auth.Principal{})
			group := must(session.EnsureGroup(t.Context(), "billing"))
			queue := broker.Queue{Topic: must(session.Topic("orders"))}
			must(session.Seek(t.Context(), group, []broker.Position{{Queue: queue, Offset: 1}}))
			request := readAt(1)
			request.Group, request.Wait = "billing", durationpb.New(test.wait)
			answered := make(chan string, 1)
			started := time.Now()
			go func() {
				response, err := f.messages.Read(t.Context(), request)
				answered <- fmt.Sprint(bodies(response.GetMessages()), err)
			}()
			for must(session.Cursor(t.Context(), group, queue)).Seeking && len(answered) == 0 {
				f.send(1, "elsewhere")
			}
			test.event(f)
			expect(t, "answer", <-answered, test.want+"<nil>")
			if took := time.Since(started); took >= maxWait || test.wait < maxWait && took < test.wait {
				t.Errorf("took %v", took)
			}
		})
	}
}

func TestCommitInFlightDoesNotUndoAReset(t *testing.T) {
	f := newFixture(t)
	f.send(0, "a", "b", "c")
	first := &pb.Point{Kind: &pb.Point_First{First: true}}
	must(f.messages.Begin(t.Context(), &pb.BeginRequest{Topic: "orders", Group: "billing", From: first}))
	commit := func(offset int64) int64 {
		request := &pb.CommitRequest{Topic: "orders", Group: "billing", Positions: []*pb.Position{{Offset: offset}}}
		return must(f.messages.Commit(t.Context(), request)).GetCursors()[0].GetOffset()
	}
	read := func(offset int64) string {
		request := readAt(offset)
		request.Group = "billing"
		response := must(f.messages.Read(t.Context(), request))
		return fmt.Sprint(bodies(response.GetMessages()), "->", response.GetNext()[0].GetOffset())
	}
	expect(t, "commit", commit(1), 1)
	must(f.groups.ResetOffsets(t.Context(), &pb.ResetOffsetsRequest{Group: "billing", Topic: "orders", To: first}))
	expect(t, "stale commit", commit(2), 0)
	expect(t, "stale read", read(2), "->0")
	expect(t, "read", read(0), "a b c->3")
	expect(t, "commit", commit(2), 2)

	f.Presence.Join("billing", presence.Member{Peer: quietPeer{}, ClientID: "app\xff"})
	group := must(f.groups.GetGroup(t.Context(), &pb.GetGroupRequest{Name: "billing"}))
	expect(t, "lag", group.GetGroup().GetLag(), 1)
	expect(t, "member", group.GetMembers()[0].GetClientId(), "app\uFFFD")
}

type quietPeer struct{}

func (quietPeer) GroupChanged(string) {}

func TestCompressedRecordsNeitherSwellNorBlockARead(t *testing.T) {
	f := newFixture(t)
	var deflated bytes.Buffer
	writer := zlib.NewWriter(&deflated)
	must(writer.Write(make([]byte, answerBytes)))
	must(0, writer.Close())

	cut := deflated.Bytes()[:100]

	session := f.Broker.Session(auth.Principal{})
	queue := broker.Queue{Topic: must(session.TopicForSend(t.Context(), "orders", 1))}
	var batch broker.Batch
	for _, body := range [][]byte{deflated.Bytes(), cut, deflated.Bytes(), deflated.Bytes()} {
		sent := rocketmq.Sent{SysFlag: rocketmq.FlagCompressed, Body: body}
		sent.Properties.Parse([]byte("TAGS\x01\xff\x02"))
		var record message.Record
		must(0, sent.Fill(&record))
		must(0, session.Add(&batch, queue, &record))
	}
	must(session.SendAndWait(t.Context(), &batch))

	first := must(f.messages.Read(t.Context(), readAt(0)))
	expect(t, "next", first.GetNext()[0].GetOffset(), 1)
	expect(t, "inflated size", len(first.GetMessages()[0].GetBody()), answerBytes)
	expect(t, "tag", first.GetMessages()[0].GetTag(), "\uFFFD")
	second := must(f.messages.Read(t.Context(), readAt(1)))
	expect(t, "next", second.GetNext()[0].GetOffset(), 3)
	broken := second.GetMessages()[0]
	expect(t, "handed over as stored", broken.DecodeError != nil && bytes.HasSuffix(broken.GetBody(), cut), true)
}
