package load

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/plaitmq/plaitmq/bench/wire"
)

const (
	grpcService = "/apache.rocketmq.v2.MessagingService/"
	// Codes of a Status.
	statusOK, statusNoMessage = 20000, 40401
	telemetryID               = -1
)

// GRPCTopic reaches a topic through RocketMQ 5's gRPC protocol, as the Java SDK does without TLS.
type GRPCTopic struct {
	*RocketMQTopic
	Address string
}

// proto builds a protobuf message. The numbers are those of apache.rocketmq.v2.
type proto []byte

func (p proto) bytes(field protowire.Number, value []byte) proto {
	return protowire.AppendBytes(protowire.AppendTag(p, field, protowire.BytesType), value)
}

func (p proto) text(field protowire.Number, value string) proto {
	return protowire.AppendString(protowire.AppendTag(p, field, protowire.BytesType), value)
}

func (p proto) number(field protowire.Number, value int64) proto {
	return protowire.AppendVarint(protowire.AppendTag(p, field, protowire.VarintType), uint64(value))
}

// field returns the content of a field, a number still encoded, or nil if the message lacks it.
func (p proto) field(wanted protowire.Number) proto {
	for len(p) > 0 {
		field, kind, size := protowire.ConsumeField(p)
		if size < 0 {
			return nil
		}
		if field == wanted {
			_, _, tagSize := protowire.ConsumeTag(p)
			value := p[tagSize:size]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			return value
		}
		p = p[size:]
	}
	return nil
}

func resource(name string) proto       { return proto{}.text(2, name) }
func duration(d time.Duration) proto   { return proto{}.number(1, int64(d.Seconds())) }
func everyMessage() (expression proto) { return proto{}.number(1, 1).text(2, "*") }

func statusCode(status proto) uint64 {
	code, _ := protowire.ConsumeVarint(status.field(1))
	return code
}

// checkStatus takes a reply whose first message has a Status in its first field.
func checkStatus(reply wire.Reply, what string) error {
	if message, _ := reply.Message(); statusCode(proto(message).field(1)) != statusOK {
		return fmt.Errorf("%s failed: %q", what, message)
	}
	return nil
}

// dial connects, and exchanges settings as every client does first.
func (t GRPCTopic) dial(ctx context.Context, client string, settings proto) (*wire.GRPCConn, error) {
	socket, err := dialSocket(ctx, t.Address)
	if err != nil {
		return nil, err
	}
	conn, err := wire.NewGRPCConn(socket, "grpc-timeout", "600S", "x-mq-client-id", t.name+"@"+client,
		"x-mq-language", "JAVA", "x-mq-protocol", "v2", "x-mq-client-version", "5.0.8", "x-mq-namespace", "")
	if err != nil {
		return nil, err
	}
	settings = settings.bytes(4, duration(3*time.Second)).bytes(7, proto{}.number(1, 1).text(2, "5.0.8"))
	if err := conn.Open(telemetryID, grpcService+"Telemetry", proto{}.bytes(2, settings)); err != nil {
		return nil, err
	}
	reply, err := conn.Next()
	if err != nil {
		return nil, err
	}
	return conn, checkStatus(reply, "the exchange of settings")
}

// nextReply passes over whatever else the server says on the settings' stream.
func nextReply(conn *wire.GRPCConn) (wire.Reply, error) {
	for {
		if reply, err := conn.Next(); err != nil || reply.ID != telemetryID {
			return reply, err
		}
	}
}

