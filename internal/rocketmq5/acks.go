package rocketmq5

import (
	"errors"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// The SDKs show only the code's number, so applications look for its name in the text.
var errBadHandle = refuse(pb.Code_INVALID_RECEIPT_HANDLE, "INVALID_RECEIPT_HANDLE: %v", broker.ErrBadReceipt)

func staleHandle(why error) error {
	return &refusal{fmt.Errorf("INVALID_RECEIPT_HANDLE: %w", why), pb.Code_INVALID_RECEIPT_HANDLE}
}

// lender is the group and topic of a request that has handles.
type lender struct {
	*call
	group *catalog.Group
	topic string
}

// unknownAsBad is because a push consumer repeats a call for ever unless its handle is refused.
func unknownAsBad(err error) error {
	if errors.Is(err, broker.ErrNoGroup) || errors.Is(err, broker.ErrNoTopic) {
		return staleHandle(err)
	}
	return err
}

func (c *call) lender(group, topic *pb.Resource) (lender, error) {
	found, err := c.session.Group(nameOf(group))
	return lender{c, found, nameOf(topic)}, unknownAsBad(err)
}

// leaseOf returns a change that lacks only its action.
func (l lender) leaseOf(handle string) (broker.LeaseChange, error) {
	r, err := l.session.OpenReceipt(l.ctx, l.group, l.topic, handle)
	if errors.Is(err, broker.ErrBadReceipt) {
		return broker.LeaseChange{}, errBadHandle
	}
	return broker.LeaseChange{Queue: r.Queue, Offset: r.Offset, Token: r.Token}, unknownAsBad(err)
}

// change returns when the changes are durable. From then on, those leases are not renewed.
func (l lender) change(changes ...broker.LeaseChange) []error {
	outcomes := l.session.ChangeLeasesAndWait(l.ctx, l.group, changes)
	caller := l.server.clients.find(l.clientKey())
	for i, err := range outcomes {
		stale := errors.Is(err, broker.ErrStaleLease)
		if stale {
			outcomes[i] = staleHandle(err)
		}
		if caller != nil && (err == nil || stale) {
			caller.forgetLease(&changes[i])
		}
	}
	return outcomes
}

func (c *call) ack(request *pb.AckMessageRequest) error {
	entries := request.GetEntries()
	if len(entries) == 0 || len(entries) > maxAckEntries {
		return refuse(pb.Code_BAD_REQUEST, "an ack has 1 to %d entries, not %d", maxAckEntries, len(entries))
	}
	l, err := c.lender(request.GetGroup(), request.GetTopic())
	if err != nil {
		return err
	}
	response := &pb.AckMessageResponse{Entries: make([]*pb.AckMessageResultEntry, len(entries))}
	changes := make([]broker.LeaseChange, 0, len(entries))
	for i, entry := range entries {
		response.Entries[i] = &pb.AckMessageResultEntry{MessageId: entry.GetMessageId(), ReceiptHandle: entry.GetReceiptHandle()}
		if change, err := l.leaseOf(entry.GetReceiptHandle()); err != nil {
			response.Entries[i].Status = c.server.statusOf(err)
		} else {
			change.Action = broker.AckLease
			changes = append(changes, change)
		}
	}
	outcomes := l.change(changes...)
	for _, entry := range response.Entries {
		if entry.Status == nil {
			entry.Status, outcomes = c.server.statusOf(outcomes[0]), outcomes[1:]
		}
		response.Status = merged(response.Status, entry.Status)
	}
	return c.reply(response)
}

// changeInvisible is also how a push consumer reports a failure. The old handle ends with it.
func (c *call) changeInvisible(request *pb.ChangeInvisibleDurationRequest) error {
	hideFor := request.GetInvisibleDuration().AsDuration()
	if err := checkInvisible(hideFor, 0); err != nil {
		return err
	}
	l, change, err := c.oneLease(request.GetGroup(), request.GetTopic(), request.GetReceiptHandle())
	if err != nil {
		return err
	}
	change.Action, change.For, change.NewToken = broker.RenewLease, hideFor, broker.NewLeaseToken()
	if err := l.change(change)[0]; err != nil {
		// Java replaces its message's handle with that of the response, even if that is a refusal.
		return c.reply(&pb.ChangeInvisibleDurationResponse{Status: c.server.statusOf(err), ReceiptHandle: request.GetReceiptHandle()})
	}
	handle := c.session.AppendReceipt(nil, l.group, l.topic, broker.Receipt{Queue: change.Queue, Offset: change.Offset, Token: change.NewToken})
	return c.reply(&pb.ChangeInvisibleDurationResponse{Status: statusOK, ReceiptHandle: string(handle)})
}

// deadLetter succeeds for a message that is settled already: some SDKs repeat it until it does.
func (c *call) deadLetter(request *pb.ForwardMessageToDeadLetterQueueRequest) error {
	l, change, err := c.oneLease(request.GetGroup(), request.GetTopic(), request.GetReceiptHandle())
	if err != nil {
		return err
	}
	change.Action, change.Exhausted = broker.RejectLease, true
	if err := l.change(change)[0]; err != nil && !errors.Is(err, broker.ErrSpentLease) {
		return err
	}
	return c.reply(replyOK)
}

func (c *call) oneLease(group, topic *pb.Resource, handle string) (lender, broker.LeaseChange, error) {
	l, err := c.lender(group, topic)
	if err != nil {
		return l, broker.LeaseChange{}, err
	}
	change, err := l.leaseOf(handle)
	return l, change, err
}
