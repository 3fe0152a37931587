package group

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// The epochs with which an incremental member comes and goes.
const (
	EpochJoin  = 0
	EpochLeave = -1
	// EpochAway is a static member's: its partitions wait for its next process.
	EpochAway = -2
)

// Beat is an incremental member's heartbeat. A field that is nil, or a timeout that
// is negative, is as it was in the last.
type Beat struct {
	Caller
	Client
	RebalanceTimeout  time.Duration
	Topics            *[]string
	Pattern, Assignor *string
	Owned             *Partitions
}

// BeatResult must not be modified.
type BeatResult struct {
	MemberID string
	Epoch    int32
	Interval time.Duration
	// Assigned is nil if the member knows it.
	Assigned *Partitions
}

// Check returns an error if no group would take the heartbeat.
func (b *Beat) Check() error {
	switch {
	case b.Epoch < EpochAway, b.Epoch != EpochJoin && b.MemberID == "":
		return fmt.Errorf("%w: give a member id, and an epoch of -2 or more", ErrInvalid)
	case b.Epoch == EpochJoin && b.Topics == nil && b.Pattern == nil:
		return fmt.Errorf("%w: a member joins with topics or a pattern", ErrInvalid)
	case b.Epoch == EpochJoin && b.Owned != nil && len(*b.Owned) > 0:
		return fmt.Errorf("%w: a member joins with no partitions", ErrInvalid)
	case b.Assignor != nil && assignors[*b.Assignor] == nil:
		return fmt.Errorf("%w, not %.100q", ErrAssignor, *b.Assignor)
	case b.Pattern != nil:
		if _, err := compilePattern(*b.Pattern); err != nil {
			return err
		}
	}
	return checkNames(b.MemberID, b.InstanceID, b.ClientID, b.Rack)
}

// Beat joins, keeps or ends an incremental member's session, and moves it a step
// towards its target.
func (g *Group) Beat(ctx context.Context, beat Beat) (BeatResult, error) {
	if err := beat.Check(); err != nil {
		return BeatResult{}, err
	}
	var result BeatResult
	err := g.change(ctx, func() (err error) {
		result, err = g.beat(&beat)
		return err
	})
	return result, err
}

// defaultRebalanceTimeout is the clients' default max.poll.interval.ms.
const defaultRebalanceTimeout = 5 * time.Minute

// completeJoin fills in a join that has only a subscription. librdkafka sends one when it
// subscribes again after leaving in the middle of a revocation, and a refusal is fatal to it.
func (g *Group) completeJoin(b *Beat) {
	b.RebalanceTimeout = defaultRebalanceTimeout
	if m := g.members[b.MemberID]; m != nil {
		b.RebalanceTimeout, b.InstanceID = m.rebalanceTimeout, cmp.Or(b.InstanceID, m.instanceID)
	}
}

func (g *Group) beat(b *Beat) (BeatResult, error) {
	if g.share {
		return BeatResult{}, ErrShareGroup
	} else if b.Epoch == EpochJoin && b.RebalanceTimeout < 0 {
		g.completeJoin(b)
	}
	m, err := g.findBeater(b)
	if err != nil {
		return BeatResult{}, err
	}
	if b.Epoch < 0 {
		g.depart(m, b.Epoch)
		return BeatResult{MemberID: b.MemberID, Epoch: b.Epoch}, nil
	}
	if b.Epoch == EpochJoin || b.Topics != nil || b.Pattern != nil {
		if err := g.checkRoom(m, namesBytes(valueOr(b.Topics, nil))+len(valueOr(b.Pattern, ""))); err != nil {
			return BeatResult{}, err
		}
	}
	fresh := m == nil
	if b.Epoch == EpochJoin {
		if err := g.becomeIncremental(); err != nil {
			return BeatResult{}, err
		}
		m = g.admit(m, b)
	}
	pace := g.keepSession(m)
	if changed := g.updateIncremental(m, b); fresh {
		g.retarget("a member joined: " + m.id)
	} else if changed {
		g.retarget("a member's subscription changed: " + m.id)
	} else {
		g.followCatalog()
	}
	if b.Epoch == EpochJoin {
		g.advance(m, &Partitions{}, true)
	} else {
		g.advance(m, b.Owned, false)
	}

	result := BeatResult{MemberID: m.id, Epoch: m.epoch, Interval: pace.Interval}
	if !m.onTarget() || g.awaitsMatch(m) {
		result.Interval = min(movingInterval, pace.Interval)
	}
	// A client says everything again after a failure, in which it may have missed an answer.
	saysAll := b.Owned != nil && b.RebalanceTimeout >= 0
	if !m.informed || saysAll || b.Epoch != m.epoch || b.Owned != nil && !slices.Equal(*b.Owned, m.assigned) {
		result.Assigned, m.informed = new(m.assigned), true
	}
	return result, nil
}

