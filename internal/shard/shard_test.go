package shard

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/disk/disktest"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

type harness struct {
	*Shard
	t  *testing.T
	fs *disktest.FS
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inShard(t *testing.T, test func(*testing.T, *harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := &harness{t: t, fs: disktest.New()}
		must(t, replica.Create(h.fs, "/shard", []uint64{1}, slog.New(slog.DiscardHandler)))
		h.start()
		t.Cleanup(func() { _ = h.Close() })
		test(t, h)
	})
}

func (h *harness) start() {
	var err error
	h.Shard, err = Open(replica.Options{
		FS: h.fs, Dir: "/shard", NodeID: 1, Logger: slog.New(slog.DiscardHandler), SegmentBytes: 48 << 10, SegmentAge: time.Minute,
	})
	must(h.t, err)
	must(h.t, h.replica.Await(h.t.Context(), func(s *replica.Status) bool { return s.Serving }))
}

func (h *harness) powerCut(random *rand.Rand) {
	h.fs = h.fs.PowerCut(random)
	must(h.t, h.Close())
	h.start()
}

func (h *harness) do(command Command) (result []int64) {
	h.t.Helper()
	must(h.t, replica.Wait(h.t.Context(), func(done func(Result, error)) { h.Submit(command, done) }, func(r Result) { result = slices.Clone(r) }))
	return result
}

func (h *harness) send(queue message.QueueID, bodies ...string) []int64 {
	var a Append
	for _, body := range bodies {
		a.Add(queue, &message.Record{Count: 1, Format: message.FormatRocketMQ, Body: []byte(body)})
	}
	return h.do(a.Command())
}

func ask[Q Query](h *harness, q Q) Q {
	h.t.Helper()
	must(h.t, h.Query(h.t.Context(), q))
	return q
}

func (h *harness) setCursor(mode shardpb.SetCursors_Mode, queue uint64, offset int64) int64 {
	return h.do(Control(&shardpb.Command{Kind: &shardpb.Command_SetCursors{SetCursors: &shardpb.SetCursors{
		Mode: mode, Cursors: []*shardpb.SetCursors_Cursor{{Group: 7, Queue: queue, Offset: offset}},
	}}}))[0]
}

func (h *harness) drop(drop *shardpb.Drop) {
	h.do(Control(&shardpb.Command{Kind: &shardpb.Command_Drop{Drop: drop}}))
}

func (h *harness) trim(queue uint64, start int64) {
	h.do(Control(&shardpb.Command{Kind: &shardpb.Command_Trim{Trim: &shardpb.Trim{Starts: map[uint64]int64{queue: start}}}}))
}

type modelMessage struct {
	body, tag, key string
	storedAtMs     int64
}

type modelQueue struct {
	id       message.QueueID
	start    int64
	messages []modelMessage
	cursor   Cursor
}

func TestShardMatchesAModelThroughSealsTrimsAndPowerCuts(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inShard(t, func(t *testing.T, h *harness) {
				random := rand.New(rand.NewPCG(seed, 0))
				queues, lastID := []*modelQueue{{id: 1}, {id: 2}, {id: 3}}, message.QueueID(3)
				for step := range 400 {
					time.Sleep(time.Duration(random.IntN(3)) * time.Second)
					q := queues[random.IntN(len(queues))]
					end := int64(len(q.messages))
					switch choice := random.IntN(40); {
					case choice == 0:
						h.drop(&shardpb.Drop{Queues: []uint64{uint64(q.id)}})
						if late := h.send(q.id, "late"); late[0] != Refused {
							t.Fatalf("a dropped queue took a message at %d", late[0])
						}
						lastID++
						*q = modelQueue{id: lastID}
					case choice < 3:
						h.powerCut(random)
					case choice < 6:
						start := random.Int64N(end + 3)
						h.trim(uint64(q.id), start)
						if q.cursor.Exists {
							start = min(start, q.cursor.Offset)
						}
						q.start = max(q.start, min(start, end))
					case choice < 9:
						offset := random.Int64N(end + 3)
						h.setCursor(shardpb.SetCursors_COMMIT, uint64(q.id), offset)
						q.cursor = Cursor{Offset: min(max(offset, q.start), end), Exists: true}
					default:
						sendRandom(h, random, queues, step)
					}
					checkQueue(h, random, q)
				}
				// Once nothing is left, every file but the open one goes.
				h.drop(&shardpb.Drop{Queues: []uint64{uint64(queues[0].id), uint64(queues[1].id), uint64(queues[2].id)}})
				time.Sleep(2 * time.Minute)
				if names, err := h.fs.List("/shard/log"); err != nil || len(names) != 1 {
					t.Fatalf("left on disk: %v %v", names, err)
				}
			})
		})
	}
}

