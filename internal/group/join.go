package group

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// ConsumerProtocol is the protocol type of members that read partitions. Others,
// such as Kafka Connect's workers, share out things of their own.
const ConsumerProtocol = "consumer"

// JoinRequest is a classic member's request to be part of the next generation.
type JoinRequest struct {
	MemberID, InstanceID string
	Client
	SessionTimeout, RebalanceTimeout time.Duration
	ProtocolType                     string
	// Protocols is borrowed. The member prefers the first.
	Protocols []Protocol
	// Subscription is what the metadata says, or nil if that is not a consumer's.
	Subscription *Subscription
	// NeedsID gives a new member its id with ErrMemberIDRequired, so that one that
	// tries again is not counted twice.
	NeedsID bool
	// CanSkipAssignment means that a leader can be told that there is nothing to assign.
	CanSkipAssignment bool
}

// Subscription is what a classic consumer wants, and what it is still reading.
type Subscription struct {
	Topics []string
	Owned  Partitions
}

// JoinResult is a member's place in a generation. It must not be modified.
type JoinResult struct {
	MemberID, Leader       string
	Generation             int32
	ProtocolType, Protocol string
	// Members is for the leader only.
	Members        []JoinedMember
	SkipAssignment bool
}

// JoinedMember is a member with its metadata for the chosen protocol.
type JoinedMember struct {
	ID, InstanceID string
	Metadata       []byte
}

// Join waits until the generation is complete.
func (g *Group) Join(ctx context.Context, request JoinRequest) (JoinResult, error) {
	if err := request.Check(); err != nil {
		return JoinResult{}, err
	}
	parked := make(chan answer[JoinResult], 1)
	var m *member
	var invitation string
	err := g.change(ctx, func() (err error) {
		if m, err = g.findJoiner(&request); err != nil {
			return err
		}
		if request.MemberID == "" && request.InstanceID == "" && request.NeedsID {
			invitation = g.invite(&request)
			return ErrMemberIDRequired
		}
		m = g.join(m, &request, parked)
		return nil
	})
	result := JoinResult{MemberID: invitation}
	if err == nil {
		result, err = await(ctx, g, parked)
	}
	if err != nil && ctx.Err() != nil && m != nil {
		_ = g.change(g.ctx, func() error { g.abandonJoin(m, parked); return nil }) // the next coordinator has no parked calls
	}
	return result, err
}

