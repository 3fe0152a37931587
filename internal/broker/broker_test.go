package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/disk/disktest"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

func TestLateCallsDoNotReachANamesake(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		ctx, old, oldGroup := t.Context(), h.queue("orders"), h.subscribe("billing", "orders")
		locator := Locator(old.ID(), h.send(old, "old")[0])
		must(t, errors.Join(h.DeleteTopic(ctx, "orders"), h.DeleteGroup(ctx, "billing")))
		time.Sleep(testRetention)
		h.powerCut()
		fresh, group := h.queue("orders"), h.subscribe("billing", "orders")
		h.send(fresh, "new")

		if offsets := h.send(old, "late"); offsets[0] != -1 {
			t.Errorf("a late send got offset %d", offsets[0])
		}
		if err := h.Commit(ctx, group, old, 1, EitherWay); !errors.Is(err, ErrNoTopic) {
			t.Errorf("a commit to the old topic: %v", err)
		}
		if err := h.Commit(ctx, oldGroup, fresh, 1, EitherWay); !errors.Is(err, ErrNoGroup) {
			t.Errorf("a commit of the old group: %v", err)
		}
		if _, err := h.FindByLocator(ctx, locator); !errors.Is(err, ErrNoMessage) {
			t.Errorf("the old message's id: %v", err)
		}
		if cursor := ok(h.Cursor(ctx, group, fresh)); cursor.Exists || !slices.Equal(h.bodies(fresh), []string{"new"}) {
			t.Errorf("the namesake has %+v and %v", cursor, h.bodies(fresh))
		}
	})
}

func TestRetentionKeepsWhatAnyGroupHasNotRead(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		ctx := t.Context()
		unwatched, halfRead, unbegun := h.queue("unwatched"), h.queue("half-read"), h.queue("unbegun")
		fast, slow := h.subscribe("fast", "half-read"), h.subscribe("slow", "half-read", "unbegun")
		for i := range 40 {
			for _, q := range []Queue{unwatched, halfRead, unbegun} {
				h.send(q, body(i))
			}
		}
		must(t, errors.Join(h.Commit(ctx, fast, halfRead, 40, EitherWay), h.Commit(ctx, slow, halfRead, 20, EitherWay)))
		expect := func(when string, want ...int) {
			t.Helper()
			h.powerCut()
			if got := []int{len(h.bodies(unwatched)), len(h.bodies(halfRead)), len(h.bodies(unbegun))}; !slices.Equal(got, want) {
				t.Fatalf("%s: %v messages are left, want %v", when, got, want)
			}
		}
		time.Sleep(testRetention - time.Second)
		expect("within the retention", 40, 40, 40)
		time.Sleep(testRetention)
		expect("after it", 0, 20, 40)
		must(t, h.DeleteGroup(ctx, "slow"))
		time.Sleep(testRetention)
		expect("without the slow group", 0, 0, 0)
		if files := ok(h.fs.List("/var/data/shard-0/log")); len(files) != 1 {
			t.Fatalf("left on disk: %v", files)
		}
		if offsets := h.send(unwatched, "more"); offsets[0] != 40 {
			t.Fatalf("an emptied queue goes on at %d", offsets[0])
		}
	})
}

func TestNewGroupsStartWhereTheyAsk(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		ctx, old, young := t.Context(), h.queue("old"), h.queue("young")
		h.send(old, "0", "1")
		time.Sleep(2 * time.Minute)
		h.send(young, "0", "1")
		time.Sleep(time.Second)
		ok(h.PutGroup(ctx, GroupSpec{Name: "strict", StrictLast: true}))
		plain, strict := h.subscribe("plain", "old", "young", "later"), h.subscribe("strict", "old", "young", "later")
		first := h.subscribe("first", "old")

		// These are sent after the groups subscribed, and before they ask.
		later := h.queue("later")
		for _, q := range []Queue{old, young, later} {
			h.send(q, "2")
		}
		h.powerCut()
		for _, c := range []struct {
			group *catalog.Group
			queue Queue
			from  From
			want  int64
		}{
			{first, old, FromFirst, 0},
			{first, old, FromLast, 0}, // it has begun already
			{plain, old, FromLast, 2},
			{plain, young, FromLast, 0},
			{strict, old, FromLast, 2},
			{strict, young, FromLast, 2},
			{strict, later, FromLast, 0},
		} {
			if got := ok(h.Begin(ctx, c.group, c.queue, c.from)); got != c.want {
				t.Errorf("%s begins %s at %d, want %d", c.group.Name, c.queue.Topic.Name, got, c.want)
			}
		}
	})
}

