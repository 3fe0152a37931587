package shard

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/replica"
)

// A seat whose node is lost keeps its loans for so long, in case that comes back.
const lostSeatMs = 2000

// Claim asks for a seat at a desk.
type Claim struct {
	Rules
	// Holder is random. A second claim of one holder replaces the first.
	Holder uint64
	// Consumes is false for one that only asks now and then.
	Consumes, Exclusive bool
	Priority            int
	Who                 Who
	// SinceNs orders consumers by age, also for the next leader.
	SinceNs int64
	// Again says that the holder was seated before, and Held what it got then and has not settled.
	Again bool
	Held  []Bounds
}

// Demand changes what a seat wants.
type Demand struct {
	More int64
	// Once ends the seat's credit as soon as it has what is ready now. The Offer then says Answered.
	Once bool
	// Watch asks for an Offer that says Waiting, when the seat could be lent more than its credit.
	Watch bool
	// Stop ends its credit, and is answered like Once. With Retire it is also no longer a consumer.
	Stop, Retire bool
	// Unsent are loans that no client has seen. They are ready again, with no attempt counted.
	Unsent []Bounds
}

// Grant is messages that are lent alike.
type Grant struct {
	Bounds
	Attempts uint32 // before this one
	// Doubtful means that an earlier leader may have sent them.
	Doubtful bool
}

// Offer is what has happened at a seat.
type Offer struct {
	Grants            []Grant
	Answered, Waiting bool
	Ready             int64 // when it was answered
}

// Seat is one borrower at a desk. Its loans live in the leader's memory, until a
// LeaseChange with its holder ends them.
type Seat struct {
	Claim
	shard *Shard
	desk  *desk
	wake  chan struct{}

	held             OffsetSet
	credit           int64
	watching, queued bool
	offer            Offer
	spare            []Grant
	lostAtMs         int64
	returning        bool // all that it holds is on its way back
	err              error
}

// Sit gives a seat, on the leader. It must be ended by Leave or Lose.
func (s *Shard) Sit(ctx context.Context, claim Claim) (*Seat, error) {
	seat := &Seat{Claim: claim, shard: s, wake: make(chan struct{}, 1)}
	seat.Held = nil
	return seat, s.atDesk(ctx, claim.Rules, func(d *desk) error {
		if d.s.nowMs() < d.barredUntilMs && !claim.Again {
			return errDeskClosed
		} else if claim.Consumes && !claim.Again && d.active != nil && d.active.Holder != claim.Holder && (claim.Exclusive || d.active.Exclusive) {
			return ErrInUse
		}
		if old := d.seats[claim.Holder]; old != nil {
			for i := range d.lanes { // what it has given back may be lent again before that is logged
				d.lanes[i].doubtful = d.lanes[i].sent
			}
			old.end(errDeskClosed)
			d.endLoans(claim.Holder, Bounds{0, endless})
			d.unseat(old)
		}
		for _, held := range claim.Held {
			for run := range d.ready.Runs(Bounds{max(held.Start, 0), min(held.End, d.q.stable())}) {
				d.take(run)
				seat.held.Add(run)
			}
		}
		if seat.desk, d.seats[claim.Holder], d.usedAtMs = d, seat, d.s.nowMs(); claim.Consumes {
			if d.consumers++; d.active == nil || seat.SinceNs < d.active.SinceNs {
				d.active = seat
			}
			if !d.hadConsumer {
				d.hadConsumer = true
				d.schedule(0)
			}
		}
		d.dispatch()
		return nil
	})
}

// change runs edit unless the seat has ended.
func (s *Seat) change(edit func(d *desk)) {
	_ = s.shard.locked(func() error { // a replica that stops ends its seats
		if s.err == nil {
			edit(s.desk)
			s.desk.dispatch()
		}
		return nil
	})
}

// Demand does not block.
func (s *Seat) Demand(demand Demand) {
	s.change(func(d *desk) {
		for _, run := range demand.Unsent {
			d.endLoans(s.Holder, run)
		}
		if demand.Stop {
			if d.silence(s); demand.Retire {
				d.retire(s)
			}
			s.answer()
			return
		}
		s.credit, s.watching = s.credit+max(demand.More, 0), s.watching || demand.Watch
		if d.enqueue(s); demand.Once && demand.More > 0 {
			d.asking, d.usedAtMs = append(d.asking, s), d.s.nowMs()
		} else if demand.Once {
			s.answer()
		}
	})
}

func (s *Seat) answer() {
	if s.credit, s.offer.Answered, s.offer.Ready = 0, true, s.desk.readyCount; !s.watching {
		s.desk.dequeue(s)
	}
	replica.Signal(s.wake)
}

func (s *Seat) grant(g Grant) {
	grants := s.offer.Grants
	if last := len(grants) - 1; last >= 0 && grants[last].End == g.Start && grants[last].Attempts == g.Attempts && grants[last].Doubtful == g.Doubtful {
		grants[last].End = g.End
	} else {
		s.offer.Grants = append(s.offer.Grants, g)
	}
}

// Next waits for an offer, which lasts until the next call. An error is final, unless it is ctx's.
func (s *Seat) Next(ctx context.Context) (Offer, error) {
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return Offer{}, ctx.Err()
		}
		s.shard.state.mu.Lock()
		offer, err := s.offer, s.err
		s.offer, s.spare = Offer{Grants: s.spare[:0]}, offer.Grants
		s.shard.state.mu.Unlock()
		if err != nil {
			replica.Signal(s.wake)
			return Offer{}, err
		} else if len(offer.Grants) > 0 || offer.Answered || offer.Waiting {
			return offer, nil
		}
	}
}

// Leave is for a holder that has ended every loan that a client has seen.
func (s *Seat) Leave() {
	s.change(func(d *desk) {
		s.end(errDeskClosed)
		d.endLoans(s.Holder, Bounds{0, endless})
		d.unseat(s)
	})
}

// Lose is for a holder that cannot be reached. Unless it claims a seat again, its loans come back as tried.
func (s *Seat) Lose() {
	s.change(func(d *desk) {
		s.end(errDeskClosed)
		d.silence(s)
		s.lostAtMs, d.lost = d.s.nowMs(), append(d.lost, s)
		d.schedule(s.lostAtMs + lostSeatMs)
	})
}

func (s *Seat) end(why error) {
	s.err = why
	replica.Signal(s.wake)
}

func (d *desk) silence(seat *Seat) {
	seat.credit, seat.watching, d.asking = 0, false, without(d.asking, seat)
	d.dequeue(seat)
}

// retire leaves a seat only its loans.
func (d *desk) retire(seat *Seat) {
	if d.silence(seat); !seat.Consumes {
		return
	}
	seat.Consumes, d.consumers, d.usedAtMs = false, d.consumers-1, d.s.nowMs()
	if d.consumers == 0 {
		d.schedule(d.usedAtMs + idleMarkMs)
	}
	if d.active != seat {
		return
	}
	d.active = nil
	for _, other := range d.seats {
		if other.Consumes && (d.active == nil || other.SinceNs < d.active.SinceNs) {
			d.active = other
		}
	}
}

func (d *desk) unseat(seat *Seat) {
	d.retire(seat)
	delete(d.seats, seat.Holder)
	d.lost = without(d.lost, seat)
}
