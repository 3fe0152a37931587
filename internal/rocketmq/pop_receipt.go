package rocketmq

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// orderlyReviveQueue is the reviveQid by which RocketMQ's own servers know an orderly pop.
const orderlyReviveQueue = 999

// newToken makes a lease's token. It travels as the reviveQid, which is the one number that
// clients hand back unread in an ack, a batch ack and a change of invisible time.
func newToken() uint32 {
	return orderlyReviveQueue + 1 + rand.Uint32N(math.MaxInt32-orderlyReviveQueue)
}

// receipt is a message's POP_CK, which clients put together from a pop's reply.
type receipt struct {
	start, popTimeMs, invisibleMs, token int64
	// retried says that the message lies in the group's retry topic. queue is
	// then its number across all lanes, as a pop on one lane takes from any.
	retried       bool
	queue, offset int64
	// redeliveries is a ninth word, which clients pass on unread. It is left out if it is 0.
	redeliveries int64
}

func (r *receipt) appendTo(dst []byte, l lane) []byte {
	for _, n := range [...]int64{r.start, r.popTimeMs, r.invisibleMs, r.token} {
		dst = append(strconv.AppendInt(dst, n, 10), ' ')
	}
	dst = append(append(append(dst, retryMark(r.retried), ' '), l.name()...), ' ')
	dst = strconv.AppendInt(append(strconv.AppendInt(dst, r.queue, 10), ' '), r.offset, 10)
	if r.redeliveries > 0 {
		dst = strconv.AppendInt(append(dst, ' '), r.redeliveries, 10)
	}
	return dst
}

func retryMark(retried bool) byte {
	if retried {
		return '1'
	}
	return '0'
}

func parseReceipt(text []byte) (r receipt, _ error) {
	const atBrokerName = 5
	var mark int64
	rest, ok := text, true
	for i, into := range [...]*int64{&r.start, &r.popTimeMs, &r.invisibleMs, &r.token, &mark, nil, &r.queue, &r.offset} {
		var word []byte
		if word, rest, _ = bytes.Cut(rest, []byte{' '}); ok && i != atBrokerName {
			*into, ok = remoting.ParseInt(word)
		}
	}
	if ok && len(rest) > 0 {
		r.redeliveries, ok = remoting.ParseInt(rest)
	}
	if r.retried = mark == 1; !ok || mark != 0 && mark != 1 || !r.isPossible() {
		return receipt{}, fmt.Errorf("%w: %.200q is not a receipt of this broker", broker.ErrStaleLease, text)
	}
	return r, nil
}

func (r *receipt) isPossible() bool {
	return orderlyReviveQueue < r.token && r.token <= math.MaxInt32 && min(r.queue, r.redeliveries) >= 0 && 0 <= r.start && r.start <= r.offset
}