func sendRandom(h *harness, random *rand.Rand, queues []*modelQueue, step int) {
	var a Append
	var want []int64
	for i := range 1 + random.IntN(12) {
		q := queues[random.IntN(len(queues))]
		m := modelMessage{
			body: fmt.Sprintf("%d.%0*d", step, random.IntN(900), i), storedAtMs: time.Now().UnixMilli(),
			tag: []string{"", "a", "b"}[random.IntN(3)], key: fmt.Sprint("key", random.IntN(30)),
		}
		a.Add(q.id, &message.Record{Count: 1, Tags: [][]byte{[]byte(m.tag)}, Keys: [][]byte{[]byte(m.key), []byte(m.key)}, Body: []byte(m.body)})
		want, q.messages = append(want, int64(len(q.messages))), append(q.messages, m)
	}
	if got := h.do(a.Command()); !slices.Equal(got, want) {
		h.t.Fatalf("offsets %v, want %v", got, want)
	}
}

func checkQueue(h *harness, random *rand.Rand, q *modelQueue) {
	t, end := h.t, int64(len(q.messages))
	if status := ask(h, &QueueStatus{Queue: q.id, Group: 7}); status.Bounds != (Bounds{q.start, end}) || status.Cursor != q.cursor {
		t.Fatalf("status %+v, want %d to %d and %+v", status, q.start, end, q.cursor)
	}
	tag, key := []string{"", "a"}[random.IntN(2)], fmt.Sprint("key", random.IntN(30))
	timeMs := time.Now().UnixMilli() - 1000*random.Int64N(200)
	var wantRead, wantFound []string
	wantOffset := end
	for offset := q.start; offset < end; offset++ {
		m := q.messages[offset]
		if tag == "" || m.tag == tag {
			wantRead = append(wantRead, fmt.Sprint(offset, m.storedAtMs, m.body))
		}
		if m.storedAtMs >= timeMs {
			wantOffset = min(wantOffset, offset)
			if m.key == key {
				wantFound = slices.Insert(wantFound, 0, m.body)
			}
		}
	}

	var read, found []string
	request := &Read{Queue: q.id, Next: q.start, MaxCount: 1 + random.IntN(100)}
	if tag != "" {
		request.TagHashes = []uint32{HashTag([]byte(tag))}
	}
	for request.Next < end {
		request.Offset, request.MaxBytes = request.Next, max(request.NeedBytes, 1<<random.IntN(18))
		for _, r := range ask(h, request).Records {
			read = append(read, fmt.Sprint(r.Offset, r.StoredAtMs, string(r.Payload)))
		}
		if len(request.Records) > request.MaxCount || len(request.buf) > request.MaxBytes {
			t.Fatal("a read passed its limits")
		}
	}
	search := &FindKey{Queues: []message.QueueID{q.id}, Hash: HashKey([]byte(key)), FromMs: timeMs, ToMs: math.MaxInt64, MaxCount: 2, MaxBytes: 1000}
	for more := true; more; more, search.Before = search.Resume != nil, search.Resume {
		for _, r := range ask(h, search).Records {
			found = append(found, string(r.Payload))
		}
	}
	if !slices.Equal(read, wantRead) || !slices.Equal(found, wantFound) {
		t.Fatalf("read %d of %d, found %d of %d", len(read), len(wantRead), len(found), len(wantFound))
	}
	if got := ask(h, &OffsetAt{Queue: q.id, TimeMs: timeMs}).Offset; got != wantOffset {
		t.Fatalf("offset by time %d, want %d", got, wantOffset)
	}
}

func TestSeekOutlastsCommitsUntilAMemberResumes(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		h.send(1, "0", "1", "2", "3")
		for i, step := range []struct {
			mode         shardpb.SetCursors_Mode
			offset, want int64
		}{
			{shardpb.SetCursors_BEGIN, 1, 1},
			{shardpb.SetCursors_BEGIN, 3, 1},
			{shardpb.SetCursors_COMMIT, 99, 4},
			{shardpb.SetCursors_SEEK, 2, 2},
			{shardpb.SetCursors_COMMIT, 4, 2},
			{shardpb.SetCursors_RESUME, 4, 2},
			{shardpb.SetCursors_COMMIT, 4, 2},
			{shardpb.SetCursors_RESUME, 2, 2},
			{shardpb.SetCursors_COMMIT, 3, 3},
			{shardpb.SetCursors_ADVANCE, 2, 3},
			{shardpb.SetCursors_ADVANCE, 4, 4},
		} {
			if got := h.setCursor(step.mode, 1, step.offset); got != step.want {
				t.Fatalf("step %d, %s %d: the cursor is %d, want %d", i, step.mode, step.offset, got, step.want)
			}
			time.Sleep(2 * time.Minute) // so that it passes through a checkpoint
			h.powerCut(rand.New(rand.NewPCG(1, 1)))
		}
		h.drop(&shardpb.Drop{Groups: []uint64{7}})
		if got := h.setCursor(shardpb.SetCursors_COMMIT, 1, 1); got != Refused {
			t.Fatalf("a dropped group committed %d", got)
		}
	})
}

