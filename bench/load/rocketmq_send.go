package load

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/plaitmq/plaitmq/bench/wire"
)

const (
	producerGroup = "bench"
	tag           = "paid"
	keyPrefix     = "order-"
	// At a fixed rate, sending waits past this many unanswered. Latency still counts from when each was due.
	maxInFlight = 4096
)

// sender writes send requests field for field as the Java client does, to each queue in turn.
type sender struct {
	conns  []*wire.Conn
	queues []sendQueue
	plan   Plan
	body   [BodyBytes]byte
	batch  []byte
	sent   int64
}

// sendQueue has the parts of a request's header that are the same for all of a queue's messages.
type sendQueue struct {
	conn       *wire.Conn
	head, tail string
	commit     string // the start of a verdict
}

func newSendQueue(conn *wire.Conn, topic, lane string, queue int64, plan Plan) sendQueue {
	sysFlag, properties := 0, `\u0002WAIT\u0001true\u0002TAGS\u0001`+tag+`\u0002`
	if plan.Half {
		sysFlag, properties = typePrepared, properties+halfProperties
	} else if plan.Batch > 1 {
		properties = `WAIT\u0001true\u0002`
	}
	return sendQueue{
		conn:   conn,
		head:   fmt.Sprintf(`"a":%q,"b":%q,"c":%q,"d":"%d","e":"%d","f":"%d","g":"`, producerGroup, topic, templateTopic, producerQueues, queue, sysFlag),
		tail:   fmt.Sprintf(`%s","j":"0","k":"false","m":"%t","n":%q`, properties, plan.Batch > 1, lane),
		commit: commitFields(topic, lane),
	}
}

// Send implements Topic.
func (t *RocketMQTopic) Send(ctx context.Context, plan Plan) (sent Sent, err error) {
	s := &sender{plan: plan}
	// Ending ctx closes the connections, and with that ends their readers.
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range t.lanes {
		conn, err := dial(ctx, l.master)
		if err != nil {
			return sent, err
		}
		s.conns = append(s.conns, conn)
		for queue := range l.queues {
			s.queues = append(s.queues, newSendQueue(conn, t.name, l.name, queue, plan))
		}
	}
	time.Sleep(time.Until(plan.Start))
	start := time.Now()
	if plan.Rate > 0 {
		s.atRate(ctx, group, plan, &sent.Latencies)
	} else if err := s.waiting(group, plan, &sent.Latencies); err != nil {
		return sent, err
	}
	if err = group.Wait(); errors.Is(err, errAllAcknowledged) {
		err = nil
	}
	sent.Count, sent.Elapsed = s.sent, time.Since(start)
	for _, conn := range s.conns {
		sent.Bytes += conn.Written
	}
	return sent, err
}

// errAllAcknowledged is how the reader of the last ack stops the other readers.
var errAllAcknowledged = errors.New("every send is acknowledged")

func (s *sender) add(now time.Time) {
	if s.plan.Batch > 1 {
		s.addBatch(now)
		return
	}
	queue, number := &s.queues[s.sent%int64(len(s.queues))], s.plan.First+s.sent
	queue.conn.Begin(wire.Send)
	out := strconv.AppendInt(append(queue.conn.Out, queue.head...), now.UnixMilli(), 10)
	out = strconv.AppendInt(append(out, `","h":"0","i":"KEYS\u0001`+keyPrefix...), number, 10)
	out = s.appendID(append(out, `\u0002UNIQ_KEY\u0001`...), number)
	if s.plan.DeliverAt != nil {
		out = strconv.AppendInt(append(out, `\u0002TIMER_DELIVER_MS\u0001`...), s.plan.DeliverAt(number).UnixMilli(), 10)
	}
	if s.plan.Keys > 0 {
		out = strconv.AppendInt(append(out, `\u0002__SHARDINGKEY\u0001`...), number%s.plan.Keys, 10)
	}
	out = append(out, queue.tail...)
	queue.conn.Out = out
	queue.conn.End(wire.Request, s.sent, s.plan.Shape.fill(&s.body, s.plan.Seed, uint64(number)))
	s.sent++
}