// await returns a parked call's answer, once the state that it comes from is stored.
func await[T any](ctx context.Context, g *Group, parked chan answer[T]) (none T, err error) {
	select {
	case a := <-parked:
		if err := g.change(ctx, func() error { return a.err }); err != nil {
			return none, err
		}
		return a.result, nil
	case <-g.ctx.Done():
		return none, ErrNotCoordinator
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Check returns an error if no group would take the request.
func (r *JoinRequest) Check() error {
	if r.SessionTimeout < MinSessionTimeout || r.SessionTimeout > MaxSessionTimeout {
		return ErrSessionTimeout
	}
	if r.ProtocolType == "" || len(r.Protocols) == 0 || len(r.Protocols) > maxProtocols {
		return fmt.Errorf("%w: give a protocol type, and 1 to %d protocols", ErrProtocol, maxProtocols)
	}
	names := []string{r.MemberID, r.InstanceID, r.ClientID, r.Rack, r.ProtocolType}
	for _, p := range r.Protocols {
		names = append(names, p.Name)
	}
	return checkNames(names...)
}

func (r *JoinRequest) bytes() (total int) {
	for _, p := range r.Protocols {
		total += len(p.Name) + len(p.Metadata)
	}
	if r.Subscription != nil {
		total += namesBytes(r.Subscription.Topics) + r.Subscription.Owned.bytes()
	}
	return total
}

// findJoiner returns the member whose place the request is for, or nil for a new one.
func (g *Group) findJoiner(r *JoinRequest) (m *member, err error) {
	if g.share {
		return nil, fmt.Errorf("%w: %w", ErrProtocol, ErrShareGroup)
	}
	if _, invited := g.invited[r.MemberID]; r.MemberID == "" || invited && r.InstanceID == "" && g.members[r.MemberID] == nil {
		m = g.instances[r.InstanceID]
	} else if m, err = g.findClassic(Caller{MemberID: r.MemberID, InstanceID: r.InstanceID}); err != nil {
		return nil, err
	}
	if !g.suits(m, r) {
		return nil, ErrProtocol
	}
	return m, g.checkRoom(m, r.bytes())
}

func (g *Group) findClassic(who Caller) (*member, error) {
	m, err := g.find(who)
	if err == nil && !m.classic() {
		return nil, ErrUnknownMember
	}
	return m, err
}

// suits reports whether a request has a protocol that all other classic members offer.
func (g *Group) suits(m *member, r *JoinRequest) bool {
	if len(g.members) == 0 {
		return true
	} else if r.ProtocolType != g.protocolType || g.incremental && r.Subscription == nil {
		return false
	}
	others, own := g.classics, []Protocol(nil)
	if m != nil && m.classic() {
		others, own = others-1, m.protocols
	}
	return slices.ContainsFunc(r.Protocols, func(p Protocol) bool {
		if offers(own, p.Name) {
			return g.support[p.Name]-1 == others
		}
		return g.support[p.Name] == others
	})
}

func offers(protocols []Protocol, name string) bool {
	return slices.ContainsFunc(protocols, func(p Protocol) bool { return p.Name == name })
}

// invite makes an id that is good for one session. No rebalance waits for it.
func (g *Group) invite(r *JoinRequest) string {
	for id := range g.invited {
		if len(g.invited) < MaxMembers {
			break
		}
		delete(g.invited, id) // its holder is told that it is unknown, and starts again
	}
	id := newMemberID(r.ClientID)
	g.invited[id] = time.Now().Add(r.SessionTimeout)
	return id
}

func (g *Group) join(m *member, r *JoinRequest, parked chan answer[JoinResult]) *member {
	first, fresh, returning, formerLeader := len(g.members) == 0, m == nil, m != nil && r.MemberID == "", g.leader
	if first {
		g.incremental, g.protocolType, g.headerChanged = false, r.ProtocolType, true
	}
	if fresh {
		delete(g.invited, r.MemberID)
		m = &member{id: cmp.Or(r.MemberID, newMemberID(cmp.Or(r.InstanceID, r.ClientID))), instanceID: r.InstanceID}
		g.add(m)
	} else if returning {
		g.rename(m, newMemberID(r.InstanceID))
	}
	g.dismiss(m, ErrRebalancing)
	newMetadata, newTopics := g.updateClassic(m, r)
	dueAt := m.dueAt
	m.join, m.dueAt = parked, time.Time{}
	g.came++

	switch {
	case g.incremental && g.classics == len(g.members):
		g.becomeClassic()
	case g.incremental:
		g.joinIncremental(m, fresh || newTopics)
		return m
	case fresh:
		g.callMeeting("a member joined: " + m.id)
		g.awaitMore(first)
	case g.phase == joining:
	case returning && g.phase == settled && !newTopics && offers(m.protocols, g.protocol):
		g.answerJoin(m, g.returnResult(m, formerLeader, r.CanSkipAssignment), nil)
	case returning, newMetadata:
		g.callMeeting("a member's metadata changed: " + m.id)
	case g.phase == settled && m.id == g.leader:
		g.callMeeting("the leader asked for it: " + m.id)
	default: // it missed its answer, and gets no longer to sync for that
		m.dueAt = dueAt
		g.answerJoin(m, g.joinResult(m), nil)
	}
	g.meetIfAllCame()
	return m
}

func (g *Group) updateClassic(m *member, r *JoinRequest) (newMetadata, newTopics bool) {
	var protocols []Protocol
	for _, p := range r.Protocols {
		if !offers(protocols, p.Name) {
			protocols = append(protocols, Protocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	newMetadata = !slices.EqualFunc(protocols, m.protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	g.setProtocols(m, protocols)
	subscription := cmp.Or(r.Subscription, &Subscription{})
	topics := sortedSet(subscription.Topics)
	newTopics = !slices.Equal(topics, m.topics) || m.pattern != ""
	m.topics, m.pattern, m.assignor = topics, "", ""
	m.claimed, m.opaqueSubscription = subscription.Owned, r.Subscription == nil
	m.Client, m.sessionTimeout, m.rebalanceTimeout = r.Client, r.SessionTimeout, r.RebalanceTimeout
	if m.rebalanceTimeout <= 0 {
		m.rebalanceTimeout = m.sessionTimeout
	}
	g.touch(m)
	return newMetadata, newTopics
}

// returnResult puts a static member back with no rebalance. A leader must not assign
// again, since nobody would hear of it.
func (g *Group) returnResult(m *member, formerLeader string, canSkip bool) JoinResult {
	result := g.joinResult(m)
	if result.SkipAssignment = m.id == g.leader && canSkip; !result.SkipAssignment {
		result.Leader, result.Members = formerLeader, nil
	}
	return result
}

func (g *Group) answerJoin(m *member, result JoinResult, err error) {
	if m.join != nil {
		m.join <- answer[JoinResult]{result, err}
		m.join, m.seenAt = nil, time.Now()
		g.came--
	}
}

// abandonJoin is for a caller that has gone. One that was never in a generation has
// no partitions, so nobody need wait for it.
func (g *Group) abandonJoin(m *member, parked chan answer[JoinResult]) {
	if m.join != parked {
		return
	}
	g.answerJoin(m, JoinResult{}, ErrRebalancing)
	if m.dueAt = g.meetingEndsAt; m.epoch == 0 {
		g.remove(m)
		g.regroup("a member went while joining: " + m.id)
	}
	g.lookAgain()
}
