package group

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// classic is a member of the classic protocol that a test moves step by step.
type classic struct {
	w       *world
	request JoinRequest
	joined  JoinResult
	err     error
	parked  bool
}

func (w *world) classic(client, instance string) *classic {
	return &classic{w: w, request: JoinRequest{
		InstanceID: instance, Client: Client{ClientID: client}, SessionTimeout: 10 * time.Second, RebalanceTimeout: time.Minute,
		ProtocolType: ConsumerProtocol, Protocols: []Protocol{{"range", []byte(client)}}, Subscription: &Subscription{Topics: []string{"t"}},
	}}
}

func (c *classic) who() Caller {
	return Caller{c.request.MemberID, c.request.InstanceID, c.joined.Generation}
}

func (c *classic) join() *classic { return c.joinUntil(c.w.t.Context()) }

func (c *classic) joinUntil(ctx context.Context) *classic {
	c.w.locked(func() { c.parked = true })
	go func() {
		joined, err := c.w.group().Join(ctx, c.request)
		c.w.locked(func() {
			if c.joined, c.err, c.parked = joined, err, false; joined.MemberID != "" {
				c.request.MemberID = joined.MemberID
			}
		})
	}()
	synctest.Wait()
	return c
}

func (c *classic) isParked() (parked bool) {
	c.w.locked(func() { parked = c.parked })
	return parked
}

func (c *classic) heartbeat() error { return c.w.group().Heartbeat(c.w.t.Context(), c.who()) }

func (c *classic) sync(assignments map[string]Assignment) (SyncResult, error) {
	return c.w.group().Sync(c.w.t.Context(), SyncRequest{Caller: c.who(), Assignments: assignments})
}

// settle takes members through a rebalance in which each gets the partition of its place in the list.
func settle(t *testing.T, members ...*classic) (leader *classic) {
	t.Helper()
	for _, c := range members {
		if !c.isParked() {
			c.join()
		}
	}
	pass(gatherStep)
	assignments := map[string]Assignment{}
	for i, c := range members {
		equal(t, "parked", c.isParked(), false)
		is(t, c.err, nil)
		assignments[c.request.MemberID] = Assignment{Encoded: []byte{byte(i)}, Partitions: of("t", int32(i))}
		if c.joined.Leader == c.request.MemberID {
			leader = c
		}
	}
	equal(t, "members shown to the leader", len(leader.joined.Members), len(members))
	_, err := leader.sync(assignments)
	is(t, err, nil)
	for i, c := range members {
		result, err := c.sync(nil)
		is(t, err, nil)
		equal(t, "assignment", result.Encoded, []byte{byte(i)})
	}
	return leader
}

func TestTheFirstGenerationWaitsOnlyWhileMembersKeepComing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first, arrivals := w.classic("a", "").join(), 1
		began := time.Now()
		for pass(200 * time.Millisecond); first.isParked(); pass(200 * time.Millisecond) {
			w.classic("b", "").join()
			arrivals++
		}
		equal(t, "wait", time.Since(began), maxGather)
		equal(t, "members of generation 1", len(w.describe().Members), arrivals)
		equal(t, "rebalances", w.coordinator.Stats().Rebalances, 1)
	})
	inWorld(t, func(t *testing.T, w *world) {
		lone := w.classic("a", "").join()
		pass(gatherStep)
		equal(t, "a lone member's generation", lone.joined.Generation, 1)
	})
}

func TestARebalanceCallsMembersInAndFencesTheOldGeneration(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.classic("a", ""), w.classic("b", "")
		b.request.NeedsID = true
		is(t, w.commit(Caller{Epoch: -1}), nil)
		settle(t, a)
		is(t, w.commit(Caller{Epoch: -1}), ErrUnknownMember)
		is(t, b.join().err, ErrMemberIDRequired)
		is(t, a.heartbeat(), nil)

		b.join()
		old := a.who()
		is(t, a.heartbeat(), ErrRebalancing)
		is(t, w.commit(old), nil)
		a.join()
		is(t, w.commit(old), ErrWrongGeneration)
		is(t, w.commit(a.who()), ErrRebalancing)
		equal(t, "members shown to a follower", len(b.joined.Members), 0)
		settle(t, a, b)
		equal(t, "generation after joins that changed nothing", a.joined.Generation, 2)
		is(t, w.commit(b.who()), nil)

		errs, err := w.group().Leave(t.Context(), []Caller{b.who(), {MemberID: "stranger"}})
		is(t, err, nil)
		equal(t, "results of leaving", errs, []error{nil, ErrUnknownMember})
		is(t, w.commit(b.who()), ErrUnknownMember)
		is(t, a.heartbeat(), ErrRebalancing)
	})
}