// addBatch lays messages out as the Java client does: a size, two unused words, a flag, the body and the properties.
func (s *sender) addBatch(now time.Time) {
	queue, be, batch := &s.queues[s.sent/s.plan.Batch%int64(len(s.queues))], binary.BigEndian, s.batch[:0]
	for i := range s.plan.Batch {
		number, start := s.plan.First+s.sent+i, len(batch)
		body := s.plan.Shape.fill(&s.body, s.plan.Seed, uint64(number))
		batch = append(be.AppendUint32(append(batch, make([]byte, 16)...), uint32(len(body))), body...)
		lengthAt := len(batch)
		batch = appendKey(append(batch, "\x00\x00KEYS\x01"...), uint64(number))
		batch = append(s.appendID(append(batch, "\x02UNIQ_KEY\x01"...), number), "\x02WAIT\x01true\x02TAGS\x01"+tag+"\x02"...)
		be.PutUint16(batch[lengthAt:], uint16(len(batch)-lengthAt-2))
		be.PutUint32(batch[start:], uint32(len(batch)-start))
	}
	queue.conn.Begin(wire.SendBatch)
	out := strconv.AppendInt(append(queue.conn.Out, queue.head...), now.UnixMilli(), 10)
	queue.conn.Out = append(append(out, `","h":"0","i":"`...), queue.tail...)
	queue.conn.End(wire.Request, s.sent/s.plan.Batch, batch)
	s.batch, s.sent = batch, s.sent+s.plan.Batch
}

func (s *sender) appendID(out []byte, number int64) []byte {
	return appendHex(appendHex(out, s.plan.Seed), uint64(number))
}

func (s *sender) flush() error {
	for _, conn := range s.conns {
		if err := conn.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// readAcks shows each ack to each, if that is set, and then tells acknowledged how many one read of a connection brought.
func (s *sender) readAcks(group *errgroup.Group, each func(wire.Frame) error, acknowledged func(count int) error) {
	for _, conn := range s.conns {
		group.Go(func() error {
			for {
				count := 0
				for more := true; more; more = conn.Buffered() {
					ack, err := nextSuccess(conn, wire.Send)
					if err == nil && each != nil {
						err = each(ack)
					}
					if err != nil {
						return err
					}
					count++
				}
				if err := acknowledged(count); err != nil {
					return err
				}
			}
		})
	}
}

func appendHex(out []byte, value uint64) []byte {
	for shift := 60; shift >= 0; shift -= 4 {
		out = append(out, "0123456789ABCDEF"[value>>shift&15])
	}
	return out
}

// waiting plays all senders on the readers' goroutines: each ack frees one sender, and what the acks
// of one read set free leaves in one write to each master.
func (s *sender) waiting(group *errgroup.Group, plan Plan, latencies *[]time.Duration) error {
	var mu sync.Mutex
	var inFlight int
	var sentAt time.Time
	start := time.Now()
	refill := func(acks int) error {
		mu.Lock()
		defer mu.Unlock()
		now := time.Now()
		if plan.Senders == 1 && acks > 0 {
			*latencies = append(*latencies, now.Sub(sentAt))
		}
		for inFlight, sentAt = inFlight-acks, now; inFlight < plan.Senders && plan.wantsMore(s.sent, now.Sub(start)); inFlight++ {
			s.add(now)
		}
		if err := s.flush(); err != nil || inFlight > 0 {
			return err
		}
		return errAllAcknowledged
	}
	var commit func(wire.Frame) error
	if plan.Half {
		commit = func(ack wire.Frame) error {
			mu.Lock()
			defer mu.Unlock()
			return s.addCommit(ack)
		}
	}
	err := refill(0)
	if err == nil {
		s.readAcks(group, commit, refill)
	}
	return err
}

func (s *sender) atRate(ctx context.Context, group *errgroup.Group, plan Plan, latencies *[]time.Duration) {
	total := plan.Total()
	var timeAck func(wire.Frame) error
	if plan.TimeEach {
		*latencies = make([]time.Duration, total)
		timeAck = func(ack wire.Frame) error {
			number := ack.Opaque()
			if number < 0 || number >= total {
				return fmt.Errorf("an ack of no send: %q", ack.Header)
			}
			(*latencies)[number] = time.Since(plan.Due(number))
			return nil
		}
	}
	var acknowledged atomic.Int64
	s.readAcks(group, timeAck, func(count int) error {
		if acknowledged.Add(int64(count)) == total {
			return errAllAcknowledged
		}
		return nil
	})
	group.Go(func() error {
		for s.sent < total && ctx.Err() == nil {
			now := time.Now()
			for s.sent < total && !plan.Due(s.sent).After(now) && s.sent-acknowledged.Load() < maxInFlight {
				s.add(now)
			}
			if err := errors.Join(s.flush(), sleepUntil(plan.Due(s.sent))); err != nil {
				return err
			}
		}
		return nil
	})
}

// sleepUntil asks the kernel, because Go's own timers may be a millisecond late. It always sleeps a
// little, so that a sender with too much in flight does not spin.
func sleepUntil(due time.Time) error {
	timeout := unix.NsecToTimeval(int64(max(time.Until(due), time.Microsecond)))
	if _, err := unix.Select(0, nil, nil, nil, &timeout); !errors.Is(err, unix.EINTR) {
		return err
	}
	return nil
}
