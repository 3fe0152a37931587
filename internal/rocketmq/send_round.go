package rocketmq

import (
	"cmp"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// roundBytes is the size at which a round is sent without waiting for the end of the read.
const roundBytes = 1 << 20

// sendRound is the sends that one socket read brought. They go to the broker in
// one batch, and their replies to the socket in one write.
type sendRound struct {
	conn    *conn
	scratch *sendScratch // until the round is sent
	sends   []pendingSend
	limited bool                 // there are rate limits
	done    func([]int64, error) // reply, bound once
	// redirected has, by record, the queues of repeats that were first sent elsewhere.
	redirected map[int]broker.Queue
	redirect   func(int, broker.Queue) // noteRedirect, bound once
}

type sendScratch struct {
	batch      broker.Batch
	record     message.Record
	properties []byte
}

type pendingSend struct {
	header     remoting.Header
	queue      broker.Queue
	messages   int
	recallable bool
	id         string    // if it is recallable
	replyAt    time.Time // zero unless a rate limit delays the reply
}

var sendRounds, sendScratches sync.Pool

func newSendRound(c *conn) *sendRound {
	r, ok := sendRounds.Get().(*sendRound)
	if !ok {
		r = new(sendRound)
		r.done, r.redirect = r.reply, r.noteRedirect
	}
	if r.scratch, ok = sendScratches.Get().(*sendScratch); !ok {
		r.scratch = new(sendScratch)
	}
	r.conn, r.scratch.batch.Redirected, r.limited = c, r.redirect, c.server.options.Broker.HasLimits()
	return r
}

func (r *sendRound) noteRedirect(record int, to broker.Queue) {
	if r.redirected == nil {
		r.redirected = map[int]broker.Queue{}
	}
	r.redirected[record] = to
}

func (r *sendRound) recycle() {
	clear(r.sends)
	r.conn, r.sends, r.redirected = nil, r.sends[:0], nil
	sendRounds.Put(r)
}

// flushSends hands the open round to the broker. It blocks while the store is too
// far behind, which pauses reading and so slows the client.
func (c *conn) flushSends() {
	r := c.round
	if r == nil {
		return
	}
	c.countSends()
	scratch := r.scratch
	c.round, r.scratch = nil, nil
	bytes := scratch.batch.Bytes()
	if len(r.sends) == 0 {
		r.recycle()
	} else {
		c.work.Add(1)
		c.roundsInFlight.Add(1)
		scratch.batch.Via = broker.ViaRocketMQ
		c.session.Send(&scratch.batch, r.done)
	}
	scratch.record.Body, scratch.record.ID = nil, nil // these may lie in a large frame
	clear(scratch.record.Tags)
	clear(scratch.record.Keys)
	if bytes < roundBytes {
		sendScratches.Put(scratch)
	}
}

// reply runs on a goroutine of the store, beside other rounds' replies. It must not block.
func (r *sendRound) reply(offsets []int64, err error) {
	c, out, first := r.conn, smallBuffers.Get(), 0
	for i := range r.sends {
		send := &r.sends[i]
		if err != nil {
			out.Bytes = c.appendRefusal(out.Bytes, send.header, err)
			continue
		}
		from := len(out.Bytes)
		if out.Bytes = r.appendReply(out.Bytes, send, first, offsets[first:][:send.messages]); !send.replyAt.IsZero() {
			out.Bytes = c.replyLate(out.Bytes, from, send.replyAt)
		}
		first += send.messages
	}
	// Rounds that shared a sync finish one after another, and can share a write too.
	if c.roundsInFlight.Add(-1) > 0 {
		c.out.WriteSoon(out.Bytes)
	} else {
		c.out.Write(out.Bytes)
	}
	smallBuffers.Put(out)
	r.recycle()
	c.work.Done()
}

func (r *sendRound) queueOf(send *pendingSend, record int) broker.Queue {
	return cmp.Or(r.redirected[record], send.queue)
}

func (r *sendRound) appendReply(dst []byte, send *pendingSend, first int, offsets []int64) []byte {
	c, q := r.conn, r.queueOf(send, first)
	if _, err := broker.Outcome(offsets, 0, nil); err != nil {
		return c.appendRefusal(dst, send.header, err)
	}
	if !wantsReply(send.header) {
		return dst
	}
	var b remoting.Builder
	b.Begin(dst, replyTo(send.header, codeSuccess), "")
	b.Open("msgId")
	for i, offset := range offsets {
		if i > 0 {
			b.Buf = append(b.Buf, ',')
		}
		in := r.queueOf(send, first+i)
		b.Buf = format.AppendMessageID(b.Buf, c.storeHostOf(in), broker.Locator(in.ID(), offset))
	}
	b.Close()
	b.Int("queueId", int64(queueID(q)))
	b.Int("queueOffset", offsets[0]&^message.HeldOffset)
	if send.recallable {
		b.Text("recallHandle", broker.RecallHandle(q, offsets[0], send.id))
	}
	b.Text("TRACE_ON", "true") // without it the Go client never traces
	return b.End(0)
}

// storeHostOf is the address in the ids of a queue's messages.
func (c *conn) storeHostOf(q broker.Queue) format.Host {
	if l := lane(q.Lane()); l != c.lane {
		return c.server.site.storeHost(l, c.remote.Addr(), c.local)
	}
	return c.storeHost
}
