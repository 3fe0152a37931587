package broker

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
)

const (
	// maxAhead is how many messages may be lent to a link and not yet be delivered.
	maxAhead = 1024
	// linkPause comes before another try at a leader or a read.
	linkPause = 100 * time.Millisecond
)

// link is a consumer's seat at one queue, through all of that queue's leaders.
//
// While no other link needs the same room, the leader has standing credit and lends
// messages as they come. Links that share a window would starve each other so; they are told
// when messages wait, and then ask for some.
type link struct {
	c         *Consumer
	queue     Queue
	in        *cluster.Shard
	claim     shard.Claim
	ctx       context.Context
	cancel    context.CancelCauseFunc
	stoppedCh chan struct{} // closed once nothing more is lent to it
	stale     context.Context
	reader    loanReader

	// Guarded by c.b.mu.
	seat               cluster.Seat    // nil between leaders
	held               shard.OffsetSet // what the next leader must be told of
	asked, undelivered int64
	awaiting           bool // an answer
	watching, told     bool // for messages; that they wait
	stopping, stopped  bool
	getting, answering chan bool   // a get, before and after the leader is asked
	settlement         *settlement // that is being filled
	settling           int
}

func (c *Consumer) newLink(q Queue, rules shard.Rules) *link {
	l := &link{c: c, queue: q, in: c.b.session.b.shardOf(q), stoppedCh: make(chan struct{}), claim: shard.Claim{
		Rules: rules, Holder: rand.Uint64(), Consumes: !c.gets, Exclusive: c.opts.Exclusive, Priority: c.opts.Priority, SinceNs: c.sinceNs,
		Who: shard.Who{Name: c.opts.Member, Client: c.opts.Client, Remote: c.b.session.principal.Remote},
	}}
	l.ctx, l.cancel = context.WithCancelCause(c.b.ctx)
	return l
}

func (l *link) sit(ctx context.Context, again bool) error {
	b, claim := l.c.b, l.claim
	b.mu.Lock()
	claim.Again, claim.Held, claim.Consumes = again, slices.Collect(l.held.All()), claim.Consumes && !l.c.stopped
	b.mu.Unlock()
	seat, stale, err := l.in.Sit(ctx, claim)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// A requeue since may have been applied before the claim, and would then be held for ever.
	var gone shard.OffsetSet
	for _, run := range claim.Held {
		gone.Add(run)
	}
	for run := range l.held.All() {
		gone.Remove(run)
	}
	if l.seat, l.stale = seat, stale; !gone.IsEmpty() {
		seat.Demand(shard.Demand{Unsent: slices.Collect(gone.All())})
	}
	if again {
		l.refill()
	}
	return nil
}

// giveUp is for a link that never ran.
func (l *link) giveUp() {
	if l.cancel(cluster.ErrLeaving); l.seat != nil {
		l.seat.Leave()
	}
}

func (l *link) run() {
	defer l.finish()
	for {
		l.serve()
		for err := ErrUnavailable; err != nil; {
			if l.ctx.Err() != nil {
				return
			} else if err = l.sit(l.ctx, true); errors.Is(err, shard.ErrDropped) {
				l.c.end(l.c.source.explain(err))
				return
			} else if err != nil {
				pause(l.ctx, linkPause)
			}
		}
	}
}

// serve returns when the seat has ended.
func (l *link) serve() {
	b, seat := l.c.b, l.seat
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	defer context.AfterFunc(l.stale, cancel)()
	for {
		offer, err := seat.Next(ctx)
		if err != nil {
			break
		}
		l.take(ctx, offer)
	}
	b.mu.Lock()
	l.seat, l.awaiting, l.watching, l.stopping = nil, false, false, false
	if l.use(-l.asked); l.answering != nil {
		l.getting, l.answering = l.answering, nil
	}
	l.asked = 0
	b.serveWaiting()
	b.mu.Unlock()
	if errors.Is(context.Cause(l.ctx), cluster.ErrLeaving) {
		seat.Leave()
	} else {
		seat.Lose()
	}
}