// Send has the plan's senders share one connection, each waiting for its ack, and takes the queues in turn.
func (t GRPCTopic) Send(ctx context.Context, plan Plan) (sent Sent, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	const producer, identity, normal = 1, 1, 1
	topic := resource(t.name)
	conn, err := t.dial(ctx, "producer", proto{}.number(1, producer).bytes(5, proto{}.bytes(1, topic)))
	if err != nil {
		return sent, err
	}
	var body [BodyBytes]byte
	var text, properties, message, request proto
	start := time.Now()
	for inFlight := 0; ; inFlight-- {
		for now := time.Now(); inFlight < plan.Senders && plan.wantsMore(sent.Count, now.Sub(start)); inFlight++ {
			text = appendKey(text[:0], uint64(sent.Count))
			properties = properties[:0].text(1, tag).bytes(2, text)
			text = appendHex(appendHex(append(text[:0], "01"...), plan.Seed), uint64(sent.Count))
			properties = properties.bytes(3, text).number(5, identity).number(6, normal)
			text = text[:0].number(1, now.Unix()).number(2, int64(now.Nanosecond()))
			properties = properties.bytes(7, text).text(8, "bench").number(13, sent.Count%t.queues())
			message = message[:0].bytes(1, topic).bytes(3, properties).bytes(4, plan.Shape.fill(&body, plan.Seed, uint64(sent.Count)))
			request = request[:0].bytes(1, message)
			if err := conn.Call(sent.Count, grpcService+"SendMessage", request); err != nil {
				return sent, err
			}
			sent.Count++
		}
		if inFlight == 0 {
			sent.Elapsed = time.Since(start)
			return sent, nil
		}
		reply, err := nextReply(conn)
		if err == nil {
			err = checkStatus(reply, "a send")
		}
		if err != nil {
			return sent, err
		}
	}
}

// receiver is a Leaser that makes the calls of a simple consumer.
type receiver struct {
	conn                 *wire.GRPCConn
	group, topic         proto
	lane                 string
	queue, queues        int64
	entry, request, kept proto
	batch                []leased
}

// DialConsumer is a Dialer.
func (t GRPCTopic) DialConsumer(ctx context.Context, consumer int) (_ Leaser, err error) {
	const simpleConsumer = 3
	r := &receiver{group: resource(ReaderOf(t.name)), topic: resource(t.name), lane: t.lanes[0].name, queue: int64(consumer), queues: t.queues()}
	subscription := proto{}.bytes(1, r.group).bytes(2, proto{}.bytes(1, r.topic).bytes(2, everyMessage())).bytes(5, duration(leasePoll))
	r.conn, err = t.dial(ctx, fmt.Sprint("consumer-", consumer), proto{}.number(1, simpleConsumer).bytes(6, subscription))
	return r, err
}

// ask names the queues in turn, as the SDK does.
func (r *receiver) ask(count int) error {
	r.queue = (r.queue + 1) % r.queues
	r.entry = r.entry[:0].bytes(1, r.topic).number(2, r.queue).bytes(4, proto{}.text(1, r.lane))
	r.request = r.request[:0].bytes(1, r.group).bytes(2, r.entry).bytes(3, everyMessage()).number(4, int64(count)).
		bytes(5, duration(invisibleTime)).bytes(7, duration(leasePoll))
	return r.conn.Call(askID, grpcService+"ReceiveMessage", r.request)
}

func (r *receiver) ack(m *leased) error {
	r.entry = r.entry[:0].bytes(1, m.id).bytes(2, m.receipt)
	r.request = r.request[:0].bytes(1, r.group).bytes(2, r.topic).bytes(3, r.entry)
	return r.conn.Call(ackID, grpcService+"AckMessage", r.request)
}

func (r *receiver) flush() error { return r.conn.Flush() }

func (r *receiver) next() (_ []leased, isAck bool, err error) {
	reply, err := nextReply(r.conn)
	if err != nil {
		return nil, false, err
	}
	if reply.ID == ackID {
		return nil, true, checkStatus(reply, "an ack")
	}
	r.kept, r.batch = r.kept[:0], r.batch[:0]
	for response, ok := reply.Message(); ok && err == nil; response, ok = reply.Message() {
		if message := proto(response).field(2); message != nil {
			r.kept = append(r.kept, message...)
			err = r.take(r.kept[len(r.kept)-len(message):])
		} else if status := proto(response).field(1); status != nil && statusCode(status) != statusOK && statusCode(status) != statusNoMessage {
			err = fmt.Errorf("a receive failed: %q", status)
		}
	}
	return r.batch, false, err
}

func (r *receiver) take(message proto) error {
	var key [32]byte
	properties, body := message.field(3), message.field(4)
	if len(body) != BodyBytes || string(properties.field(1)) != tag || !bytes.Equal(properties.field(2), appendKey(key[:0], binary.LittleEndian.Uint64(body))) {
		return fmt.Errorf("%w: a body of %d bytes with the properties %q", ErrAltered, len(body), properties)
	}
	r.batch = append(r.batch, leased{body: body, id: properties.field(3), receipt: properties.field(12)})
	return nil
}