func TestCommitsKeepTheirOrderAndRepeatsCostNoWrite(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		ctx, q, group := t.Context(), h.queue("orders"), h.subscribe("billing", "orders")
		h.send(q, "0", "1", "2", "3", "4")
		expect := func(want int64) {
			t.Helper()
			seen := ok(h.Cursor(ctx, group, q)).Offset
			time.Sleep(commitDelay + time.Millisecond)
			h.powerCut()
			if progress := ok(h.Progress(ctx, group)); seen != want || progress[0].Cursor.Offset != want || progress[0].Lag != 5-want {
				t.Fatalf("saw %d, then %+v; want %d", seen, progress, want)
			}
		}
		must(t, errors.Join(h.CommitSoon(group, q, 1, EitherWay), h.CommitSoon(group, q, 2, EitherWay)))
		expect(2)
		must(t, errors.Join(h.CommitSoon(group, q, 3, EitherWay), h.CommitSoon(group, q, 2, EitherWay)))
		expect(2)
		must(t, errors.Join(h.CommitSoon(group, q, 4, EitherWay), h.Commit(ctx, group, q, 3, EitherWay)))
		expect(3)
		must(t, h.CommitSoon(group, q, 1, OnlyForward))
		expect(3)
		must(t, errors.Join(h.CommitSoon(group, q, 1, EitherWay), h.CommitSoon(group, q, 2, OnlyForward), h.CommitSoon(group, q, 1, OnlyForward)))
		expect(2)
		ok(h.Seek(ctx, group, []Position{{q, 0}}))
		must(t, errors.Join(h.CommitSoon(group, q, 5, EitherWay), h.Resume(ctx, group, q, 0)))
		expect(0)

		time.Sleep(time.Second)
		h.fs.OnStep(func(step disktest.Step) error {
			if !strings.Contains(step.Path, "/history/") { // the journal writes the earlier commits in its own time
				t.Errorf("wrote %+v", step)
			}
			return nil
		})
		must(t, h.CommitSoon(group, q, 0, EitherWay))
		time.Sleep(time.Second)
		synctest.Wait()
		h.fs.OnStep(nil)

		must(t, h.CommitSoon(group, q, 5, EitherWay))
		h.stop()
		*h = *start(t, h.fs, false)
		expect(5)
	})
}

// collision finds two texts that the index cannot tell apart.
func collision() (string, string) {
	seen := map[uint32]string{}
	for i := 0; ; i++ {
		text := fmt.Sprint("k", i)
		if other, found := seen[shard.HashKey([]byte(text))]; found {
			return other, text
		}
		seen[shard.HashKey([]byte(text))] = text
	}
}

func TestLookupsCompareTextNotHashes(t *testing.T) {
	wanted, twin := collision()
	inBroker(t, func(t *testing.T, h *harness) {
		ctx, q := t.Context(), h.queue("orders")
		var batch Batch
		for _, text := range []string{wanted, wanted, twin, twin, twin} {
			must(t, h.Add(&batch, q, ok(Encode(&message.Message{Tag: []byte(text), Key: []byte(text), Body: []byte(text)}))))
		}
		ok(h.SendAndWait(ctx, &batch))

		var offsets []int64
		result := ok(h.Read(ctx, ReadRequest{Queue: q, MaxCount: 9, MaxBytes: 9999, Filter: filter.ParseTags(wanted)},
			func(r *message.Stored) { offsets = append(offsets, r.Offset) }))
		if !slices.Equal(offsets, []int64{0, 1}) || result.Next != 5 {
			t.Errorf("by tag: %v, then %d", offsets, result.Next)
		}
		found := ok(h.FindByKey(ctx, KeyRequest{Topic: q.Topic, Key: wanted, MaxCount: 1, MaxBytes: 9999}))
		if len(found) != 1 || found[0].Offset != 1 {
			t.Errorf("by key: %+v", found)
		}
		if got := ok(h.FindByLocator(ctx, Locator(q.ID(), 3))); got.Offset != 3 || got.In.Topic.Name != "orders" {
			t.Errorf("by locator: %+v", got)
		}
		for _, locator := range []int64{-1, 0, Locator(q.ID(), 5)} {
			if _, err := h.FindByLocator(ctx, locator); !errors.Is(err, ErrNoMessage) {
				t.Errorf("locator %d: %v", locator, err)
			}
		}
	})
}

