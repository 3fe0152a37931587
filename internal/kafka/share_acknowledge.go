package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/group"
)

// What a member can say of a record.
const (
	ackGap = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
)

// A gap says that the client found no record at an offset. Kafka then drops whatever was there;
// if there was something after all, it is kept as a dead letter.
var ackTypes = [...]struct {
	name   string
	action broker.LeaseAction
}{
	ackGap:     {"gap", broker.RejectLease},
	ackAccept:  {"accept", broker.AckLease},
	ackRelease: {"release", broker.ReleaseLease},
	ackReject:  {"reject", broker.RejectLease},
	ackRenew:   {"renew", broker.RenewLease},
}

const (
	// maxAckedOffsets is for one request, whose ranges can name any number in a few bytes.
	maxAckedOffsets = 1 << 20
	// ackStep is how many of them are in memory at once, and ackBytes what the budget counts for each.
	ackStep, ackBytes = 1 << 13, 128
)

// A share consumer throws on any code that Kafka does not give for a partition.
var shareCodes = slices.Concat(errorCodes{
	{broker.ErrStaleLease, kerr.InvalidRecordState},
	{broker.ErrOutcomeUnknown, kerr.NotLeaderForPartition},
	{broker.ErrNoGroup, kerr.NotLeaderForPartition}, // the next request finds its session gone
	{broker.ErrNoTopic, kerr.UnknownTopicID},
}, readCodes)

// sessionCodes are for a request as a whole, after which a client opens a new session.
var sessionCodes = errorCodes{
	{deniedOn(auth.GroupKind), kerr.GroupAuthorizationFailed},
	{broker.ErrNoGroup, kerr.GroupIDNotFound},
	{group.ErrNotShareGroup, kerr.GroupIDNotFound},
	{broker.ErrUnavailable, kerr.ShareSessionNotFound},
	{context.DeadlineExceeded, kerr.ShareSessionNotFound},
	{context.Canceled, kerr.ShareSessionNotFound},
}

type ackBatch = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

// acknowledger turns one request's acknowledgements into changes of leases. Any node can make
// those, so they succeed also on a partition's former leader.
type acknowledger struct {
	*sessionCall
	mayRenew bool
	offsets  int64
	// errs has every partition that had acknowledgements. It is complete after wait.
	errs map[partitionID]error

	changes []broker.LeaseChange
	runs    []ackRun // of changes, in turn
	pending sync.WaitGroup
}

// ackRun is changes that come from one type of acknowledgement in one partition.
type ackRun struct {
	id      partitionID
	ackType int8
	count   int
}

func (a *acknowledger) add(id partitionID, batches []ackBatch) {
	if len(batches) == 0 {
		return
	} else if a.errs == nil {
		a.errs = map[partitionID]error{}
	}
	q, err := a.conn.sharedQueue(id)
	if err == nil {
		err = a.check(batches)
	}
	if a.errs[id] = cmp.Or(a.errs[id], err); err != nil {
		return
	}
	for _, batch := range batches {
		for i := range batch.LastOffset - batch.FirstOffset + 1 {
			if len(a.changes) == ackStep {
				a.submit()
				if a.wait(); a.errs[id] != nil {
					return
				}
			}
			a.change(id, q, batch.FirstOffset+i, batch.AcknowledgeTypes[min(int(i), len(batch.AcknowledgeTypes)-1)])
		}
	}
}

func (a *acknowledger) check(batches []ackBatch) error {
	last := int64(-1)
	for _, batch := range batches {
		span := batch.LastOffset - batch.FirstOffset
		switch {
		case batch.FirstOffset <= last || batch.LastOffset < batch.FirstOffset:
			return explained(kerr.InvalidRequest, "acknowledgements must be in the order of their offsets, and not overlap")
		case span >= maxAckedOffsets-a.offsets:
			return explained(kerr.InvalidRequest, "a request can acknowledge %d offsets", maxAckedOffsets)
		case len(batch.AcknowledgeTypes) != 1 && int64(len(batch.AcknowledgeTypes)) != span+1:
			return explained(kerr.InvalidRequest, "give one type of acknowledgement for a range, or one for each of its offsets")
		}
		for _, ackType := range batch.AcknowledgeTypes {
			if ackType < 0 || int(ackType) >= len(ackTypes) || ackType == ackRenew && !a.mayRenew {
				return explained(kerr.InvalidRequest, "this request cannot have an acknowledgement of type %d", ackType)
			} else if ackType == ackRenew && !a.rules.renews {
				return explained(kerr.InvalidRecordState, "the group has %s=false", renewalSetting.name)
			}
		}
		last, a.offsets = batch.LastOffset, a.offsets+span+1
	}
	return nil
}