func TestNewMetadataStartsARebalance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.classic("a", ""), w.classic("b", "")
		settle(t, a)
		settle(t, b, a)
		b.request.Protocols = []Protocol{{"range", []byte("gave some up")}}
		equal(t, "parked", b.join().isParked(), true)
		is(t, a.heartbeat(), ErrRebalancing)
	})
}

func TestMembersAgreeOnAProtocol(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		worker := func(protocols ...string) *classic {
			c := w.classic("w", "")
			c.request.ProtocolType, c.request.Subscription, c.request.Protocols = "connect", nil, nil
			for _, name := range protocols {
				c.request.Protocols = append(c.request.Protocols, Protocol{Name: name})
			}
			return c
		}
		leader := settle(t, worker("new", "x", "y"), worker("y", "x"), worker("x", "y", "x"))
		equal(t, "protocol", leader.joined.Protocol, "x")
		is(t, worker("new").join().err, ErrProtocol)
		is(t, w.classic("consumer", "").join().err, ErrProtocol)
		_, err := w.incremental("i", "").beat()
		is(t, err, ErrProtocol)
		is(t, w.group().WithSubscriptions(t.Context(), func(map[string]bool) error { return nil }), ErrNotEmpty)
	})
}

func TestAMemberThatHoldsUpARebalanceIsNamedAndRemoved(t *testing.T) {
	for name, heartbeats := range map[string]bool{"silent": false, "busy": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				slow := w.classic("slow", "")
				settle(t, slow)
				waiter, began := w.classic("waiter", "").join(), time.Now()
				equal(t, "awaited for", w.describe().Members[0].AwaitedFor, "to join again")
				for ; waiter.isParked(); pass(time.Second) {
					if heartbeats {
						is(t, slow.heartbeat(), ErrRebalancing)
					}
				}
				equal(t, "wait", time.Since(began), map[bool]time.Duration{false: 10 * time.Second, true: time.Minute}[heartbeats])
				equal(t, "members", len(waiter.joined.Members), 1)
				equal(t, "lines that name it", strings.Count(w.logged(), `waiting for a member" group=billing member=`+slow.request.MemberID), 1)
				is(t, slow.heartbeat(), ErrUnknownMember)
			})
		})
	}
}

func TestALeaderThatNeverAssignsIsReplaced(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		leader, follower := w.classic("a", "").join(), w.classic("b", "").join()
		pass(gatherStep)
		equal(t, "awaited for", w.describe().Members[0].AwaitedFor, "to assign partitions")
		_, err := follower.sync(nil)
		is(t, err, ErrRebalancing)
		is(t, leader.heartbeat(), ErrUnknownMember)
		settle(t, follower)
	})
}

func TestNobodyWaitsForANewMemberThatWentWhileJoining(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.classic("a", "")
		settle(t, a)
		connection, hangUp := context.WithCancel(t.Context())
		w.classic("killed", "").joinUntil(connection)
		hangUp()
		synctest.Wait()
		settle(t, a)
	})
}

func TestAStaticMemberReturnsWithoutARebalance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.classic("a", "a"), w.classic("b", "b")
		equal(t, "leader", settle(t, a, b) == a, true)
		for _, canSkip := range []bool{false, true} {
			next := w.classic("a again", "a")
			next.request.CanSkipAssignment = canSkip
			is(t, next.join().err, nil)
			equal(t, "leads, skips", []bool{next.joined.Leader == next.request.MemberID, next.joined.SkipAssignment}, []bool{canSkip, canSkip})
			result, err := next.sync(nil)
			is(t, err, nil)
			equal(t, "partitions", result.Partitions, of("t", 0))
			is(t, a.heartbeat(), ErrFencedInstance)
			is(t, w.commit(a.who()), ErrFencedInstance)
			is(t, b.heartbeat(), nil)
			a = next
		}
		other := w.classic("a", "a")
		other.request.Subscription.Topics = []string{"u"}
		other.join()
		is(t, b.heartbeat(), ErrRebalancing)
	})
}

func TestALateStaticMemberKeepsItsPlace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		late := w.classic("late", "late")
		late.request.SessionTimeout = 5 * time.Minute
		settle(t, late)
		prompt := w.classic("prompt", "").join()
		pass(time.Minute)
		equal(t, "members", len(prompt.joined.Members), 2)
	})
}