func valueOr[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

// findBeater returns the member whose place the heartbeat is for, or nil for a new one.
func (g *Group) findBeater(b *Beat) (*member, error) {
	if b.Epoch == EpochJoin {
		m, static := g.members[b.MemberID], g.instances[b.InstanceID]
		switch {
		case m != nil && (m.instanceID != b.InstanceID || m.classic()):
			return nil, fmt.Errorf("%w: another member has the id %q", ErrInvalid, b.MemberID)
		case static != nil && static != m && !static.away && !static.classic(): // a classic one never says that it stops
			return nil, ErrUnreleasedInstance
		}
		return cmp.Or(m, static), nil
	}
	m, err := g.find(b.Caller)
	switch {
	case err != nil:
		return nil, err
	case m.classic():
		return nil, ErrUnknownMember
	case b.Epoch < 0:
		return m, nil
	case m.away:
		return nil, ErrFencedEpoch
	case b.Epoch == m.epoch:
		return m, nil
	case b.Epoch == m.previousEpoch && len(valueOr(b.Owned, nil).without(m.assigned)) == 0: // it missed an answer
		return m, nil
	}
	return nil, ErrFencedEpoch
}

func (g *Group) admit(m *member, b *Beat) *member {
	id := cmp.Or(b.MemberID, newMemberID(b.ClientID))
	if m == nil {
		m = &member{id: id, instanceID: b.InstanceID}
		g.add(m)
	} else if m.id != id {
		g.rename(m, id)
	}
	g.setProtocols(m, nil)
	m.Client, m.claimed, m.away, m.dueAt = b.Client, nil, false, time.Time{}
	b.Topics, b.Pattern, b.Assignor = new(valueOr(b.Topics, nil)), new(valueOr(b.Pattern, "")), new(valueOr(b.Assignor, ""))
	g.touch(m)
	return m
}

// updateIncremental reports whether the targets must be computed again.
func (g *Group) updateIncremental(m *member, b *Beat) bool {
	if b.RebalanceTimeout >= 0 && b.RebalanceTimeout != m.rebalanceTimeout {
		m.rebalanceTimeout = b.RebalanceTimeout
		g.touch(m)
	}
	topics, pattern, assignor := m.topics, valueOr(b.Pattern, m.pattern), valueOr(b.Assignor, m.assignor)
	if b.Topics != nil {
		topics = sortedSet(*b.Topics)
	}
	if pattern == m.pattern && assignor == m.assignor && b.User == m.User && (b.Topics == nil || slices.Equal(topics, m.topics)) {
		return false
	}
	m.topics, m.pattern, m.assignor, m.User = topics, pattern, assignor, b.User
	g.touch(m)
	return true
}

func (g *Group) depart(m *member, epoch int32) {
	if epoch == EpochAway && m.instanceID != "" {
		m.away, m.seenAt = true, time.Now()
		g.advance(m, &Partitions{}, true)
		g.touch(m)
		return
	}
	g.remove(m)
	g.regroup("a member left: " + m.id)
}

func (m *member) onTarget() bool { return len(m.revoking) == 0 && slices.Equal(m.assigned, m.target) }

// advance takes from a member what is not in its target. Only when it has let go of
// all that does it get the group's epoch, and those of its target that are free.
//
// owned is what the member says it has, or nil. Unless that is certain, the member may
// be about to take up more from an earlier answer.
func (g *Group) advance(m *member, owned *Partitions, certain bool) {
	if m.epoch == g.epoch && m.onTarget() {
		return
	}
	if len(m.revoking) > 0 {
		if owned == nil || slices.ContainsFunc(m.revoking, owned.has) {
			return
		}
		g.release(m.revoking)
		m.revoking, m.dueAt = nil, time.Time{}
		g.touch(m)
	}
	if kept, lost := m.assigned.split(m.target.has); len(lost) > 0 {
		m.revoking = lost
		if certain {
			m.revoking, lost = lost.split(owned.has)
			g.release(lost)
		}
		g.assign(m, kept)
		if len(m.revoking) > 0 {
			g.setDue(m)
			return
		}
	}
	if m.epoch != g.epoch {
		m.previousEpoch, m.epoch = m.epoch, g.epoch
		g.touch(m)
	}
	if available, _ := m.target.split(func(p Partition) bool { return cmp.Or(g.owners[p], m) == m }); len(available) > len(m.assigned) {
		g.own(m, available)
		g.assign(m, available)
	}
}

// canAdvance reports whether advance has partitions to take from a member or give to it.
func (g *Group) canAdvance(m *member) bool {
	return !m.onTarget() && (m.holdsOthers() || slices.ContainsFunc(m.target, func(p Partition) bool { return g.owners[p] == nil }))
}

func (m *member) holdsOthers() bool {
	return len(m.revoking) > 0 || slices.ContainsFunc(m.assigned, func(p Partition) bool { return !m.target.has(p) })
}

func (g *Group) assign(m *member, partitions Partitions) {
	m.assigned, m.informed = partitions, false
	g.touch(m)
}

func (g *Group) setDue(m *member) {
	if m.dueAt.IsZero() {
		m.dueAt = time.Now().Add(m.rebalanceTimeout)
		g.lookAgain()
	}
}

func (g *Group) own(m *member, partitions Partitions) {
	for _, p := range partitions {
		g.owners[p] = m
	}
}

func (g *Group) release(partitions Partitions) {
	for _, p := range partitions {
		delete(g.owners, p)
	}
}