func (l *link) take(ctx context.Context, offer shard.Offer) {
	b, lent := l.c.b, int64(0)
	b.mu.Lock()
	for _, grant := range offer.Grants {
		l.held.Add(grant.Bounds)
		lent += grant.End - grant.Start
	}
	l.asked, l.undelivered = l.asked-lent, lent
	b.mu.Unlock()
	if lent > 0 {
		l.deliver(ctx, offer)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if l.undelivered = 0; offer.Answered {
		l.use(-l.asked)
		if l.asked, l.awaiting = 0, false; l.answering != nil {
			l.answering <- lent > 0
			l.answering = nil
		}
		if l.stopping {
			l.markStopped()
		}
	}
	if offer.Waiting {
		l.watching = false
		if !l.told {
			l.told, b.waiting = true, append(b.waiting, l)
		}
	}
	l.refill()
	b.serveWaiting()
}

func (l *link) markStopped() {
	if !l.stopped {
		l.stopped = true
		close(l.stoppedCh)
	}
}

func (l *link) finish() {
	b := l.c.b
	b.mu.Lock()
	defer b.mu.Unlock()
	l.cancel(nil)
	l.markStopped()
	if l.c.live--; l.c.live == 0 {
		delete(b.consumers, l.c)
	}
}

// counts reports whether the link's loans take room in the borrower's window.
func (l *link) counts() bool { return !l.c.gets && !l.c.opts.NoAck }

func (l *link) use(count int64) {
	if l.c.window.used += count; l.counts() {
		l.c.b.window.used += count
	}
}

func (l *link) room() int64 {
	room := min(l.c.window.limit-l.c.window.used, maxAhead-l.asked-l.undelivered)
	if shared := &l.c.b.window; shared.limit > 0 && (l.counts() || shared.isFull()) {
		room = min(room, shared.limit-shared.used)
	}
	return room
}

func (l *link) sharesRoom() bool {
	links := int64(len(l.c.links))
	return l.c.b.window.limit > 0 || links > 1 && l.c.window.limit < 2*maxAhead*links
}

func (l *link) demand(demand shard.Demand) {
	l.use(demand.More)
	l.asked, l.awaiting, l.watching = l.asked+demand.More, demand.Once || demand.Stop, l.watching || demand.Watch
	l.seat.Demand(demand)
}

// refill tells the leader what the link needs now. One question is open at a time.
func (l *link) refill() {
	switch c := l.c; {
	case l.stopped:
		if l.held.IsEmpty() && l.settling == 0 {
			l.cancel(cluster.ErrLeaving)
		}
	case l.seat == nil || l.awaiting:
	case c.stopped:
		l.stopping = true
		// One that closes stays the active consumer until its loans are back.
		l.demand(shard.Demand{Stop: true, Retire: !c.b.closing})
	case l.getting != nil:
		l.getting, l.answering = nil, l.getting
		l.demand(shard.Demand{More: 1, Once: true})
	case !c.started:
	case !l.sharesRoom() && (len(c.links) == 1 || l.asked > 0 || l.room() > 0): // else others have taken all the room
		// Small top-ups wait, as the next offer brings the link here again.
		if room := l.room(); room > 0 && room >= l.asked/2 {
			l.demand(shard.Demand{More: room})
		}
	case l.asked > 0:
		l.demand(shard.Demand{Once: true, Watch: true})
	case !l.watching && !l.told:
		l.demand(shard.Demand{Watch: true})
	}
}

// askOnce reports false if the link has to go on waiting for room.
func (l *link) askOnce(sharers int64) bool {
	if l.seat == nil || l.c.stopped {
		l.told = false
		l.refill()
		return true
	}
	room := l.room()
	if room <= 0 || l.awaiting {
		return false
	}
	l.told = false
	l.demand(shard.Demand{More: (room + sharers - 1) / sharers, Once: true, Watch: true})
	return true
}