func TestANewCoordinatorCarriesOn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.classic("a", ""), w.classic("b", "")
		settle(t, a, b)
		before, deposed := w.describe(), w.group()
		before.EpochAtMs = 0 // only the coordinator that saw it knows
		w.failOver()
		is(t, deposed.Commit(t.Context(), a.who(), func() func() {
			t.Error("a deposed coordinator committed")
			return func() {}
		}), ErrNotCoordinator)
		equal(t, "group", w.describe(), before)
		is(t, a.heartbeat(), nil)
		is(t, w.commit(b.who()), nil)

		c := w.classic("c", "").join()
		w.failOver()
		pass(lookInterval)
		is(t, c.err, ErrNotCoordinator)
		is(t, a.heartbeat(), ErrRebalancing)
	})
}

func TestNothingIsAnsweredThatWasNotStored(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.classic("a", "").join()
		pass(gatherStep)
		w.locked(func() { w.failWrite = func() (bool, bool) { return false, true } })
		_, err := a.sync(map[string]Assignment{a.request.MemberID: {Encoded: []byte("lost")}})
		is(t, err, ErrNotCoordinator)
		w.locked(func() { w.failWrite = nil })
		is(t, a.heartbeat(), ErrRebalancing)
	})
}

func TestAPausedClassicGroupIsGivenNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.classic("a", "")
		settle(t, a)
		w.locked(func() { w.paused = true })
		pass(lookInterval)
		is(t, a.heartbeat(), ErrRebalancing)
		result, err := a.join().sync(map[string]Assignment{a.request.MemberID: {Encoded: []byte("all"), Partitions: of("t", 0)}})
		is(t, err, nil)
		equal(t, "assignment", result.Assignment, Assignment{})
		w.locked(func() { w.paused = false })
		pass(lookInterval)
		is(t, a.heartbeat(), ErrRebalancing)
		settle(t, a)
	})
}

func TestAnEmptyGroupLeavesMemory(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		settle(t, w.classic("a", ""))
		synctest.Wait()
		equal(t, "topics being read", w.reading, []string{"t"})
		is(t, w.group().WhileEmpty(t.Context(), func() error { return nil }), ErrNotEmpty)
		pass(2 * idleTime)
		equal(t, "loaded", w.coordinator.Loaded(1) != nil, false)
		equal(t, "topics being read, records", []int{len(w.reading), len(w.records)}, []int{0, 1})
		equal(t, "generation", settle(t, w.classic("b", "")).joined.Generation, 3)
	})
}

func TestLimits(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, c := range []struct {
			edit func(*JoinRequest)
			want error
		}{
			{func(r *JoinRequest) { r.SessionTimeout = time.Millisecond }, ErrSessionTimeout},
			{func(r *JoinRequest) { r.SessionTimeout = time.Hour }, ErrSessionTimeout},
			{func(r *JoinRequest) { r.Protocols = nil }, ErrProtocol},
			{func(r *JoinRequest) { r.MemberID = "made up" }, ErrUnknownMember},
			{func(r *JoinRequest) { r.InstanceID = strings.Repeat("x", 2000) }, ErrInvalid},
			{func(r *JoinRequest) { r.Protocols[0].Metadata = make([]byte, maxMemberBytes+1) }, ErrInvalid},
		} {
			member := w.classic("\xff", "")
			c.edit(&member.request)
			is(t, member.join().err, c.want)
		}
		var last *classic
		for range maxGroupBytes / (3 << 20) {
			last = w.classic("\xff", "")
			last.request.Protocols[0].Metadata = make([]byte, 3<<20)
			equal(t, "parked", last.join().isParked(), true)
		}
		extra := &classic{w: w, request: last.request}
		is(t, extra.join().err, ErrFull)
	})
	inWorld(t, func(t *testing.T, w *world) {
		for i := range MaxMembers + 1 {
			c := w.classic(fmt.Sprint(i), "")
			c.request.NeedsID = true
			is(t, c.join().err, ErrMemberIDRequired)
		}
		equal(t, "ids kept", len(w.group().invited), MaxMembers)
	})
}

func TestALargeClassicGroupWritesInProportionToItsSize(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var members []*classic
		for i := range 200 {
			members = append(members, w.classic(fmt.Sprint(i), ""))
		}
		settle(t, members...)
		if each := w.written / len(members); each > 200 {
			t.Errorf("a rebalance wrote %d bytes for each member", each)
		}
	})
}
