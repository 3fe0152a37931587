package group

import (
	"testing"
	"time"
)

func (w *world) withPattern(id, pattern string, named ...string) *incremental {
	c := w.incremental(id, "")
	c.next.Topics, c.next.Pattern = &named, &pattern
	return c
}

func TestASlowPatternHoldsNoCallUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.matchTime = 5 * time.Second
		w.setTopic("u", Topic{2, 1})
		began, a := time.Now(), w.withPattern("a", "t.*", "u")
		first, err := a.beat()
		is(t, err, nil)
		equal(t, "the first answer", []any{a.owned, first.Interval}, []any{of("u", 0), movingInterval})
		pass(time.Second)
		is(t, w.commit(a.next.Caller), nil)
		equal(t, "partitions, and the time", []any{len(a.step()), time.Since(began)}, "[1 1s]")
		pass(10 * time.Second)
		equal(t, "partitions once it is matched", len(a.step()), 7)
	})
}

func TestMembersKeepAPatternsTopicsWhileANewCoordinatorMatches(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.matchTime = time.Second
		a := w.withPattern("a", "t.*")
		a.step()
		pass(3 * time.Second)
		a.step()
		epoch := a.next.Epoch
		w.failOver()
		for range 4 {
			equal(t, "partitions, epoch", []any{len(a.step()), a.next.Epoch}, []any{6, epoch})
			pass(time.Second)
		}
	})
}

func TestAPatternSharesTopicsThatAnotherMemberNames(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.incremental("a", ""), w.withPattern("b", "t")
		a.step()
		b.step()
		pass(0)
		converge(a, b)
		equal(t, "shares", []int{len(a.owned), len(b.owned)}, "[3 3]")
	})
}

func TestTheMatchOfAPatternThatWasGivenUpIsDropped(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.matchTime = time.Second
		w.setTopic("u", Topic{2, 1})
		a := w.withPattern("a", "t")
		a.step()
		pass(time.Millisecond)
		a.next.Pattern = new("u")
		a.step()
		pass(5 * time.Second)
		equal(t, "partitions", a.step(), of("u", 0))
	})
}

func TestAMemberIsGivenOnlyWhatItsUserMayRead(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		deny := func(user, topic string) {
			w.locked(func() { w.denied, w.revision = [2]string{user, topic}, w.revision+1 })
		}
		w.setTopic("u", Topic{2, 1})
		deny("ann", "u")
		a, b := w.withPattern("a", "t|u"), w.withPattern("b", "t")
		a.next.User, b.next.User = "ann", "bob"
		shares := func() []int {
			for range 2 {
				a.step()
				b.step()
				pass(0)
			}
			converge(a, b)
			return []int{len(a.owned), len(b.owned)}
		}
		equal(t, "shares of the one topic", shares(), "[3 3]")
		w.locked(func() { equal(t, "what retention waits in", w.reading, "[t]") })
		w.failOver()
		deny("bob", "t")
		equal(t, "shares once the rights have changed", shares(), "[7 0]")
		deny("", "")
		equal(t, "the share of one that may read again", shares()[1] > 0, true)
	})
}
