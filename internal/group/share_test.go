package group

import (
	"testing"
	"time"
)

func (w *world) shareBeat(member string, epoch int32, topics ...string) (BeatResult, error) {
	return w.group().ShareBeat(w.t.Context(), ShareBeat{MemberID: member, Epoch: epoch, Topics: topics})
}

func (w *world) mustShareBeat(member string, epoch int32, topics ...string) BeatResult {
	w.t.Helper()
	result, err := w.shareBeat(member, epoch, topics...)
	is(w.t, err, nil)
	return result
}

func TestShareMembersAllGetEveryPartitionOfTheirTopics(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.setTopic("t", Topic{1, 1})
		a, b := w.mustShareBeat("a", EpochJoin, "t"), w.mustShareBeat("b", EpochJoin, "t", "later")
		equal(t, "a's partitions", *a.Assigned, of("t", 0))
		equal(t, "b's partitions", *b.Assigned, of("t", 0))
		equal(t, "what b hears when nothing has changed", w.mustShareBeat("b", b.Epoch).Assigned, (*Partitions)(nil))

		w.setTopic("later", Topic{2, 2})
		equal(t, "b's partitions", *w.mustShareBeat("b", b.Epoch).Assigned, append(of("later", 0, 1), of("t", 0)...))
		equal(t, "a's partitions once it changes topic", *w.mustShareBeat("a", a.Epoch, "later").Assigned, of("later", 0, 1))
		pass(time.Second)
		w.locked(func() { equal(t, "what retention waits for", w.reading, []string{"later", "t"}) })
	})
}

func TestAShareMemberThatMissesAnswersCatchesUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		known := w.mustShareBeat("a", EpochJoin, "t").Epoch
		for partitions := range int32(3) {
			w.setTopic("t", Topic{1, 7 + partitions})
			equal(t, "partitions", len(*w.mustShareBeat("a", known).Assigned), 7+partitions)
		}
		_, err := w.shareBeat("a", 100)
		is(t, err, ErrFencedEpoch)
		_, err = w.shareBeat("stranger", known)
		is(t, err, ErrUnknownMember)
		_, err = w.shareBeat("no topics", EpochJoin)
		is(t, err, ErrInvalid)
	})
}

func TestShareMembersOutlastTheirCoordinatorUntilTheyFallSilent(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.mustShareBeat("silent", EpochJoin, "t")
		epoch := w.mustShareBeat("a", EpochJoin, "t").Epoch
		w.failOver()
		equal(t, "the epoch at the next coordinator", w.mustShareBeat("a", epoch).Epoch, epoch)
		equal(t, "members", len(w.describe().Members), 2)
		for range 3 {
			pass(DefaultSession / 2)
			epoch = w.mustShareBeat("a", epoch).Epoch
		}
		d := w.describe()
		equal(t, "the group", []any{d.Share, d.State, len(d.Members), d.Members[0].Partitions}, []any{true, Stable, 1, of("t", 0, 1, 2, 3, 4, 5)})
		w.mustShareBeat("a", EpochLeave)
		equal(t, "state", w.describe().State, Empty)
	})
}

func TestANameIsAShareGroupOrAConsumerGroup(t *testing.T) {
	nothing := func() error { return nil }
	join := Beat{Caller: Caller{MemberID: "c"}, Topics: &[]string{"t"}}
	inWorld(t, func(t *testing.T, w *world) {
		is(t, w.group().WhileEmptyShare(t.Context(), false, nothing), ErrNotShareGroup)
		w.mustShareBeat("a", EpochJoin, "t")
		is(t, w.group().WhileEmptyShare(t.Context(), true, nothing), ErrNotEmpty)
		w.mustShareBeat("a", EpochLeave)
		w.failOver()
		_, err := w.group().Beat(t.Context(), join)
		is(t, err, ErrShareGroup)
		_, err = w.group().Join(t.Context(), JoinRequest{SessionTimeout: time.Minute, ProtocolType: ConsumerProtocol, Protocols: []Protocol{{Name: "range"}}})
		is(t, err, ErrProtocol)
		is(t, w.commit(Caller{Epoch: -1}), ErrShareGroup)
		is(t, w.group().CheckInTransaction(t.Context(), Caller{Epoch: -1}), ErrShareGroup)
	})
	inWorld(t, func(t *testing.T, w *world) {
		_, err := w.group().Beat(t.Context(), join)
		is(t, err, nil)
		pass(2 * DefaultSession)
		_, err = w.shareBeat("a", EpochJoin, "t")
		is(t, err, ErrNotShareGroup)
		is(t, w.group().WhileEmptyShare(t.Context(), true, nothing), ErrNotShareGroup)
	})
}
