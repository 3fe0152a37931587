package load

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/bench/wire"
)

const (
	recordQueueAt  = 12
	recordOffsetAt = 20
	// The ids of requests.
	askID, ackID = 0, 1
)

// popper is a Leaser that sends what the Java push consumer sends in POP mode.
type popper struct {
	conn                       *wire.Conn
	lane, popFields, ackFields string
	records, receipts          []byte
	batch                      []leased
}

// DialPOP is a Dialer.
func (t *RocketMQTopic) DialPOP(ctx context.Context, _ int) (Leaser, error) {
	l := t.lanes[0]
	socket, err := dialSocket(ctx, l.master)
	if err != nil {
		return nil, err
	}
	common := fmt.Sprintf(`"consumerGroup":%q,"topic":%q,"bname":%q,`, ReaderOf(t.name), t.name, l.name)
	return &popper{
		conn: wire.NewSmallConn(socket, 128<<10), lane: l.name, ackFields: common,
		popFields: common + fmt.Sprintf(`"queueId":"-1","invisibleTime":"%d","pollTime":"%d","initMode":"0","expType":"TAG","exp":"*","order":"false"`,
			invisibleTime.Milliseconds(), leasePoll.Milliseconds()),
	}, nil
}

func (p *popper) ask(count int) error {
	p.conn.Begin(wire.Pop)
	p.conn.Out = fmt.Appendf(p.conn.Out, `%s,"maxMsgNums":"%d","bornTime":"%d"`, p.popFields, count, time.Now().UnixMilli())
	p.conn.End(wire.Request, askID, nil)
	return nil
}

func (p *popper) ack(m *leased) error {
	p.conn.Begin(wire.Ack)
	p.conn.Out = append(append(p.conn.Out, p.ackFields...), m.receipt...)
	p.conn.End(wire.Request, ackID, nil)
	return nil
}

func (p *popper) flush() error { return p.conn.Flush() }

func (p *popper) next() (_ []leased, isAck bool, err error) {
	if !p.conn.Buffered() {
		if err := p.conn.Flush(); err != nil {
			return nil, false, err
		}
	}
	reply, err := p.conn.Next()
	if err != nil {
		return nil, false, err
	}
	switch code, isAck := reply.Code(), reply.Opaque() == ackID; {
	case code == wire.Success && !isAck:
		err = p.takeBatch(reply)
		return p.batch, false, err
	case code == wire.Success, !isAck && (code == wire.PollTimedOut || code == wire.NothingNew):
		return nil, isAck, nil
	}
	return nil, false, fmt.Errorf("a pop or an ack failed: %q", reply.Header)
}

// takeBatch makes each receipt the fields of its ack, with the POP_CK that the Java client would build.
func (p *popper) takeBatch(reply wire.Frame) error {
	p.records, p.receipts, p.batch = append(p.records[:0], reply.Body...), p.receipts[:0], p.batch[:0]
	starts := append([]byte{';'}, reply.Text(`"startOffsetInfo":"`)...)
	shared := fmt.Appendf(nil, " %d %d %d 0 %s ", reply.Number(`"popTime":`), reply.Number(`"invisibleTime":`), reply.Number(`"reviveQid":`), p.lane)
	rest := p.records
	return checkRecords(rest, func(body []byte) error {
		if len(body) != BodyBytes {
			return fmt.Errorf("%w: its body has %d bytes", ErrAltered, len(body))
		}
		queue, offset := int64(binary.BigEndian.Uint32(rest[recordQueueAt:])), int64(binary.BigEndian.Uint64(rest[recordOffsetAt:]))
		rest = rest[binary.BigEndian.Uint32(rest):]
		var entry [32]byte
		_, start, found := bytes.Cut(starts, append(strconv.AppendInt(append(entry[:0], ";0 "...), queue, 10), ' '))
		if !found {
			return fmt.Errorf("queue %d has no start offset in %q", queue, reply.Header)
		}
		start, _, _ = bytes.Cut(start, []byte{';'})
		out := strconv.AppendInt(append(p.receipts, `"queueId":"`...), queue, 10)
		out = strconv.AppendInt(append(out, `","offset":"`...), offset, 10)
		out = strconv.AppendInt(append(append(append(out, `","extraInfo":"`...), start...), shared...), queue, 10)
		out = append(strconv.AppendInt(append(out, ' '), offset, 10), '"')
		p.batch, p.receipts = append(p.batch, leased{body: body, receipt: out[len(p.receipts):]}), out
		return nil
	})
}
