package kafka

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/socket"
)

const (
	// maxShareFetchBytes is small because the budget counts it while the leases are being logged.
	maxShareFetchBytes = 1 << 20
	minShareWait       = 2 * time.Millisecond
	// recordLimitMode takes no more than it asks for. The other mode goes on to the end of a stored batch.
	recordLimitMode = 1
)

// shareFetch is one request's work. Its reply has a part for each partition that it looked at.
type shareFetch struct {
	*sessionCall
	request *kmsg.ShareFetchRequest
	acks    acknowledger
	reply   *fetchReply
	ids     []partitionID // of the reply's parts
	queues  []broker.Queue
	leases  broker.Leases
}

var shareFetches = sync.Pool{New: func() any { return new(shareFetch) }}

func (c *conn) shareFetch() error {
	request := kmsg.NewPtrShareFetchRequest()
	if err := c.decode(request); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.request)
	defer cancel()
	call, err := c.enterFetchedSession(ctx, request)
	if err != nil {
		if errors.Is(err, kerr.ShareSessionLimitReached) || request.ShareSessionEpoch == sessionOpens && sessionCodes.find(err) == kerr.GroupIDNotFound {
			c.releaseDecoded()
			socket.Sleep(ctx, min(milliseconds(request.MaxWaitMillis), time.Second)) // or Java would ask again at once
		}
		return c.respond(&kmsg.ShareFetchResponse{ErrorCode: c.countedCode(sessionCodes, err), ErrorMessage: messageOf(err)})
	}
	f := shareFetches.Get().(*shareFetch)
	defer f.release()
	f.sessionCall, f.request, f.reply = call, request, fetchReplies.Get().(*fetchReply)
	f.reply.conn, f.reply.messages, f.reply.limited = c, 0, c.server.broker.HasLimits()
	c.client = c.session.Client(c.clientID, c.client)
	f.acknowledge()
	if !call.closes && !request.IsRenewAck && request.MaxRecords > 0 && request.MaxBytes > 0 {
		f.acquire(ctx)
	}
	f.acks.wait()
	call.leave()
	if err = c.session.LoggedIn(); err == nil { // as in admit
		err = f.write()
	}
	if err != nil {
		c.session.Unsend(f.group, &f.leases)
	}
	return err
}

func (f *shareFetch) release() {
	f.reply.release()
	clear(f.queues)
	clear(f.leases.Records)
	clear(f.leases.Messages)
	*f = shareFetch{
		ids: f.ids[:0], queues: f.queues[:0], acks: acknowledger{changes: f.acks.changes, runs: f.acks.runs},
		leases: broker.Leases{Messages: f.leases.Messages[:0], Records: f.leases.Records[:0]},
	}
	shareFetches.Put(f)
}

// enterFetchedSession also changes the session's partitions as the request says.
func (c *conn) enterFetchedSession(ctx context.Context, request *kmsg.ShareFetchRequest) (*sessionCall, error) {
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			if request.ShareSessionEpoch == sessionOpens && len(p.AcknowledgementBatches) > 0 {
				return nil, explained(kerr.InvalidRequest, "the request that opens a session has nothing to acknowledge")
			}
		}
	}
	call, err := c.enterSession(ctx, request.GroupID, request.MemberID, request.ShareSessionEpoch)
	if err != nil || call.closes {
		return call, err
	}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			if err := call.want(partitionID{topic.TopicID, p.Partition}); err != nil {
				call.closes = true
				call.leave()
				return nil, err
			}
		}
	}
	for _, topic := range request.ForgottenTopicsData {
		for _, number := range topic.Partitions {
			call.forget(partitionID{topic.TopicID, number})
		}
	}
	if len(request.ForgottenTopicsData) > 0 {
		call.dropForgotten()
	}
	return call, nil
}

// acknowledge does not wait, so that the acknowledgements can share a sync with the new leases.
func (f *shareFetch) acknowledge() {
	f.acks.sessionCall, f.acks.mayRenew = f.sessionCall, f.request.IsRenewAck
	for _, topic := range f.request.Topics {
		for _, p := range topic.Partitions {
			f.acks.add(partitionID{topic.TopicID, p.Partition}, p.AcknowledgementBatches)
		}
	}
	f.acks.submit()
	f.request.Topics, f.request.ForgottenTopicsData = nil, nil
	f.conn.releaseDecoded()
}

// acquire answers as soon as it has any record, or a partition has an error.
func (f *shareFetch) acquire(ctx context.Context) {
	c, deadline := f.conn, time.Now().Add(f.longestWait())
	if broker.IsFIFO(f.group) { // what they free is the most likely to be next
		f.acks.wait()
	}
	if f.findParts(ctx); f.lease(f.latest, 0) || !time.Now().Before(deadline) {
		return
	}
	if f.acks.wait(); f.acks.failed() {
		return
	}
	c.server.metrics.parked.Inc()
	defer c.server.metrics.parked.Dec()
	parked, stop := c.untilHangUp(f.latest)
	defer stop()
	for left := time.Until(deadline); left > 0 && parked.Err() == nil; left = time.Until(deadline) {
		if f.reply.heldFor > 0 {
			left = min(left, f.reply.heldFor)
		}
		if f.lease(parked, left) {
			return
		}
	}
}

// longestWait is short just after a member was given records. A client that fetches ahead cannot
// acknowledge those until this request is answered, and later records of their keys wait for that.
func (f *shareFetch) longestWait() time.Duration {
	wait := min(milliseconds(f.request.MaxWaitMillis), maxFetchWait)
	if f.held > 0 {
		return min(wait, max(time.Since(f.lentAt), minShareWait))
	}
	return wait
}

