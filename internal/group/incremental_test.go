package group

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// incremental is a member that a test moves step by step. It takes up each
// assignment at once, and says so in its next heartbeat.
type incremental struct {
	w     *world
	next  Beat
	owned Partitions
}

func (w *world) incremental(id, instance string) *incremental {
	return &incremental{w: w, next: Beat{
		Caller: Caller{MemberID: id, InstanceID: instance}, RebalanceTimeout: time.Minute, Topics: &[]string{"t"}, Owned: &Partitions{},
	}}
}

func (c *incremental) beat() (BeatResult, error) {
	result, err := c.w.group().Beat(c.w.t.Context(), c.next)
	if err == nil {
		c.owned = valueOr(result.Assigned, c.owned)
		c.next = Beat{Caller: Caller{result.MemberID, c.next.InstanceID, result.Epoch}, Client: Client{User: c.next.User}, RebalanceTimeout: -1, Owned: result.Assigned}
	}
	return result, err
}

func (c *incremental) step() Partitions {
	c.w.t.Helper()
	_, err := c.beat()
	is(c.w.t, err, nil)
	return c.owned
}

func converge(members ...*incremental) {
	for range 4 {
		for _, c := range members {
			c.step()
		}
	}
}

func TestAPartitionMovesOnlyOnceItsOwnerHasLetGo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.incremental("a", ""), w.incremental("b", "")
		equal(t, "a lone member's first answer", len(a.step()), 6)
		equal(t, "the newcomer's", len(b.step()), 0)
		equal(t, "state, awaited for", []any{w.describe().State, w.describe().Members[0].AwaitedFor}, "[Reconciling to give up partitions]")
		equal(t, "kept", a.step(), of("t", 0, 1, 2))
		w.failOver()
		equal(t, "the newcomer's while the owner revokes", len(b.step()), 0)
		revoking := a.next.Caller
		is(t, w.commit(revoking), nil)
		a.step()
		is(t, w.commit(revoking), ErrStaleEpoch)
		equal(t, "moved", b.step(), of("t", 3, 4, 5))
		equal(t, "state", w.describe().State, Stable)

		converge(a, b)
		written := w.written
		result, err := a.beat()
		is(t, err, nil)
		equal(t, "a steady answer", result, BeatResult{"a", 2, DefaultInterval, nil})
		equal(t, "bytes written", w.written, written)
	})
}

func TestEpochsFenceAMember(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.incremental("a", ""), w.incremental("b", "")
		a.step()
		b.step()
		a.step()
		lost := *a
		a.step()
		equal(t, "the repeat of a lost answer", lost.step(), a.owned)
		for _, beat := range []Beat{
			{Caller: Caller{"a", "", 9}},
			{Caller: Caller{"a", "", 1}, Owned: new(of("t", 5))},
		} {
			_, err := w.group().Beat(t.Context(), beat)
			is(t, err, ErrFencedEpoch)
		}
		equal(t, "after joining again", w.incremental("a", "").step(), a.owned)
	})
}

func TestAMemberThatDoesNotRevokeIsNamedAndRemoved(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		stuck, b := w.incremental("stuck", ""), w.incremental("b", "")
		stuck.step()
		began := time.Now()
		for ; len(b.step()) == 0; pass(time.Second) {
			stuck.next.Owned = nil
			stuck.step()
		}
		equal(t, "wait, partitions", []any{time.Since(began), len(b.owned)}, "[1m0s 6]")
		equal(t, "named", strings.Contains(w.logged(), `waiting for a member" group=billing member=stuck`), true)
		_, err := stuck.beat()
		is(t, err, ErrUnknownMember)
	})
}

func TestAStaticIncrementalMemberKeepsItsPartitionsWhileAway(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, next := w.incremental("a", "one"), w.incremental("b", "two"), w.incremental("a2", "one")
		converge(a, b)
		_, err := next.beat()
		is(t, err, ErrUnreleasedInstance)
		had, epoch := a.owned, w.describe().Epoch
		a.next.Epoch = EpochAway
		a.step()
		pass(30 * time.Second)
		equal(t, "the other's", len(b.step()), 3)
		equal(t, "the next process's", next.step(), had)
		equal(t, "epoch", w.describe().Epoch, epoch)

		next.next.Epoch = EpochAway
		next.step()
		pass(20 * time.Second)
		b.step()
		pass(DefaultSession - 20*time.Second)
		equal(t, "the other's after the session", len(b.step()), 6)
	})
}

