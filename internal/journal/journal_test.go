package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/message"
)

type harness struct {
	*Journal
	Recorder
	t       *testing.T
	fs      *vfs.MemFS
	startMs int64
	full    bool
}

func inJournal(t *testing.T, test func(*harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := &harness{t: t, fs: vfs.NewMem(), startMs: time.Now().UnixMilli()}
		h.must(h.start())
		defer func() { h.Close() }()
		test(h)
	})
}

func (h *harness) must(err error) {
	if h.t.Helper(); err != nil {
		h.t.Fatal(err)
	}
}

func (h *harness) expect(what string, got any, want string) {
	if h.t.Helper(); fmt.Sprint(got) != want {
		h.t.Fatalf("%s: got %v, want %s", what, got, want)
	}
}

func (h *harness) start() error {
	j, err := Open(Options{FS: h.fs, Dir: "/history", Logger: slog.New(slog.DiscardHandler), MaxBytes: 1 << 20, Now: time.Now, HasRoom: func() bool { return !h.full }})
	if err == nil {
		h.Journal, h.Recorder = j, j.NewRecorder()
	}
	return err
}

func (h *harness) crash() {
	h.mu.Lock()
	h.closed, h.failing = true, true
	h.mu.Unlock()
	h.Close()
}

func (h *harness) add(kind Kind, member string, start, end int64) {
	h.Add(&Subject{Queue: 1, Group: 7, Kind: kind, Member: member}, start, end, time.Now().UnixMilli())
}

func (h *harness) find(offset int64) *Findings {
	return h.Find(h.t.Context(), &Search{Offsets: map[message.QueueID][]int64{1: {offset}}})
}

func (h *harness) periods(all ...Period) (texts []string) {
	for _, p := range all {
		texts = append(texts, fmt.Sprintf("%d-%d", p.FirstMs-h.startMs, p.LastMs-h.startMs))
	}
	return texts
}

func (h *harness) story(offset int64) (texts []string) {
	for _, e := range Merge(h.find(offset).Events) {
		texts = append(texts, e.Member+" "+h.periods(e.Period)[0])
	}
	return texts
}

func TestNeighboursShareARangeAndOutlastARestart(t *testing.T) {
	inJournal(t, func(h *harness) {
		for offset := range int64(100_000) {
			if h.add(Read, "ann", offset, offset+1); offset%1000 == 999 {
				time.Sleep(time.Millisecond)
			}
		}
		h.add(Read, "bob", 50, 60)
		time.Sleep(5 * time.Millisecond)
		h.add(Read, "ann", 55, 56)
		h.Close()
		h.must(h.start())
		h.expect("offset 55", h.story(55), "[ann 0-99 bob 100-100 ann 105-105]")
		h.expect("offset 60", h.story(60), "[ann 0-99]")
		h.expect("offset 100000", h.story(100_000), "[]")
		h.expect("gaps", h.find(0).Gaps, "[]")
		h.expect("it takes under 100 bytes", h.Stats().DiskBytes < 100, "true")
		others := h.Find(t.Context(), &Search{Offsets: map[message.QueueID][]int64{1: {55}}, Groups: []message.GroupID{8}})
		h.expect("another group's events", others.Events, "[]")
	})
}

func TestWitnessesOfOneEventAreMergedAndRepeatsAreNot(t *testing.T) {
	inJournal(t, func(h *harness) {
		what, other := &Subject{Queue: 1, Kind: Returned, Member: "m"}, h.NewRecorder()
		for _, ms := range []int64{10, 20, 20} {
			h.Add(what, 5, 6, h.startMs+ms)
			other.Add(what, 4, 5, h.startMs+ms-3)
			other.Add(what, 5, 6, h.startMs+ms)
		}
		other.Add(what, 5, 6, h.startMs+30)
		h.expect("events", h.story(5), "[m 10-10 m 20-20 m 20-20 m 30-30]")
	})
}

func TestWhatIsLostIsReportedAsAGap(t *testing.T) {
	inJournal(t, func(h *harness) {
		h.add(Read, "written", 0, 1)
		time.Sleep(2500 * time.Millisecond)
		h.add(Read, "crashed", 0, 1)
		h.crash()
		time.Sleep(500 * time.Millisecond)
		h.must(h.start())
		h.expect("gaps after a crash", h.periods(h.find(0).Gaps...), "[1000-3000]")

		time.Sleep(100 * time.Millisecond)
		h.full = true
		h.add(Read, "no room", 0, 1)
		h.expect("gaps on a full disk", h.periods(h.find(0).Gaps...), "[1000-3000 3100-3100]")
		h.full = false
		h.Close()
		h.must(h.start())
		h.expect("gaps after a restart", h.periods(h.find(0).Gaps...), "[1000-3000 3100-3100]")
		h.expect("events", h.story(0), "[written 0-0]")
	})
}

func TestMemoryIsBoundedWhileTheDiskStalls(t *testing.T) {
	inJournal(t, func(h *harness) {
		close(h.stop) // nothing is written from now on
		<-h.stopped
		h.stop = make(chan struct{})
		for i := range 1100 {
			h.add(Read, strings.Repeat("x", 32<<10)+fmt.Sprint(i), 0, 1)
		}
		stats := h.Stats()
		h.expect("within the limit, with losses", stats.WaitingBytes <= maxWaitingBytes && stats.Losses > 0, "true")
		h.expect("gaps", h.periods(h.find(0).Gaps...), "[0-0]")
		h.expect("waiting afterwards", h.Stats().WaitingBytes, "0")
	})
}