// findParts gives the reply the session's partitions, and has the group begin in those that are new to it.
func (f *shareFetch) findParts(ctx context.Context) {
	c, r := f.conn, f.reply
	var fresh []int
	for _, wanted := range f.parts {
		if !wanted.wanted {
			continue
		}
		var part fetchPart
		topic, err := c.topicWithID(wanted.topic)
		if part.queue, part.epoch, part.err = c.ledQueue(topic, err, wanted.number, anyEpoch); part.err == nil && !wanted.begun {
			fresh = append(fresh, len(r.parts))
		} else if part.err == nil && wanted.failing {
			part.err = f.begin(ctx, &part)
			wanted.failing = part.err != nil
		}
		r.parts, f.ids = append(r.parts, part), append(f.ids, wanted.partitionID)
	}
	if len(fresh) > 0 {
		f.acks.wait()
		f.takeOver(ctx, fresh)
	}
	for i := range r.parts {
		r.urgent = r.urgent || r.parts[i].err != nil
	}
}

// takeOver releases what the member was given in a partition by an earlier session, such as one
// that died with the last leader. No client acknowledges that, so it would wait for its lock to run out.
func (f *shareFetch) takeOver(ctx context.Context, fresh []int) {
	parts := f.reply.parts
	var queues []broker.Queue
	for i, err := range changeEach(fresh, func(at int) int { return at }, func(i int) error { return f.begin(ctx, &parts[fresh[i]]) }) {
		if parts[fresh[i]].err = err; err == nil {
			queues = append(queues, parts[fresh[i]].queue)
		}
	}
	err := f.conn.session.ReleaseLeases(ctx, f.group, queues, f.token)
	for _, at := range fresh {
		parts[at].err = cmp.Or(parts[at].err, err)
		f.byID[f.ids[at]].begun = parts[at].err == nil
	}
}

func (f *shareFetch) begin(ctx context.Context, part *fetchPart) error {
	return f.conn.session.BeginShare(ctx, f.group, part.queue, f.rules.start)
}

// lease reports whether the reply is ready. If it is not, the wait is over.
func (f *shareFetch) lease(ctx context.Context, wait time.Duration) bool {
	c, r := f.conn, f.reply
	request := broker.LeaseRequest{
		Group: f.group, Member: c.clientID, From: f.rules.start.From, FIFO: broker.IsFIFO(f.group), Whole: true, Token: f.token, Hold: r.holdExactly,
		MaxCount: int(f.request.MaxRecords), MaxBytes: min(int(f.request.MaxBytes), maxShareFetchBytes),
		For: f.rules.lockTime, Wait: wait, MaxRetries: f.rules.deliveries - 1, RoundUp: f.request.ShareAcquireMode != recordLimitMode,
	}
	if f.allow(&request); len(request.Queues) == 0 {
		if wait > 0 {
			socket.Sleep(ctx, min(wait, limitRecheck))
		}
		return r.urgent
	}
	bounded, cancel := context.WithTimeout(ctx, wait+c.server.limits.request)
	defer cancel()
	request.Via = broker.ViaKafka
	err := c.session.Lease(bounded, request, &f.leases)
	if count := len(f.leases.Messages); count > 0 {
		f.held, f.lentAt = f.held+count, time.Now()
		return true
	}
	_ = r.holdExactly(0) // which cannot fail
	if err == nil || ctx.Err() != nil || f.isHeldUp() {
		return r.urgent
	}
	f.blame(bounded, err)
	return true
}

// isHeldUp is true of a group that is paused, and of one that the next request will be refused for.
func (f *shareFetch) isHeldUp() bool {
	session := f.conn.session
	return session.MayRead(session.Vouched().KnownGroup(f.group.Name)) != nil
}

// allow narrows a request to what a pause and the rate limits leave.
func (f *shareFetch) allow(request *broker.LeaseRequest) {
	c, r := f.conn, f.reply
	f.queues, r.heldFor, r.limited = f.queues[:0], 0, c.server.broker.HasLimits()
	if f.isHeldUp() {
		return
	}
	for i := range r.parts {
		part := &r.parts[i]
		if part.err != nil {
			continue
		} else if t := r.turnOf(part.queue.Topic); t.held {
			continue
		} else if r.limited {
			request.MaxBytes, request.MaxCount = min(request.MaxBytes, max(t.Bytes, 1)), min(request.MaxCount, max(t.Messages, 1))
		}
		f.queues = append(f.queues, part.queue)
	}
	request.Queues = f.queues
}

// blame gives an error to the partitions that cause it, such as those of a topic that is not
// readable, or else to all that were asked. The next request leaves the culprits out.
func (f *shareFetch) blame(ctx context.Context, err error) {
	if errors.Is(err, errStalled) { // an empty reply has the client try again
		return
	}
	parts := f.reply.parts
	if errors.Is(err, broker.ErrDenied) || errors.Is(err, broker.ErrNoTopic) {
		for i := range parts {
			if parts[i].err == nil {
				if parts[i].queue, parts[i].err = f.conn.sharedQueue(f.ids[i]); parts[i].err == nil {
					parts[i].err = f.begin(ctx, &parts[i])
				}
				f.byID[f.ids[i]].failing = parts[i].err != nil
			}
		}
		return
	}
	for i := range parts {
		parts[i].err = cmp.Or(parts[i].err, err)
	}
}

// holdExactly has the budget count so much for the reply. It holds nothing while it waits for more.
func (r *fetchReply) holdExactly(bytes int) error {
	pool := r.conn.server.budgets.replies
	if bytes <= r.held {
		pool.Give(r.held - bytes)
		r.held = bytes
		return nil
	}
	pool.Give(r.held)
	r.held = 0
	err := r.conn.reserve(pool, bytes)
	if err == nil {
		r.held = bytes
	}
	return err
}
