package group

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"
)

// A group's first generation waits for gatherStep after each arrival, and for
// maxGather in all, so that members that start together rebalance once.
const (
	gatherStep = 250 * time.Millisecond
	maxGather  = 3 * time.Second
)

// phase is how far a classic rebalance has come.
type phase int

const (
	settled phase = iota
	joining       // members are being called in
	syncing       // the leader is assigning
)

// meeting is a classic rebalance.
type meeting struct {
	invited                  map[string]time.Time // ids that were given out, and when they lapse
	came                     int                  // members with a parked join
	calledAt, meetingEndsAt  time.Time
	gatherUntil, gatherLimit time.Time
}

func (g *Group) callMeeting(reason string) {
	if g.phase == joining {
		return
	}
	g.phase, g.headerChanged, g.calledAt = joining, true, time.Now()
	g.meetingEndsAt = g.calledAt.Add(g.longestRebalanceTimeout())
	for _, m := range g.members {
		m.answerSync(SyncResult{}, ErrRebalancing)
		if m.join == nil {
			m.dueAt = g.meetingEndsAt
		}
	}
	g.noteRebalance(reason)
}

func (g *Group) noteRebalance(reason string) {
	g.coordinator.rebalances.Add(1)
	g.logger.Info("group is rebalancing", "reason", reason, "members", len(g.members))
	g.lookAgain()
}

func (g *Group) longestRebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

func (g *Group) awaitMore(first bool) {
	now := time.Now()
	if first {
		g.gatherLimit = now.Add(maxGather)
	} else if !now.Before(g.gatherUntil) {
		return
	}
	g.gatherUntil = earlier(now.Add(gatherStep), g.gatherLimit)
}

// meetIfAllCame starts the next generation when nobody is left to wait for. Static
// members that are late keep their places until their sessions end.
func (g *Group) meetIfAllCame() {
	now := time.Now()
	if g.phase != joining || g.came == 0 || now.Before(g.gatherUntil) {
		return
	}
	if g.came < len(g.members) {
		if now.Before(g.meetingEndsAt) {
			return
		}
		for _, m := range g.members {
			if m.join == nil && m.instanceID == "" {
				return // it is about to be removed
			}
		}
	}
	members := g.sortedMembers()
	if leader := g.members[g.leader]; leader == nil || leader.join == nil {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.join != nil })].id
	}
	g.nextEpoch()
	g.phase, g.protocol, g.headerChanged = syncing, g.electProtocol(members), true
	dueAt := now.Add(g.longestRebalanceTimeout())
	for _, m := range members {
		m.epoch, m.dueAt = g.epoch, time.Time{}
		g.touch(m)
		if m.join != nil {
			m.dueAt = dueAt
			g.answerJoin(m, g.joinResult(m), nil)
		}
	}
	g.lookAgain()
}

func (g *Group) sortedMembers() []*member {
	members := make([]*member, 0, len(g.members))
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		members = append(members, g.members[id])
	}
	return members
}