func TestAQueueLockHasOneHolder(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		look := func(owner string) *RenewLocks {
			return ask(h, &RenewLocks{Group: 7, Owner: owner, Queues: []message.QueueID{1}})
		}
		claim := func(seen *RenewLocks) bool {
			return len(seen.Renewed) > 0 || len(seen.Free) > 0 && h.do(Control(&shardpb.Command{Kind: &shardpb.Command_Lock{
				Lock: &shardpb.Lock{Group: 7, Owner: seen.Owner, Claims: seen.Free},
			}}))[0] != Refused
		}
		expect := func(why string, got, want bool) {
			t.Helper()
			if got != want {
				t.Fatalf("%s: held = %v", why, got)
			}
		}
		a, b := look("a"), look("b")
		expect("the first of two claims", claim(a), true)
		expect("the second of two claims", claim(b), false)
		for range 3 {
			time.Sleep(LockLease - time.Second)
			expect("another, within the lease", claim(look("b")), false)
			expect("a renewal", claim(look("a")), true)
		}
		h.powerCut(rand.New(rand.NewPCG(1, 1)))
		time.Sleep(LockLease - time.Second)
		expect("another, soon after a restart", claim(look("b")), false)
		time.Sleep(2 * time.Second)
		b, a = look("b"), look("a")
		expect("another, after the lease", claim(b), true)
		expect("a renewal that came too late", claim(a), false)
		release := func(owner string) Command {
			held := ask(h, &ReleaseLocks{Group: 7, Owner: owner, Queues: []message.QueueID{1}}).Held
			return Control(&shardpb.Command{Kind: &shardpb.Command_Unlock{Unlock: &shardpb.Unlock{Group: 7, Claims: held}}})
		}
		late := release("b")
		expect("taking it again before the unlock lands", claim(look("b")), true)
		h.do(late)
		h.do(release("a"))
		expect("after a late unlock, and a stranger's", claim(look("c")), false)
		h.do(release("b"))
		expect("after an unlock", claim(look("c")), true)

		time.Sleep(LockLease + time.Second)
		a = look("a")
		h.powerCut(rand.New(rand.NewPCG(1, 1)))
		expect("a renewal with a new leader", claim(look("c")), true)
		expect("a claim that the old leader allowed", claim(a), false)
	})
}

func TestWatchersWakeOnceForTheirQueue(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		var woken []string
		watch := func(name string, queue message.QueueID, offset int64) func() {
			return h.Watch(queue, offset, func() { woken = append(woken, name) })
		}
		watch("tail", 1, 0)
		watch("dropped", 2, 0)
		watch("cancelled", 1, 0)()
		h.send(1, "a", "b")
		watch("behind", 1, 1)
		watch("waiting", 1, 2)
		h.drop(&shardpb.Drop{Queues: []uint64{2}})
		if !slices.Equal(woken, []string{"tail", "behind", "dropped"}) {
			t.Fatal(woken)
		}
	})
}

func TestARottenRecordIsReportedAndNeverServed(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		h.send(1, "before", "the victim", "after")
		time.Sleep(2 * time.Minute)
		path := "/shard/log/" + h.replica.Files()[0].String()
		h.fs.Rot(path, int64(strings.Index(string(h.fs.Bytes(path)), "victim")))

		read := ask(h, &Read{Queue: 1, MaxCount: 10, MaxBytes: 1000})
		if len(read.Records) != 1 || read.Next != 1 {
			t.Fatalf("%d records, then offset %d", len(read.Records), read.Next)
		}
		read.Offset = 1
		if err := h.Query(t.Context(), read); !errors.Is(err, disk.ErrDamaged) || !strings.Contains(err.Error(), path+", bytes") {
			t.Fatal(err)
		}
		if read.Offset = 2; string(ask(h, read).Records[0].Payload) != "after" {
			t.Fatal("the next record is unreadable")
		}
	})
}

func TestIDSetMatchesAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var set idSet
	model := map[uint64]bool{}
	for range 2000 {
		id := random.Uint64N(100)
		set.add(id)
		model[id] = true
		for id := range uint64(101) {
			if set.has(id) != model[id] {
				t.Fatalf("id %d in %v", id, set)
			}
		}
	}
	if len(set) != 2 {
		t.Fatalf("neighbours were not merged: %v", set)
	}
}

