package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// Kafka's names for a share group's protocol, and for the assignor that needs no setting up.
const (
	shareProtocol = "share"
	shareAssignor = "simple"
)

// ShareBeat is the heartbeat of a share group's member, which chooses its own id.
type ShareBeat struct {
	MemberID string
	Epoch    int32
	Client
	// Topics is nil if they are as in the last.
	Topics []string
}

// Check returns an error if no group would take the heartbeat.
func (b *ShareBeat) Check() error {
	switch {
	case b.MemberID == "" || b.Epoch < EpochLeave:
		return fmt.Errorf("%w: give a member id, and an epoch of -1 or more", ErrInvalid)
	case b.Epoch == EpochJoin && len(b.Topics) == 0:
		return fmt.Errorf("%w: a member joins with topics", ErrInvalid)
	}
	return checkNames(b.MemberID, b.ClientID, b.Rack)
}

// ShareBeat joins, keeps or ends the session of a share group's member.
func (g *Group) ShareBeat(ctx context.Context, beat ShareBeat) (BeatResult, error) {
	if err := beat.Check(); err != nil {
		return BeatResult{}, err
	}
	var result BeatResult
	err := g.change(ctx, func() (err error) {
		result, err = g.shareBeat(&beat)
		return err
	})
	return result, err
}

func (g *Group) shareBeat(b *ShareBeat) (BeatResult, error) {
	m, err := g.findSharer(b)
	if err != nil {
		return BeatResult{}, err
	} else if b.Epoch == EpochLeave {
		g.depart(m, b.Epoch)
		return BeatResult{MemberID: b.MemberID, Epoch: b.Epoch}, nil
	}
	reason := "a member's subscription changed: "
	if m == nil {
		m, reason = &member{id: b.MemberID, Client: b.Client}, "a member joined: "
		g.becomeShare()
		g.add(m)
	}
	pace := g.keepSession(m)
	if m.User != b.User { // logins have come to be required since it joined
		m.User, g.stale = b.User, true
		g.touch(m)
	}
	if topics := sortedSet(b.Topics); b.Topics != nil && !slices.Equal(topics, m.topics) {
		m.topics = topics
		g.reshare(reason + m.id)
	} else {
		g.followCatalog()
	}
	if m.epoch != g.epoch {
		m.previousEpoch, m.epoch = b.Epoch, g.epoch // the one that it is known to have, however many answers it misses
		g.touch(m)
	}
	result := BeatResult{MemberID: m.id, Epoch: m.epoch, Interval: pace.Interval}
	// A client names its topics again after a failure, in which it may have missed an answer.
	if b.Epoch != m.epoch || b.Topics != nil {
		result.Assigned = new(g.shareOf(m))
	}
	return result, nil
}

// findSharer returns the member that the heartbeat is from, or nil for a new one that there is room for.
func (g *Group) findSharer(b *ShareBeat) (*member, error) {
	m := g.members[b.MemberID]
	switch {
	case g.isConsumerGroup():
		return nil, errConsumerGroup
	case m == nil && b.Epoch != EpochJoin:
		return nil, ErrUnknownMember
	case b.Epoch > EpochJoin && b.Epoch != m.epoch && b.Epoch != m.previousEpoch:
		return nil, ErrFencedEpoch
	case b.Topics != nil && b.Epoch != EpochLeave:
		return m, g.checkRoom(m, namesBytes(b.Topics))
	}
	return m, nil
}

var errConsumerGroup = fmt.Errorf("%w, but a consumer group; use another name, or delete it", ErrNotShareGroup)

// isConsumerGroup holds from its first member on. A group that only has cursors can become either kind.
func (g *Group) isConsumerGroup() bool { return !g.share && g.protocolType != "" }

func (g *Group) becomeShare() {
	if !g.share {
		g.share, g.protocolType, g.headerChanged = true, shareProtocol, true
	}
}

// reshare starts a new epoch, in which each member hears of its partitions again.
func (g *Group) reshare(reason string) {
	_, topics := g.survey()
	g.readingChanged = g.readingChanged || !maps.Equal(topics, g.topics)
	g.nextEpoch()
	g.topics, g.protocol, g.headerChanged = topics, shareAssignor, true
	g.noteRebalance(reason)
}

// shareOf is every partition of a member's topics, so that none waits for a slow or dead member.
// It follows from the header, and is not stored.
func (g *Group) shareOf(m *member) (all Partitions) {
	for _, name := range m.topics {
		for number := range g.topics[name].Partitions {
			all = append(all, Partition{name, number})
		}
	}
	return all
}

// WhileEmptyShare is WhileEmpty for a share group. With create, a group of neither kind becomes one.
func (g *Group) WhileEmptyShare(ctx context.Context, create bool, work func() error) error {
	return g.change(ctx, func() error {
		switch {
		case g.isConsumerGroup():
			return errConsumerGroup
		case !g.share && !create:
			return ErrNotShareGroup
		case len(g.members) > 0:
			return ErrNotEmpty
		}
		g.becomeShare()
		return work()
	})
}
