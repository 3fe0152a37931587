package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	maxChangedLeases = 100_000
	maxLostTokens    = 16
	// What the change of one lease costs the budget, on its way through the log.
	leaseChangeBytes = 256
)

func (s *service) Ack(ctx context.Context, request *pb.AckRequest) (*pb.AckResponse, error) {
	receipts := request.GetReceipts()
	if len(receipts) == 0 || len(receipts) > maxMessages {
		return nil, invalid("an ack holds 1 to %d receipts, not %d", maxMessages, len(receipts))
	}
	acks := &pb.ChangeLeasesRequest{Topic: request.GetTopic(), Group: request.GetGroup()}
	for _, receipt := range receipts {
		acks.Changes = append(acks.Changes, &pb.LeaseChange{Receipt: receipt, Action: &pb.LeaseChange_Ack{Ack: true}})
	}
	response, err := s.ChangeLeases(ctx, acks)
	return &pb.AckResponse{Refused: response.GetRefused()}, err
}

func (*service) ChangeLeases(ctx context.Context, request *pb.ChangeLeasesRequest) (*pb.ChangeLeasesResponse, error) {
	session := sessionOf(ctx)
	group, topic, err := groupAndTopic(session, request.GetGroup(), request.GetTopic())
	if err != nil {
		return nil, err
	} else if tokens := request.GetLostTokens(); len(tokens) > maxLostTokens || slices.Contains(tokens, 0) {
		return nil, invalid("give up to %d lost tokens, none of them 0", maxLostTokens)
	}
	asked, total := make([]askedChange, len(request.GetChanges())), 0
	for i, given := range request.GetChanges() {
		if asked[i], err = openChange(ctx, group, topic, given); err != nil {
			return nil, err
		} else if total += asked[i].count; total > maxChangedLeases {
			return nil, invalid("change up to %d leases in one call", maxChangedLeases)
		}
	}
	if err := callOf(ctx).take(total * leaseChangeBytes); err != nil {
		return nil, err
	}
	var changes []broker.LeaseChange
	for i := range asked {
		changes = asked[i].appendEach(changes)
	}
	refused, err := refusals(asked, session.ChangeLeasesAndWait(ctx, group, changes))
	for _, token := range request.GetLostTokens() {
		if err == nil {
			err = session.UnsendLeases(ctx, group, topic, token)
		}
	}
	return &pb.ChangeLeasesResponse{Refused: refused}, err
}

// askedChange is one action on some offsets. It has none if its receipt is invalid.
type askedChange struct {
	broker.LeaseChange
	ranges []int64
	count  int
}

func openChange(ctx context.Context, group *catalog.Group, topic *catalog.Topic, given *pb.LeaseChange) (c askedChange, _ error) {
	r, err := sessionOf(ctx).OpenReceipt(ctx, group, topic.Name, given.GetReceipt())
	isBad := errors.Is(err, broker.ErrBadReceipt) || errors.Is(err, broker.ErrNoTopic)
	if err != nil && !isBad {
		return c, err
	} else if err = c.setAction(given, group, int(r.Attempt)); err != nil || isBad {
		return c, err
	}
	c.Queue, c.Token, c.ranges = r.Queue, r.Token, given.GetRanges()
	if len(c.ranges) == 0 && r.Further == 0 {
		c.ranges = []int64{r.Offset, r.Offset + 1}
	} else if len(c.ranges) == 0 || len(c.ranges)%2 != 0 {
		return c, invalid("a bundle's receipt needs ranges, which are pairs of offsets")
	}
	for pair := range slices.Chunk(c.ranges, 2) {
		if pair[0] < r.Offset || pair[1] <= pair[0] || pair[1]-r.Offset > int64(r.Further)+1 {
			return askedChange{}, nil
		}
		c.count += int(pair[1] - pair[0])
	}
	return c, nil
}

func (c *askedChange) setAction(given *pb.LeaseChange, group *catalog.Group, attempt int) error {
	wait := given.GetRenew().AsDuration() + given.GetRetryAfter().AsDuration()
	if wait < 0 || wait > broker.MaxLeaseTime {
		return invalid("hide a message for 0s to %s, not %s", broker.MaxLeaseTime, wait)
	}
	switch {
	case given.GetAck():
		c.Action = broker.AckLease
	case given.GetRelease():
		c.Action = broker.UnsendLease
	case given.GetReject():
		c.Action = broker.RejectLease
	case given.GetRenew() != nil:
		c.Action, c.For = broker.RenewLease, wait
	case given.GetRetry():
		return c.setRetry(group, attempt, -1)
	case given.GetRetryAfter() != nil:
		return c.setRetry(group, attempt, wait)
	default:
		return invalid("a change needs one of ack, retry, retry_after, release, reject and renew")
	}
	return nil
}

func (c *askedChange) setRetry(group *catalog.Group, attempt int, wait time.Duration) error {
	policy, err := broker.ParseRetryPolicy(group.Attributes)
	c.AsRetry(policy, attempt, wait)
	return err
}

func (c *askedChange) appendEach(changes []broker.LeaseChange) []broker.LeaseChange {
	for pair := range slices.Chunk(c.ranges, 2) {
		c.Offset, c.Further = pair[0], uint32(pair[1]-pair[0]-1)
		changes = append(changes, c.LeaseChange)
	}
	return changes
}

// refusals returns an error if some outcome is in doubt, so that the caller repeats them all.
func refusals(asked []askedChange, outcomes []error) (refused []*pb.Refusal, _ error) {
	for index := range asked {
		expired, settled := pb.Refusal{Reason: pb.Refusal_REASON_EXPIRED}, pb.Refusal{Reason: pb.Refusal_REASON_SETTLED}
		for pair := range slices.Chunk(asked[index].ranges, 2) {
			for offset := pair[0]; offset < pair[1]; offset, outcomes = offset+1, outcomes[1:] {
				switch err := outcomes[0]; {
				case err == nil:
				case errors.Is(err, broker.ErrSpentLease):
					settled.Offsets = append(settled.Offsets, offset)
				case errors.Is(err, broker.ErrStaleLease):
					expired.Offsets = append(expired.Offsets, offset)
				default:
					return nil, err
				}
			}
		}
		for _, r := range [...]*pb.Refusal{&expired, &settled} {
			if len(r.Offsets) > 0 {
				refused = append(refused, &pb.Refusal{Index: int32(index), Reason: r.Reason, Offsets: r.Offsets})
			}
		}
		if asked[index].count == 0 {
			refused = append(refused, &pb.Refusal{Index: int32(index), Reason: pb.Refusal_REASON_INVALID})
		}
	}
	return refused, nil
}
