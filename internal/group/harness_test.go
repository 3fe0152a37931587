package group

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// world is a store and a catalog in memory, with one group in it.
type world struct {
	t           *testing.T
	coordinator *Coordinator

	mu          sync.Mutex
	term        int
	records     Records
	written     int // bytes
	failWrite   func() (applied, failed bool)
	topics      map[string]Topic
	revision    uint64
	paused      bool
	pace        Pace
	matchTime   time.Duration
	denied      [2]string // a user, and a topic
	failReading error
	reading     []string
	log         bytes.Buffer
}

// inWorld runs a test on virtual time, with a topic "t" of six partitions.
func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, records: Records{}, topics: map[string]Topic{"t": {1, 6}}}
		w.coordinator = New(slog.New(slog.NewTextHandler(w, nil)))
		defer func() {
			w.coordinator.Close()
			if left := w.coordinator.Stats(); left.Groups != 0 || left.Members != 0 || left.Bytes != 0 {
				t.Errorf("a closed coordinator still counts %+v", left)
			}
		}()
		test(t, w)
	})
}

func (w *world) locked(work func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	work()
}

func (w *world) Write(line []byte) (int, error) {
	w.locked(func() { w.log.Write(line) })
	return len(line), nil
}

func (w *world) logged() (log string) {
	w.locked(func() { log = w.log.String() })
	return log
}

func (w *world) failOver() { w.locked(func() { w.term++ }) }

func (w *world) setTopic(name string, topic Topic) {
	w.locked(func() {
		if w.topics[name] = topic; topic.Partitions == 0 {
			delete(w.topics, name)
		}
		w.revision++
	})
}

func (w *world) group() *Group {
	g, err := w.coordinator.Open(1, "billing", func() Home {
		h := &home{world: w}
		w.locked(func() { h.term = w.term })
		return h
	})
	if err != nil {
		w.t.Errorf("open the group: %v", err)
	}
	return g
}

type home struct {
	*world
	term   int
	broken bool
}

func (h *home) Current() (current bool) {
	h.locked(func() { current = h.term == h.world.term })
	return current
}

func (h *home) Claim(context.Context) (records Records, err error) {
	h.locked(func() { records = maps.Clone(h.records) })
	return records, nil
}

func (h *home) Write(change Records, done func(error)) {
	h.locked(func() {
		applied := h.term == h.world.term && !h.broken
		if h.broken = !applied; applied && h.failWrite != nil {
			applied, h.broken = h.failWrite()
		}
		for key, record := range change {
			if h.written += len(record); applied && len(record) == 0 {
				delete(h.records, key)
			} else if applied {
				h.records[key] = record
			}
		}
	})
	if h.broken {
		done(errors.New("the write failed"))
	} else {
		done(nil)
	}
}

func (h *home) Reading(_ context.Context, topics []string) (err error) {
	h.locked(func() {
		if err = h.failReading; err == nil {
			h.reading = topics
		}
	})
	return err
}

func (h *home) Paused() (paused bool) {
	h.locked(func() { paused = h.paused })
	return paused
}

func (h *home) Revision() (revision uint64) {
	h.locked(func() { revision = h.revision })
	return revision
}

func (h *home) Topic(name string) (topic Topic, exists bool) {
	h.locked(func() { topic, exists = h.topics[name] })
	return topic, exists
}

func (h *home) MayRead(user, topic string) (may bool) {
	h.locked(func() { may = h.denied != [2]string{user, topic} })
	return may
}

func (h *home) Pace(bool) (pace Pace) {
	h.locked(func() { pace = h.pace })
	return pace
}

func (h *home) TopicNames(string) (names []string) {
	time.Sleep(h.matchTime)
	h.locked(func() { names = slices.Collect(maps.Keys(h.topics)) })
	return names
}

func (w *world) describe() Description {
	w.t.Helper()
	d, err := w.group().Describe(w.t.Context())
	is(w.t, err, nil)
	return d
}

func (w *world) commit(who Caller) error {
	submitted := false
	err := w.group().Commit(w.t.Context(), who, func() func() {
		submitted = true
		return func() {}
	})
	if submitted != (err == nil) {
		w.t.Errorf("a commit was submitted: %v, and its error is %v", submitted, err)
	}
	return err
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func of(topic string, numbers ...int32) (s Partitions) {
	for _, number := range numbers {
		s = append(s, Partition{topic, number})
	}
	return s
}

// pass lets time go by, and everything that it sets off finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