func TestAMemberComesBackWithNothingButItsTopics(t *testing.T) {
	for _, c := range []struct {
		instance string
		leave    int32
		timeout  time.Duration
	}{{"", EpochLeave, defaultRebalanceTimeout}, {"one", EpochAway, time.Minute}} {
		inWorld(t, func(t *testing.T, w *world) {
			a, b := w.incremental("a", c.instance), w.incremental("b", "")
			a.step()
			a.next.Epoch = c.leave
			a.step()
			a.next, a.owned = Beat{Caller: Caller{MemberID: "a"}, RebalanceTimeout: -1, Topics: &[]string{"t"}}, nil
			equal(t, "partitions", len(a.step()), 6)
			equal(t, "instance", w.describe().Members[0].InstanceID, c.instance)
			began := time.Now()
			for ; len(b.step()) == 0; pass(time.Second) {
				a.next.Owned = nil
				a.step()
			}
			equal(t, "the wait for it to revoke", time.Since(began), c.timeout)
		})
	}
}

func TestTargetsFollowTheCatalog(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.incremental("a", "")
		a.next.Topics, a.next.Pattern = nil, new("u|u.")
		equal(t, "with no topic", len(a.step()), 0)
		w.setTopic("u1", Topic{2, 1})
		w.setTopic("u12", Topic{3, 1})
		pass(lookInterval)
		equal(t, "with a match", a.step(), of("u1", 0))
		w.setTopic("u1", Topic{2, 2})
		equal(t, "with more partitions", a.step(), of("u1", 0, 1))
		a.step()
		w.setTopic("u1", Topic{4, 2})
		result, _ := a.beat()
		equal(t, "told of a namesake", result.Assigned != nil, true)
		w.locked(func() { w.paused = true })
		equal(t, "paused", len(a.step()), 0)
		w.locked(func() { w.paused = false })
		equal(t, "resumed", len(a.step()), 2)
		w.setTopic("u1", Topic{})
		equal(t, "after the deletion", len(a.step()), 0)
	})
}

func TestBadHeartbeatsAreRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, c := range []struct {
			edit func(*Beat)
			want error
		}{
			{func(b *Beat) { b.Pattern = new("(") }, ErrPattern},
			{func(b *Beat) { b.Pattern = new(strings.Repeat("[ab]{1000}", 1000)) }, ErrPattern},
			{func(b *Beat) { b.Assignor = new("mine") }, ErrAssignor},
			{func(b *Beat) { b.Topics = nil }, ErrInvalid},
			{func(b *Beat) { b.Owned = new(of("t", 0)) }, ErrInvalid},
			{func(b *Beat) { b.Epoch = -3 }, ErrInvalid},
			{func(b *Beat) { b.Epoch = 4 }, ErrUnknownMember},
		} {
			member := w.incremental("a", "")
			c.edit(&member.next)
			_, err := member.beat()
			is(t, err, c.want)
		}
		equal(t, "records", len(w.records), 0)
	})
}

func TestAGroupChangesProtocolWhileItRuns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		old, modern := w.classic("old", ""), w.incremental("modern", "")
		settle(t, old)
		equal(t, "the newcomer's", len(modern.step()), 3)
		is(t, w.commit(old.who()), nil)
		is(t, old.heartbeat(), ErrRebalancing)
		result, err := old.join().sync(nil)
		is(t, err, nil)
		equal(t, "the classic member's", result.Partitions.without(modern.owned), result.Partitions)
		equal(t, "its count, whether it kept its own", []any{len(result.Partitions), result.Partitions.has(Partition{"t", 0})}, "[3 true]")
		is(t, old.heartbeat(), nil)

		modern.next.Epoch = EpochLeave
		modern.step()
		is(t, old.heartbeat(), ErrRebalancing)
		settle(t, old)
		equal(t, "incremental", w.describe().Incremental, false)
	})
}

func TestALargeIncrementalGroupMovesLittle(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.setTopic("t", Topic{1, 1000})
		var members []*incremental
		for i := range 200 {
			members = append(members, w.incremental(fmt.Sprint(i), ""))
			members[i].step()
		}
		converge(members...)
		for _, c := range members {
			equal(t, "partitions", len(c.owned), 5)
		}
		before := w.written
		w.incremental("last", "").step()
		if written := w.written - before; written > 1000 {
			t.Errorf("one more member wrote %d bytes", written)
		}
	})
}
