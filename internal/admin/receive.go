package admin

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/interest"
)

const (
	defaultLease = 30 * time.Second
	// A waiting receive looks this often for new queues, redrives, and what other members want.
	receiveRecheck = time.Second
	topicRecheck   = 50 * time.Millisecond
)

var leasesPool = sync.Pool{New: func() any { return new(broker.Leases) }}

// poll is one Receive.
type poll struct {
	*call
	asked    *pb.ReceiveRequest
	member   *member
	interest interest.Groups
	deadline time.Time
	request  broker.LeaseRequest // what does not change while it waits

	// These are as of the last try.
	group *catalog.Group
	topic *catalog.Topic
}

func (s *service) Receive(ctx context.Context, request *pb.ReceiveRequest) (*pb.ReceiveResponse, error) {
	if err := sessionOf(ctx).May(auth.Read, auth.Group(request.GetGroup())); err != nil {
		return nil, err
	}
	p, err := newPoll(ctx, request)
	if err != nil {
		return nil, err
	} else if p.member, err = s.join(ctx, request); err != nil {
		return nil, err
	}
	defer s.members.rest(p.member)
	p.interest = s.interest(ctx)
	if err = s.members.beat(ctx, p.member, p.interest); err != nil || request.GetJoinOnly() {
		return &pb.ReceiveResponse{}, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.member.stays, cancel)()
	leases := leasesPool.Get().(*broker.Leases)
	defer leasesPool.Put(leases)
	if response, err := p.await(ctx, leases); response != nil || err != nil {
		return response, err
	}
	p.client().Charge(broker.Reading, p.topic, leases.Bytes, len(leases.Messages))
	return p.deliver(leases)
}

func newPoll(ctx context.Context, asked *pb.ReceiveRequest) (*poll, error) {
	wait, lease, count := asked.GetWait().AsDuration(), asked.GetLease().AsDuration(), int(asked.GetMaxMessages())
	if asked.Lease == nil {
		lease = defaultLease
	}
	switch _, known := pb.Order_name[int32(asked.GetOrder())]; {
	case wait < 0 || wait > maxWait:
		return nil, invalid("wait for 0s to %s, not %s", maxWait, wait)
	case lease < time.Millisecond || lease > broker.MaxLeaseTime:
		return nil, invalid("lease for 1ms to %s, not %s", broker.MaxLeaseTime, lease)
	case count < 0 || count > broker.MaxLeaseCount:
		return nil, invalid("ask for 1 to %d messages, not %d", broker.MaxLeaseCount, count)
	case !known:
		return nil, invalid("there is no order %d", asked.GetOrder())
	case asked.From != nil:
		if _, err := checkPoint(asked.GetFrom()); err != nil {
			return nil, err
		}
	}
	p := &poll{call: callOf(ctx), asked: asked, deadline: time.Now().Add(wait)}
	p.request = broker.LeaseRequest{Retries: true, Compact: true, MaxCount: max(count, 1), MaxBytes: answerBytes, For: lease, MaxRetries: -1, Token: asked.GetToken()}
	if asked.GetFrom().GetLast() {
		p.request.From = broker.FromLast
	}
	return p, nil
}

// await returns nothing at all if it has messages. It ends early and empty when the member leaves or the server begins to close.
func (p *poll) await(ctx context.Context, into *broker.Leases) (*pb.ReceiveResponse, error) {
	for {
		rest, err := p.try(ctx, into)
		pause, late := p.session.PauseOf(p.group), !time.Now().Before(p.deadline)
		switch {
		case err == nil && rest == 0 && len(into.Messages) > 0:
			return nil, nil //nolint:nilnil // as the comment says
		case ctx.Err() != nil:
			return &pb.ReceiveResponse{}, nil
		case errors.Is(err, broker.ErrDenied) && !isDenial(err) && pause != nil && p.asked.GetWait().AsDuration() > 0:
			rest = pauseRecheck
		case errors.Is(err, broker.ErrNoTopic) && !late:
			rest = topicRecheck
		case err != nil:
			return nil, err
		}
		if late {
			return &pb.ReceiveResponse{Pause: describePause(pause)}, nil
		}
		select {
		case <-time.After(min(rest, time.Until(p.deadline))):
		case <-ctx.Done():
		}
	}
}