// A command that is not understood is an error, never a panic.
func FuzzApply(f *testing.F) {
	var a Append
	a.Add(1, &message.Record{Count: 1, Keys: [][]byte{{1}}, Body: []byte("body")})
	f.Add([]byte(a.Command()))
	f.Add([]byte(Control(&shardpb.Command{Kind: &shardpb.Command_Drop{Drop: &shardpb.Drop{Queues: []uint64{1}}}})))
	f.Add([]byte(Transaction(&shardpb.TxnCommand{Kind: &shardpb.TxnCommand_Mark{Mark: &shardpb.TxnMark{Serial: 1}}}, testMarker)))
	a.AddIf(1, &message.Record{Count: 1, Hold: message.Hold{Kind: message.Half}}, &Conditions{WindowMs: 1})
	a.AddIf(1, &message.Record{Count: 1}, &Conditions{Source: message.Place{Queue: 1}})
	f.Add([]byte(a.Command()))
	f.Add([]byte(Control(&shardpb.Command{Kind: &shardpb.Command_Settle{Settle: &shardpb.Settle{Items: []*shardpb.Settle_Item{{Queue: 1}}}}})))
	f.Add([]byte(Control(&shardpb.Command{Kind: &shardpb.Command_ClaimIds{ClaimIds: &shardpb.ClaimIDs{Hashes: make([]byte, 16), Numbers: []uint32{1}}}})))
	f.Add([]byte(Control(&shardpb.Command{Kind: &shardpb.Command_Discard{Discard: &shardpb.Discard{Queue: 1, Ranges: []int64{0, 1, 5}}}})))
	s, saved, log := emptyState(f)
	f.Fuzz(func(t *testing.T, command []byte) {
		if err := s.Restore(saved, log); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Apply(replica.Stamp{}, command); err == nil && (command[0] < commandAppend || command[0] > commandStamped) {
			t.Fatal("an unknown command was applied")
		}
	})
}

func BenchmarkApplyAppend(b *testing.B) {
	var a Append
	record := &message.Record{Count: 1, Tags: [][]byte{[]byte("tag")}, Keys: [][]byte{[]byte("key"), []byte("id")}, Body: make([]byte, 1024)}
	for i := range 64 {
		a.Add(message.QueueID(1+i%16), record)
	}
	s, _, _ := emptyState(b)
	b.SetBytes(int64(len(a.Command())))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if i%1000 == 0 {
			s.indexes, s.layers = nil, nil
			s.openIndex(1)
		}
		_, err := s.Apply(replica.Stamp{}, a.Command())
		must(b, err)
	}
}

func TestOrderedCommandsApplyOnceAndInTurn(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		for i, step := range []struct {
			why                     string
			origin, sequence, floor uint64
			want                    int64
		}{
			{"the first", 1, 1, 1, 0},
			{"one that overtook another", 1, 3, 1, OutOfTurn},
			{"the one that was overtaken", 1, 2, 1, 1},
			{"a repeat", 1, 1, 1, 0},
			{"another origin", 2, 1, 1, 2},
			{"after one that was given up", 1, 4, 4, 3},
			{"the one that was given up", 1, 3, 1, OutOfTurn},
			{"a repeat after that", 1, 4, 4, 3},
		} {
			var a Append
			a.Add(1, &message.Record{Count: 1, Body: []byte(step.why)})
			command := Ordered(step.origin, step.sequence, a.Command())
			command.SetFloor(step.floor)
			if got := h.do(command); !slices.Equal(got, []int64{step.want}) {
				t.Fatalf("%s: %v, want %d", step.why, got, step.want)
			}
			time.Sleep(time.Duration(i%2) * 2 * time.Minute) // every second one passes through a checkpoint
			h.powerCut(rand.New(rand.NewPCG(1, 1)))
		}
		if read := ask(h, &Read{Queue: 1, Offset: 3, MaxCount: 9, MaxBytes: 999}); read.End != 4 || string(read.Records[0].Payload) != "after one that was given up" {
			t.Fatalf("%+v", read)
		}
	})
}

// emptyState is a state machine without a replica around it.
func emptyState(tb testing.TB) (*state, *pebble.DB, *commitlog.Log) {
	fs := vfs.NewMem()
	saved, err := pebble.Open("/state", &pebble.Options{FS: fs, DisableWAL: true})
	must(tb, err)
	must(tb, commitlog.Reset(fs, "/log", "", commitlog.Checkpoint{}))
	log, err := commitlog.Open(fs, "/log", commitlog.Checkpoint{}, nil)
	must(tb, err)
	tb.Cleanup(func() { must(tb, errors.Join(log.Close(), saved.Close())) })
	s := newState()
	must(tb, s.Restore(saved, log))
	return s, saved, log
}