func TestTheOldestMakesWayAndTheHorizonSaysSo(t *testing.T) {
	inJournal(t, func(h *harness) {
		const seconds, each = 100, 2000
		for second := range int64(seconds) {
			for i := range int64(each) {
				h.add(Lent, "m", 2*(second*each+i), 2*(second*each+i)+1)
			}
			time.Sleep(time.Second)
			synctest.Wait()
			h.expect("within its half", h.Stats().DiskBytes <= 512<<10, "true")
		}
		horizon := (h.find(0).SinceMs - h.startMs) / 1000
		h.expect("a horizon in the middle", horizon > 10 && horizon < seconds-10, "true")
		h.expect("the first", h.story(0), "[]")
		h.expect("the first within the horizon", len(h.story(2*horizon*each)), "1")
	})
}

func TestAPoisonMessageKeepsItsFirstAndLastEvents(t *testing.T) {
	inJournal(t, func(h *harness) {
		for range 5000 {
			h.add(Lent, "m", 3, 4)
			time.Sleep(time.Millisecond)
		}
		story := h.story(3)
		h.expect("ends", []any{len(story), story[0], story[len(story)-1], h.find(3).Abridged}, "[80 m 0-0 m 4999-4999 [{1 3}]]")
	})
}

func TestKeysAreFoundNewestFirst(t *testing.T) {
	inJournal(t, func(h *harness) {
		for _, queue := range []message.QueueID{1, 2} {
			keys := NewKeys(queue, 10)
			for offset := range int64(1000) {
				keys.Add(uint32(offset%10), offset, h.startMs+offset)
			}
			h.Remember(keys)
			h.Remember(keys) // as after a replay
		}
		search := &KeySearch{Hash: 3, Queues: []message.QueueID{2}, Stored: Period{0, h.startMs + 500}, MaxCount: 2}
		found := h.FindKey(t.Context(), search)
		h.expect("newest", []any{found.Newest[0].Place, found.Newest[1].Place, len(found.Newest)}, "[{2 493} {2 483} 2]")
		search.Hash = 3 << 8 // its bytes are there, across two hashes
		h.expect("another hash", h.FindKey(t.Context(), search).Newest, "[]")
	})
}

func TestDamageCostsHistoryAndANewerFormatIsRefused(t *testing.T) {
	inJournal(t, func(h *harness) {
		h.add(Read, "whole", 0, 1)
		time.Sleep(1500 * time.Millisecond)
		h.add(Read, "damaged", 0, 1)
		h.Close()
		last := h.events.files[0]
		file, err := h.fs.OpenReadWrite(h.events.path(last), vfs.WriteCategoryUnspecified)
		h.must(err)
		_, err = file.WriteAt([]byte{0xff}, last.bytes-1)
		h.must(errors.Join(err, file.Close(), h.start()))
		h.expect("events and gaps", slices.Concat(h.story(0), h.periods(h.find(0).Gaps...)), "[whole 0-0 1000-1500]")
		h.Close()
		h.must(disk.WriteStamped(h.fs, "/history/"+closedFile, formatVersion+1, make([]byte, 8)))
		h.expect("refused", errors.Is(h.start(), disk.ErrNewerFormat), "true")
	})
}

func FuzzSections(f *testing.F) {
	f.Add((&track{subject: subject{Subject: Subject{Kind: Read, Member: "m", Filter: "a"}}, open: run{0, math.MaxInt64, Period{1, 2}}}).encode(nil))
	f.Fuzz(func(t *testing.T, section []byte) {
		block := appendNumbers(make([]byte, blockHeaderBytes), 1, int64(len(section)))
		block = append(block, section...)
		le.PutUint32(block, uint32(len(block)-8))
		le.PutUint32(block[4:], disk.Checksum(0, block[8:]))
		found := &finder{Search: &Search{Offsets: map[message.QueueID][]int64{1: {0, 9}}}, threads: map[thread][]Event{}, abridged: map[message.Place]bool{}}
		eachSection(section, found.section)
		if _, whole := eachSection(block, found.section); !whole || found.count > maxEvents {
			t.Fatalf("whole: %t, events: %d", whole, found.count)
		}
	})
}

func BenchmarkAdd(b *testing.B) {
	j, err := Open(Options{FS: vfs.NewMem(), Dir: "/history", MaxBytes: 1 << 26, Now: time.Now, HasRoom: func() bool { return true }})
	if err != nil {
		b.Fatal(err)
	}
	defer j.Close()
	r, what := j.NewRecorder(), Subject{Group: 1, Kind: Read, Member: "10.0.0.7@4711#1735689600000", Address: "10.0.0.7:51234"}
	b.ReportAllocs()
	for i := int64(0); b.Loop(); i++ {
		what.Queue = message.QueueID(1 + i%64)
		r.Add(&what, i/64*32, i/64*32+32, 1)
	}
}

// BenchmarkKeys is the cost of one key, from its list to its file.
func BenchmarkKeys(b *testing.B) {
	j, err := Open(Options{FS: vfs.Default, Dir: b.TempDir(), MaxBytes: 1 << 26, Now: time.Now, HasRoom: func() bool { return true }})
	if err != nil {
		b.Fatal(err)
	}
	defer j.Close()
	r, keys := j.NewRecorder(), NewKeys(1, maxKeys)
	for i := int64(1); b.Loop(); i++ {
		if !keys.Add(uint32(i), i, 1+i/200) {
			r.Remember(keys)
			keys = NewKeys(1, maxKeys)
		}
		if i%(1<<16) == 0 {
			j.flush()
		}
	}
}