func TestBadRequestsAreRefusedByClass(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		ctx, q, group := t.Context(), h.queue("orders"), h.subscribe("billing")
		closed := Queue{Topic: ok(h.CreateTopic(ctx, TopicSpec{Name: "closed", ReadQueues: 1, WriteQueues: 1}))}
		errorOf := func(_ any, err error) error { return err }
		for i, c := range []struct{ got, want error }{
			{errorOf(h.CreateTopic(ctx, NewTopicSpec("orders", 1))), ErrExists},
			{errorOf(h.CreateTopic(ctx, NewTopicSpec("", 1))), ErrInvalid},
			{errorOf(h.CreateTopic(ctx, NewTopicSpec("a b", 1))), ErrInvalid},
			{errorOf(h.CreateTopic(ctx, NewTopicSpec("\xff", 1))), ErrInvalid},
			{errorOf(h.CreateTopic(ctx, NewTopicSpec(strings.Repeat("a", 250), 1))), ErrInvalid},
			{errorOf(h.CreateTopic(ctx, NewTopicSpec("%RETRY%"+strings.Repeat("a", 255), 1))), nil},
			{errorOf(h.CreateTopic(ctx, NewTopicSpec("wide", MaxQueuesPerTopic+1))), ErrInvalid},
			{errorOf(h.PutGroup(ctx, GroupSpec{Name: "g", Attributes: map[string]string{"a": "\xff"}})), ErrInvalid},
			{errorOf(h.Subscribe(ctx, "g", "no good")), ErrInvalid},
			{errorOf(h.Lock(ctx, group, "\xff", []Queue{q})), ErrInvalid},
			{errorOf(h.Read(ctx, ReadRequest{Queue: closed}, nil)), ErrDenied},
			{errorOf(h.Status(ctx, Queue{q.Topic, -1})), ErrNoQueue},
			{h.Add(&Batch{}, closed, &message.Record{}), ErrDenied},
			{h.Add(&Batch{}, Queue{q.Topic, 1}, &message.Record{}), ErrNoQueue},
			{h.Add(&Batch{}, q, &message.Record{LargestBytes: 1<<20 + 1}), ErrTooLarge},
			{h.Commit(ctx, group, q, -1, EitherWay), ErrInvalid},
			{h.DeleteTopic(ctx, "absent"), ErrNoTopic},
			{h.DeleteGroup(ctx, "absent"), ErrNoGroup},
		} {
			if !errors.Is(c.got, c.want) {
				t.Errorf("case %d: %v, want %v", i, c.got, c.want)
			}
		}
	})
}

func TestShrinkingATopicKeepsItsQueues(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		last := Queue{ok(h.CreateOrChangeTopic(t.Context(), "orders", withQueues(4))), 3}
		h.send(last, "kept")
		ok(h.CreateOrChangeTopic(t.Context(), "orders", withQueues(2)))
		time.Sleep(testRetention / 2)
		h.powerCut()
		last.Topic = ok(h.CreateOrChangeTopic(t.Context(), "orders", withQueues(6)))
		if got := h.bodies(last); len(last.Topic.Queues) != 6 || !slices.Equal(got, []string{"kept"}) {
			t.Fatalf("%d queues, and the fourth holds %v", len(last.Topic.Queues), got)
		}
	})
}

func TestAlternatingTopicsEachReachAllTheirQueues(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		picked := map[Queue]int{}
		topics := []*catalog.Topic{ok(h.TopicForSend(t.Context(), "a", 4)), ok(h.TopicForSend(t.Context(), "b", 4))}
		for i := range 8 {
			picked[PickQueue(topics[i%2], "")]++
		}
		if len(picked) != 8 {
			t.Fatalf("reached %d of 8 queues", len(picked))
		}
	})
}

func TestAClockThatJumpsForwardExpiresNothingEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var jump atomic.Int64
		h := start(t, disktest.New(), false, func(o *cluster.Options) {
			o.Clock = func() time.Time { return time.Now().Add(time.Duration(jump.Load())) }
		})
		defer h.stop()
		q := h.queue("orders")
		h.send(q, "kept")
		synctest.Wait() // until upkeep has read the clock once
		jump.Store(int64(365 * 24 * time.Hour))
		if time.Sleep(testRetention - time.Second); len(h.bodies(q)) != 1 {
			t.Fatal("the jump expired a message")
		}
		if time.Sleep(testRetention); len(h.bodies(q)) != 0 {
			t.Fatal("the message outlived its retention")
		}
	})
}