func (a *acknowledger) change(id partitionID, q broker.Queue, offset int64, ackType int8) {
	change := broker.LeaseChange{Queue: q, Offset: offset, Token: a.token, Action: ackTypes[ackType].action}
	if ackType == ackRenew {
		change.For = a.rules.lockTime
	} else {
		a.held = max(a.held-1, 0)
	}
	if last := len(a.runs) - 1; last < 0 || a.runs[last].id != id || a.runs[last].ackType != ackType {
		a.runs = append(a.runs, ackRun{id: id, ackType: ackType})
	}
	a.changes = append(a.changes, change)
	a.runs[len(a.runs)-1].count++
}

// submit does not wait. The acknowledger is not to be used again before wait.
func (a *acknowledger) submit() {
	if len(a.changes) == 0 {
		return
	}
	server, bytes := a.conn.server, len(a.changes)*ackBytes
	server.budgets.requests.Charge(bytes)
	a.pending.Add(1)
	a.conn.session.ChangeLeases(a.group, a.changes, func(errs []error) {
		defer a.pending.Done()
		server.budgets.requests.Give(bytes)
		for _, run := range a.runs {
			taken := run.count
			for _, err := range errs[:run.count] {
				if err != nil {
					a.errs[run.id], taken = cmp.Or(a.errs[run.id], err), taken-1
				}
			}
			server.metrics.shareAcks[run.ackType].Add(float64(taken))
			errs = errs[run.count:]
		}
	})
}

// wait is safe to repeat. A shard answers every command, if only to say that it cannot.
func (a *acknowledger) wait() {
	a.pending.Wait()
	a.changes, a.runs = a.changes[:0], a.runs[:0]
}

func (a *acknowledger) failed() bool {
	for _, err := range a.errs {
		if err != nil {
			return true
		}
	}
	return false
}

func (c *conn) sharedQueue(id partitionID) (broker.Queue, error) {
	topic, err := c.topicWithID(id.topic)
	if err != nil {
		return broker.Queue{}, err
	}
	return c.queueOf(topic, id.number)
}

func (c *conn) shareAcknowledge(ctx context.Context, request *kmsg.ShareAcknowledgeRequest) *kmsg.ShareAcknowledgeResponse {
	if request.ShareSessionEpoch == sessionOpens {
		return &kmsg.ShareAcknowledgeResponse{ErrorCode: kerr.InvalidShareSessionEpoch.Code, ErrorMessage: new("only a ShareFetch opens a session")}
	}
	call, err := c.enterSession(ctx, request.GroupID, request.MemberID, request.ShareSessionEpoch)
	if err != nil {
		return &kmsg.ShareAcknowledgeResponse{ErrorCode: c.countedCode(sessionCodes, err), ErrorMessage: messageOf(err)}
	}
	defer call.leave()
	acks := acknowledger{sessionCall: call, mayRenew: request.IsRenewAck}
	var batches []ackBatch
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			batches = batches[:0]
			for _, batch := range p.AcknowledgementBatches {
				batches = append(batches, ackBatch(batch))
			}
			acks.add(partitionID{topic.TopicID, p.Partition}, batches)
		}
	}
	acks.submit()
	acks.wait()

	response := &kmsg.ShareAcknowledgeResponse{AcquisitionLockTimeoutMillis: int32(call.rules.lockTime.Milliseconds())}
	for _, topic := range request.Topics {
		answered := kmsg.ShareAcknowledgeResponseTopic{TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			err := acks.errs[partitionID{topic.TopicID, p.Partition}]
			answered.Partitions = append(answered.Partitions, kmsg.ShareAcknowledgeResponseTopicPartition{
				Partition: p.Partition, ErrorCode: c.countedCode(shareCodes, err), ErrorMessage: messageOf(err),
				CurrentLeader: kmsg.ShareAcknowledgeResponseTopicPartitionCurrentLeader{LeaderID: -1, LeaderEpoch: -1},
			})
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}