// try may say how long to rest for a rate limit. into means nothing then, or after an error.
func (p *poll) try(ctx context.Context, into *broker.Leases) (rest time.Duration, err error) {
	if p.group, p.topic, err = groupAndTopic(p.session, p.member.group, p.member.topic); err != nil {
		return 0, err
	}
	request, held := p.request, 0
	request.Group, request.Queues, request.Filter = p.group, broker.ReadQueues(p.topic), p.member.filter
	request.Member, request.Wait = p.member.name, min(time.Until(p.deadline), receiveRecheck)
	request.Spare = func() filter.Filter { return p.interest.Spare(p.group.Name, request.Queues, request.Filter) }
	request.Hold = func(bytes int) error { return p.resize(ctx, &held, bytes) }
	defer p.resize(ctx, &held, 0) //nolint:errcheck // giving back cannot fail
	request.Refresh = func(r *broker.LeaseRequest) error {
		group := cmp.Or(p.session.KnownGroup(p.group.Name), p.group)
		if r.FIFO = broker.IsFIFO(group); !suits(p.asked.GetOrder(), group) {
			return orderRefusal(group)
		} else if slowedFor := r.LimitTo(p.client()); slowedFor > 0 {
			// The jitter keeps one member from always waking first.
			rest = min(slowedFor, pauseRecheck) + rand.N(10*time.Millisecond)
		}
		return nil
	}
	if len(request.Queues) == 0 {
		return pauseRecheck, nil
	} else if err = request.Refresh(&request); err != nil || rest > 0 {
		return rest, err
	} else if err = p.beginAtTime(ctx); err != nil {
		return 0, err
	}
	request.Via = broker.ViaNative
	err = p.session.Lease(ctx, request, into)
	return rest, err
}

// beginAtTime places the cursors that the group lacks, if they are to be at a time.
func (p *poll) beginAtTime(ctx context.Context) error {
	from := p.asked.GetFrom()
	if from.GetTime() == nil || p.member.begun.Load() == p.group {
		return nil
	}
	positions, err := locate(ctx, p.topic, p.topic.ReadQueues, from)
	if err == nil {
		err = replaceOffsets(positions, func(at broker.Position) (int64, error) { return beginCursor(ctx, p.group, at, from) })
	}
	if err == nil {
		p.member.begun.Store(p.group)
	}
	return err
}

// deliver gives back what does not fit once it is inflated.
func (p *poll) deliver(leases *broker.Leases) (*pb.ReceiveResponse, error) {
	found, all := p.newAnswer(len(leases.Messages)), leases.Messages
	if p.asked.GetPacked() {
		found.packed = p.packedMessages()
	}
	found.maxBytes = 2 * answerBytes // what the broker counted is only the content
	var err error
	for i := 0; err == nil && !found.full(); i++ {
		err = found.addBehind(all[i].In, &all[i].Stored, stepsBack(all, i))
	}
	if leases.Messages = all[found.count():]; len(leases.Messages) > 0 {
		p.session.Unsend(p.group, leases)
	}
	if leases.Messages = all; found.count() == 0 {
		return nil, err
	}
	if all = all[:found.count()]; found.packed != nil {
		return &pb.ReceiveResponse{Packed: found.packed, Bundles: p.bundles(all, leases.Token)}, nil
	}
	response := &pb.ReceiveResponse{Deliveries: make([]*pb.Delivery, len(all))}
	for i, m := range found.messages {
		m.Topic, response.Deliveries[i] = p.topic.Name, &pb.Delivery{Message: m, Receipt: p.receipt(all[i:i+1], leases.Token), Attempt: int32(all[i].Attempt)}
		if back := stepsBack(all, i); back > 0 {
			response.Deliveries[i].Behind = new(int32(i - back))
		}
	}
	return response, nil
}

// stepsBack is how far a message is from the one that it is lent behind, or 0.
func stepsBack(all []broker.Leased, at int) int {
	for back := 1; all[at].Behind != 0 && back <= at; back++ {
		if front := &all[at-back]; front.Offset == all[at].Behind-1 && front.Queue == all[at].Queue {
			return back
		}
	}
	return 0
}

func (p *poll) bundles(all []broker.Leased, token uint32) (bundles []*pb.Bundle) {
	const maxSpan = 1 << 30
	for len(all) > 0 {
		first, count := &all[0], 1
		for count < len(all) && all[count].Queue == first.Queue && all[count].Attempt == first.Attempt &&
			all[count].Offset > all[count-1].Offset && all[count].Offset-first.Offset < maxSpan {
			count++
		}
		bundles = append(bundles, &pb.Bundle{Count: int32(count), Receipt: p.receipt(all[:count], token), Attempt: int32(first.Attempt)})
		all = all[count:]
	}
	return bundles
}

func (p *poll) receipt(bundle []broker.Leased, token uint32) string {
	first := &bundle[0]
	return string(p.session.AppendReceipt(make([]byte, 0, 48), p.group, p.topic.Name, broker.Receipt{
		Queue: first.In, Offset: first.Offset, Token: token, Further: uint32(bundle[len(bundle)-1].Offset - first.Offset), Attempt: uint32(first.Attempt),
	}))
}
