package group

import (
	"context"
	"time"
)

// State is where a group stands, under Kafka's names.
type State string

// The states. Reconciling is an incremental group's rebalance.
const (
	Empty               State = "Empty"
	PreparingRebalance  State = "PreparingRebalance"
	CompletingRebalance State = "CompletingRebalance"
	Reconciling         State = "Reconciling"
	Stable              State = "Stable"
)

// Description is a group at one moment. It must not be modified.
type Description struct {
	State State
	// A group that is neither of these is a classic one.
	Incremental, Share bool
	Epoch              int32
	// EpochAtMs is when that began, if this coordinator saw it.
	EpochAtMs int64
	// Protocol is the assignor in an incremental group.
	ProtocolType, Protocol string
	Members                []Member
}

// Member is one member in a Description.
type Member struct {
	Caller
	Client
	Classic  bool
	Metadata []byte
	Topics   []string
	Pattern  string
	Assignment
	Target Partitions
	// AwaitedFor is what a rebalance is waiting for this member to do, if anything.
	AwaitedFor string
}

// Describe lists the members by id.
func (g *Group) Describe(ctx context.Context) (Description, error) {
	var d Description
	err := g.change(ctx, func() error {
		d = g.describe()
		for _, m := range g.sortedMembers() {
			described := Member{
				Caller: Caller{m.id, m.instanceID, m.epoch}, Client: m.Client,
				Classic: m.classic(), Metadata: m.metadata(g.protocolOf(m)), Topics: m.topics, Pattern: m.pattern,
				Assignment: g.syncResult(m).Assignment, Target: m.target, AwaitedFor: g.awaitedFor(m),
			}
			if g.share {
				described.Partitions = g.shareOf(m)
			} else if m.away {
				described.Epoch = EpochAway
			}
			d.Members = append(d.Members, described)
		}
		if d.State = g.state(); !g.epochAt.IsZero() {
			d.EpochAtMs = g.epochAt.UnixMilli()
		}
		return nil
	})
	return d, err
}

func (g *Group) nextEpoch() { g.epoch, g.epochAt = g.epoch+1, time.Now() }

func (g *Group) state() State {
	switch {
	case len(g.members) == 0:
		return Empty
	case g.phase == joining:
		return PreparingRebalance
	case g.phase == syncing:
		return CompletingRebalance
	}
	for _, m := range g.members {
		if g.incremental && !m.away && (!m.onTarget() || !m.classic() && m.epoch != g.epoch) {
			return Reconciling
		}
	}
	return Stable
}

func (h *header) describe() Description {
	return Description{State: Empty, Incremental: h.incremental, Share: h.share, Epoch: h.epoch, ProtocolType: h.protocolType, Protocol: h.protocol}
}

// DescribeEmpty describes a group without members from its header record, which may
// be absent. That spares loading it.
func DescribeEmpty(headerRecord []byte) (Description, error) {
	h, err := decodeHeader(headerRecord)
	return h.describe(), err
}

// StillReading reports, from its header record, whether a group must be loaded even if it
// has no members: its coordinator stopped before it could tell Home.Reading so.
func StillReading(headerRecord []byte) bool {
	h, err := decodeHeader(headerRecord)
	return err == nil && h.reading
}
