package group

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// Group is one group on its coordinator. Its calls are safe for concurrent use, and
// answer only with what has been stored, so that the next coordinator agrees with them.
type Group struct {
	coordinator *Coordinator
	home        Home
	logger      *slog.Logger
	openedAt    time.Time // guarded by the coordinator's lock

	// ctx ends when the state in memory can no longer be trusted or is not needed.
	ctx  context.Context
	stop context.CancelFunc
	wake chan struct{} // a deadline may have come nearer
	// turn is the lock on all that follows. It is held while the group loads.
	turn chan struct{}

	header
	members   map[string]*member
	instances map[string]*member
	support   map[string]int // how many classic members offer each protocol
	classics  int
	bytes     int

	meeting
	targets

	headerChanged  bool
	changedMembers map[string]struct{}
	lastWrite      chan struct{} // closed once everything so far is stored
	readingChanged bool
	epochAt        time.Time // when this coordinator last raised the epoch

	commits sync.WaitGroup // those not yet answered; added to and waited for only in the turn
}

// header is what is stored of a group besides its members.
type header struct {
	incremental, share bool
	// epoch is the classic generation, or the epoch of the incremental targets.
	epoch                          int32
	phase                          phase
	protocolType, protocol, leader string
	paused                         bool // when partitions were last assigned
	topics                         map[string]Topic
	// reading lasts until Home.Reading has heard that the last member has gone.
	reading bool
}

func newGroup(c *Coordinator, name string, home Home) *Group {
	g := &Group{
		coordinator: c, home: home, logger: c.logger.With("group", name),
		wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), lastWrite: make(chan struct{}),
		members: map[string]*member{}, instances: map[string]*member{}, support: map[string]int{},
		changedMembers: map[string]struct{}{},
	}
	g.invited, g.owners = map[string]time.Time{}, map[Partition]*member{}
	g.ctx, g.stop = context.WithCancel(c.ctx)
	g.turn <- struct{}{}
	close(g.lastWrite)
	return g
}

// fail stops a group whose state in memory may differ from what is stored.
func (g *Group) fail() {
	g.stop()
	g.coordinator.failures.Add(1)
}

func (g *Group) usable() bool { return g.ctx.Err() == nil && g.home.Current() }

// change runs edit in its turn, and returns once all that edit saw and did is stored.
func (g *Group) change(ctx context.Context, edit func() error) error {
	select {
	case g.turn <- struct{}{}:
	case <-g.ctx.Done():
		return ErrNotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}
	if !g.usable() {
		g.stop()
		<-g.turn
		return ErrNotCoordinator
	}
	err := edit()
	stored := g.store()
	<-g.turn
	select {
	case <-stored:
		return err
	default:
	}
	select {
	case <-stored:
		return err
	case <-g.ctx.Done():
		return ErrNotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Group) lookAgain() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// Caller says who makes a call. Epoch is the generation in the classic protocol.
type Caller struct {
	MemberID, InstanceID string
	Epoch                int32
}

func (g *Group) find(who Caller) (*member, error) {
	if g.share {
		return nil, ErrShareGroup
	}
	m := g.members[who.MemberID]
	if who.InstanceID != "" {
		if m = g.instances[who.InstanceID]; m != nil && m.id != who.MemberID {
			return nil, ErrFencedInstance
		}
	}
	if m == nil {
		return nil, ErrUnknownMember
	}
	return m, nil
}

// Commit calls submit if the caller may commit now, and then the function that submit
// returns, which waits for the outcome. Commits that submit queues in order are thus in
// the order of their members' claims. A caller with a negative epoch and no id is no
// member, and may commit only while the group has none.
func (g *Group) Commit(ctx context.Context, who Caller, submit func() (wait func())) error {
	var wait func()
	err := g.change(ctx, func() error {
		if g.share {
			return ErrShareGroup
		} else if who.Epoch >= 0 || len(g.members) > 0 {
			m, err := g.findCurrent(who)
			if err != nil {
				return err
			}
			if g.phase == syncing {
				return ErrRebalancing
			}
			m.seenAt = time.Now()
		}
		g.commits.Add(1)
		wait = submit()
		return nil
	})
	if wait != nil {
		wait()
		g.commits.Done()
	}
	return err
}

// CheckMember returns an error unless the caller is a member, at its latest epoch.
func (g *Group) CheckMember(ctx context.Context, who Caller) error {
	return g.change(ctx, func() error {
		_, err := g.findCurrent(who)
		return err
	})
}

func (g *Group) findCurrent(who Caller) (*member, error) {
	m, err := g.find(who)
	switch {
	case err != nil:
		return nil, err
	case m.away:
		return nil, ErrUnknownMember
	case who.Epoch == m.epoch:
		return m, nil
	case m.classic():
		return nil, ErrWrongGeneration
	}
	return nil, ErrStaleEpoch
}

// WhileEmpty runs work if the group has no members, and lets none join meanwhile.
func (g *Group) WhileEmpty(ctx context.Context, work func() error) error {
	return g.change(ctx, func() error {
		if len(g.members) > 0 {
			return ErrNotEmpty
		}
		return work()
	})
}

// WithSubscriptions runs work with the topics that members subscribe to, and lets no
// subscription change meanwhile. If it cannot tell what they are, it returns ErrNotEmpty.
func (g *Group) WithSubscriptions(ctx context.Context, work func(subscribed map[string]bool) error) error {
	return g.change(ctx, func() error {
		if g.share {
			return ErrShareGroup
		}
		subscribed := map[string]bool{}
		for name := range g.topics {
			subscribed[name] = true
		}
		for _, m := range g.members {
			if m.opaqueSubscription {
				return fmt.Errorf("%w that are not plain consumers", ErrNotEmpty)
			}
			for _, name := range m.topics {
				subscribed[name] = true
			}
		}
		return work(subscribed)
	})
}