// electProtocol gives each member a vote for its favourite of those that all offer.
func (g *Group) electProtocol(members []*member) (winner string) {
	votes := map[string]int{}
	for _, m := range members {
		name := m.protocols[slices.IndexFunc(m.protocols, func(p Protocol) bool { return g.support[p.Name] == len(members) })].Name
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func (g *Group) joinResult(m *member) JoinResult {
	result := JoinResult{MemberID: m.id, Leader: g.leader, Generation: m.epoch, ProtocolType: g.protocolType, Protocol: g.protocolOf(m)}
	if m.id == g.leader {
		for _, other := range g.sortedMembers() {
			result.Members = append(result.Members, JoinedMember{other.id, other.instanceID, other.metadata(g.protocol)})
		}
	}
	return result
}

func (g *Group) protocolOf(m *member) string {
	if g.incremental && m.classic() {
		return m.protocols[0].Name
	}
	return g.protocol
}

// Assignment is what a classic member is to read.
type Assignment struct {
	// Encoded is as the leader sent it. It is empty if the leader sent none, or the
	// coordinator assigned: Partitions is then all there is to say.
	Encoded    []byte
	Partitions Partitions
	// Opaque means that Encoded says more than Partitions does.
	Opaque bool
}

// SyncRequest asks for a member's assignment. The leader's brings everyone's.
type SyncRequest struct {
	Caller
	// These are checked unless they are empty.
	ProtocolType, Protocol string
	// Assignments is by member id, and is borrowed.
	Assignments map[string]Assignment
}

// SyncResult must not be modified.
type SyncResult struct {
	ProtocolType, Protocol string
	Assignment
}

// Sync waits until the leader has assigned.
func (g *Group) Sync(ctx context.Context, request SyncRequest) (SyncResult, error) {
	parked := make(chan answer[SyncResult], 1)
	if err := g.change(ctx, func() error { return g.sync(&request, parked) }); err != nil {
		return SyncResult{}, err
	}
	return await(ctx, g, parked)
}

func (g *Group) findInGeneration(who Caller) (*member, error) {
	m, err := g.findClassic(who)
	if err != nil {
		return nil, err
	} else if who.Epoch != m.epoch {
		return nil, ErrWrongGeneration
	}
	m.seenAt = time.Now()
	return m, nil
}

func (g *Group) sync(r *SyncRequest, parked chan answer[SyncResult]) error {
	m, err := g.findInGeneration(r.Caller)
	switch {
	case err != nil:
		return err
	case g.phase == joining:
		return ErrRebalancing
	case r.ProtocolType != "" && r.ProtocolType != g.protocolType, !g.incremental && r.Protocol != "" && r.Protocol != g.protocol:
		return ErrProtocol
	}
	if g.phase == syncing && m.id == g.leader {
		if err := g.takeAssignments(r.Assignments); err != nil {
			return err
		}
	}
	m.answerSync(SyncResult{}, ErrRebalancing)
	m.sync = parked
	if len(m.revoking) == 0 {
		m.dueAt = time.Time{}
	}
	if g.phase == settled {
		result := g.syncResult(m)
		if r.Protocol != "" {
			result.Protocol = r.Protocol // it may have joined before the group became incremental
		}
		m.answerSync(result, nil)
	}
	return nil
}

func (g *Group) takeAssignments(assignments map[string]Assignment) error {
	growth := 0
	for id, m := range g.members {
		growth += len(assignments[id].Encoded) + assignments[id].Partitions.bytes() - len(m.encodedAssignment) - m.assigned.bytes()
	}
	if err := g.checkGrowth(growth); err != nil {
		return err
	}
	if g.paused = g.pausedNow(); g.paused {
		assignments = nil
	}
	g.phase, g.headerChanged, g.readingChanged = settled, true, true
	for id, m := range g.members {
		given := assignments[id]
		if g.protocolType != ConsumerProtocol {
			given.Partitions = nil // its bytes only happened to read as partitions
		}
		m.encodedAssignment, m.assigned, m.opaqueAssignment = bytes.Clone(given.Encoded), given.Partitions, given.Opaque
		g.touch(m)
		m.answerSync(g.syncResult(m), nil)
	}
	g.logger.Info("group has rebalanced", "generation", g.epoch, "members", len(g.members), "protocol", g.protocol,
		"took", time.Since(g.calledAt).Round(time.Millisecond))
	g.lookAgain()
	return nil
}

func (g *Group) pausedNow() bool { return g.protocolType == ConsumerProtocol && g.home.Paused() }

func (g *Group) syncResult(m *member) SyncResult {
	return SyncResult{g.protocolType, g.protocolOf(m), Assignment{m.encodedAssignment, m.assigned, m.opaqueAssignment}}
}

func (m *member) answerSync(result SyncResult, err error) {
	if m.sync != nil {
		m.sync <- answer[SyncResult]{result, err}
		m.sync, m.seenAt = nil, time.Now()
	}
}

// Heartbeat keeps a classic member's session. ErrRebalancing tells it to join again.
func (g *Group) Heartbeat(ctx context.Context, who Caller) error {
	return g.change(ctx, func() error {
		m, err := g.findInGeneration(who)
		if err != nil {
			return err
		}
		if g.incremental && g.canAdvance(m) {
			g.setDue(m)
			return ErrRebalancing
		} else if g.phase == joining {
			return ErrRebalancing
		}
		return nil
	})
}

// Leave removes members of either protocol, and returns an error for each. A static
// one may be named by its instance id alone.
func (g *Group) Leave(ctx context.Context, leavers []Caller) ([]error, error) {
	errs := make([]error, len(leavers))
	return errs, g.change(ctx, func() error {
		var last *member
		for i, who := range leavers {
			if _, invited := g.invited[who.MemberID]; invited {
				delete(g.invited, who.MemberID)
				continue
			}
			if static := g.instances[who.InstanceID]; static != nil && who.MemberID == "" {
				who.MemberID = static.id
			}
			var m *member
			if m, errs[i] = g.find(who); m != nil {
				g.remove(m)
				last = m
			}
		}
		if last != nil {
			g.regroup("a member left: " + last.id)
		}
		return nil
	})
}
