package client

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const (
	maxReceiveCount = 2048
	maxReceives     = 3
	// Acks gather while a report is on its way, unless that takes longer than slowReport.
	maxReports = 8
	slowReport = 20 * time.Millisecond
	// These two are for one call.
	maxChanges, maxLostTokens = 32 << 10, 16

	// The broker forgets a member that has not asked for 30 seconds.
	heartbeatAfter = 10 * time.Second
	leaveTimeout   = 2 * time.Second

	never = time.Duration(math.MaxInt64)
)

func (m *member) receiveRequest(count int) *pb.ReceiveRequest {
	request := &pb.ReceiveRequest{
		Topic: m.Topic, Group: m.Group, Tags: m.Tags, Where: m.Where, From: m.From.point, Member: m.name, Order: pb.Order_ORDER_OF_GROUP,
		MaxMessages: int32(count), JoinOnly: count == 0, Wait: durationpb.New(pollWait), Lease: durationpb.New(m.Lease), Packed: true,
	}
	if m.Ordered {
		request.Order = pb.Order_ORDER_BY_KEY
	}
	return request
}

// fetch asks for more. A further request must be worth its cost.
func (m *member) fetch() {
	worthwhile := max((m.Concurrency+m.ahead())/8, 1)
	for m.receives < maxReceives && m.running.Err() == nil {
		count := min(m.wanted(), maxReceiveCount)
		if count < 1 || m.receives > 0 && (count < min(worthwhile, maxReceiveCount) || m.troubled) {
			return
		}
		m.asked += count
		m.call(&m.receives, func() func() {
			l, lost, err := m.receive(count)
			return func() {
				m.asked, m.heardOfAt, m.lostTokens = m.asked-count, m.now(), append(m.lostTokens, lost...)
				if refusal := m.judge(err); refusal != nil {
					m.refusal = refusal
					m.stop()
				} else if l != nil {
					m.accept(l)
				}
			}
		})
	}
}

// receive may return no loan. It also returns the tokens of the tries that may have been lent messages in vain.
func (m *member) receive(count int) (l *loan, lost []uint32, _ error) {
	request, began := m.receiveRequest(count), time.Now()
	err := m.nodes.call(m.running, func(ctx context.Context, n *node) error {
		request.Token = 1 + rand.Uint32N(math.MaxInt32)
		m.joined.Store(n, nil)
		answer, err := n.leases.Receive(ctx, request)
		if err == nil && answer.GetPacked().GetCount() > 0 {
			l, err = newLoan(answer, &m.Subscription)
		}
		if errors.Is(classify(err), ErrOutcomeUnknown) {
			lost = append(lost, request.Token)
		}
		return err
	})
	if l == nil { // a broker that fails or closes answers at once
		sleep(m.running, longestPause/4+rand.N(longestPause/4)-time.Since(began))
	}
	return l, lost, err
}

// stayMember keeps a member whose workers are all busy in its group.
func (m *member) stayMember(now time.Duration) {
	if m.receives > 0 || now-m.heardOfAt < heartbeatAfter || m.running.Err() != nil {
		return
	}
	m.call(&m.receives, func() func() {
		_, _, _ = m.receive(0) // a request for messages meets the same error
		return func() { m.heardOfAt = m.now() }
	})
}

// leave comes before the last lost tokens, as no node lends anything to a member that has left.
func (m *member) leave() {
	if m.receives > 0 || m.leaving {
		return
	}
	m.leaving = true
	m.call(&m.others, func() func() {
		ctx, cancel := context.WithTimeout(m.reporting, leaveTimeout)
		defer cancel()
		var calls sync.WaitGroup
		for n := range m.joined.Range {
			// A node that does not hear of it forgets the member by itself.
			calls.Go(func() { _, _ = n.(*node).leases.Leave(ctx, &pb.LeaveRequest{Group: m.Group, Member: m.name}) })
		}
		calls.Wait()
		return func() { m.hasLeft = true }
	})
}

// change repeats a request for as long as a lease lasts.
func (m *member) change(changes []*pb.LeaseChange, lostTokens []uint32) (refused []*pb.Refusal, _ error) {
	ctx, cancel := context.WithTimeout(m.reporting, m.Lease)
	defer cancel()
	request := &pb.ChangeLeasesRequest{Topic: m.Topic, Group: m.Group, Changes: changes, LostTokens: lostTokens}
	err := m.nodes.retry(ctx, func(ctx context.Context, n *node) error {
		answer, err := n.leases.ChangeLeases(ctx, request)
		refused = answer.GetRefused()
		return err
	})
	return refused, err
}

// report tells the broker what has become of messages.
func (m *member) report() {
	if m.reports >= maxReports || m.reports > 0 && m.now()-m.reportedAt < slowReport {
		return
	}
	var list changeList
	var lost []uint32
	if m.collect(&list); m.running.Err() == nil || m.hasLeft {
		count := min(len(m.lostTokens), maxLostTokens)
		lost, m.lostTokens = m.lostTokens[:count], m.lostTokens[count:]
	}
	if list.count+len(lost) == 0 {
		return
	}
	m.reportedAt = m.now()
	m.call(&m.reports, func() func() {
		refused, err := m.change(list.changes, lost)
		late := 0
		for _, r := range refused {
			if at := int(r.GetIndex()); r.GetReason() != pb.Refusal_REASON_SETTLED && at >= 0 && at < len(list.changes) && list.changes[at].GetAck() {
				late += max(len(r.GetOffsets()), 1)
			}
		}
		if err != nil && list.count > 0 {
			m.logger.Warn("the broker was not told what became of messages, which may be delivered again", "count", list.count, "error", err)
		} else if late > 0 {
			m.logger.Warn("acks came after their leases had ended, so the messages are delivered again", "count", late)
		}
		return func() {}
	})
}

// renew extends the leases of running and waiting messages alike.
func (m *member) renew(now time.Duration) {
	var list changeList
	var due, owners []*loan // the second by change
	for _, l := range m.loans {
		if now < l.renewAt || list.count >= maxChanges {
			continue
		}
		for i := l.firstOpen; i < len(l.slots); i++ {
			if s := &l.slots[i]; s.fate.Load() == unfinished {
				list.add(l.bundles[s.bundle], s.offset, unfinished, m.Lease)
			}
		}
		for l.renewAt, due = never, append(due, l); len(owners) < len(list.changes); {
			owners = append(owners, l)
		}
	}
	if list.count == 0 {
		return
	}
	m.call(&m.others, func() func() {
		refused, err := m.change(list.changes, nil)
		return func() {
			for _, l := range due {
				if err == nil && l.renewAt == never && !errors.Is(context.Cause(l.ctx), ErrLeaseLost) {
					m.leasedAt(l, now)
				}
			}
			// A refusal for a message that has been finished meanwhile means nothing.
			for _, r := range refused {
				if at := int(r.GetIndex()); at >= 0 && at < len(owners) &&
					(len(r.GetOffsets()) == 0 || owners[at].hasUnfinished(list.changes[at].GetReceipt(), r.GetOffsets())) {
					m.forfeit(owners[at])
				}
			}
		}
	})
}
