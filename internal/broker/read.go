package broker

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// Bounds are the offsets that a queue holds. End is one past the last.
type Bounds = shard.Bounds

// ReadRequest asks for a queue's messages from an offset on. It sees no open or aborted
// transaction, and nothing after an open one.
type ReadRequest struct {
	Queue    Queue
	Offset   int64
	MaxCount int
	MaxBytes int // of stored size: each payload and about 40 bytes, and of a batch once it is unpacked
	// Filter, unless nil, leaves messages out. The work of one read is bounded, so it may
	// find nothing and yet end before the queue does.
	Filter filter.Filter
	// StopAt, unless nil, ends the read before a message that it wants and Filter does not.
	StopAt filter.Filter
	// Via is set where the read is for a consumer.
	Via Via

	isolation shard.Isolation
	only      []Bounds // see shard.Read
	// guard, unless nil, ends a read before a message that it may not read, and fails one that begins there.
	guard *Session
}

func (r *ReadRequest) isFiltered() bool { return r.Filter != nil && !r.Filter.All() }

// appendTagHashes adds nothing if the index cannot tell which messages matter.
func (r *ReadRequest) appendTagHashes(hashes []uint32) []uint32 {
	for _, f := range []filter.Filter{r.Filter, r.StopAt} {
		if f == nil {
			break
		} else if len(f.List()) == 0 {
			return hashes[:0]
		}
		for _, tag := range f.List() {
			hashes = append(hashes, shard.HashTag([]byte(tag)))
		}
	}
	slices.Sort(hashes)
	return hashes
}

// ReadResult says where a read ended.
type ReadResult struct {
	Bounds
	// Next is past all that was visited or filtered out. It is the request's
	// offset if that lies outside Bounds.
	Next int64
	// NeedBytes, if above 0, means that the next message alone is above MaxBytes.
	NeedBytes int
	// Stopped means that the message at Next is one for StopAt.
	Stopped bool
}

const (
	maxPooledReadBytes = 4 << 20
	// A filtered read that has room for more goes on for this many steps, or this long.
	maxSearchSteps = 8
	maxSearchTime  = 5 * time.Millisecond
)

// reading is the state of one Read.
type reading struct {
	shard.Read
	unpacker
	request      ReadRequest
	visit        func(*message.Stored)
	take         func(*message.Stored) bool // offer, bound once
	count, bytes int
	needBytes    int
	candidate    candidate

	firstStoredAtMs int64
	// ended is set once a message was left for the next read, and stopped if StopAt wants it.
	ended, stopped bool
}

var readings = sync.Pool{New: func() any {
	r := new(reading)
	r.take = r.offer
	return r
}}

// Read calls visit for each message that it finds, also those in a batch. visit borrows
// its argument and must not block.
func (s *Session) Read(ctx context.Context, request ReadRequest, visit func(*message.Stored)) (ReadResult, error) {
	if err := s.MayOnTopic(auth.Read, request.Queue.Topic); err != nil {
		return ReadResult{}, err
	} else if err := request.Queue.checkReadable(); err != nil {
		return ReadResult{}, err
	}
	request.guard = s.guardOf(request.Queue.Topic)
	return s.b.readMessages(ctx, request, visit)
}

func (b *Broker) readMessages(ctx context.Context, request ReadRequest, visit func(*message.Stored)) (ReadResult, error) {
	r := readings.Get().(*reading)
	r.request, r.visit, r.count, r.bytes, r.needBytes = request, visit, 0, 0, 0
	r.ended, r.stopped = false, false
	result, err := r.run(ctx, b, request)
	if err == nil && request.isFiltered() {
		result = r.search(ctx, b, result)
	}
	if b.countOut(r.count, r.bytes); r.count > 0 {
		b.noteDelivered(request.Via, r.firstStoredAtMs)
	}
	result.NeedBytes, result.Stopped = max(result.NeedBytes, r.needBytes), r.stopped
	r.reader.Close()
	if r.request, r.visit, r.candidate = (ReadRequest{}), nil, (candidate{}); r.HeldBytes() <= maxPooledReadBytes {
		readings.Put(r)
	}
	return result, err
}

// search goes on in growing steps, so that a selective filter does not cost its reader
// a round trip for every few messages.
func (r *reading) search(ctx context.Context, b *Broker, result ReadResult) ReadResult {
	step, started := r.request, time.Now()
	for range maxSearchSteps {
		if r.ended || r.count >= r.request.MaxCount || result.Next <= step.Offset || result.Next >= result.End ||
			time.Since(started) > maxSearchTime {
			break
		}
		step.Offset, step.MaxCount = result.Next, 2*min(step.MaxCount, math.MaxInt32/2)
		further, err := r.run(ctx, b, step)
		if further.Next > result.Next {
			result.Bounds, result.Next = further.Bounds, further.Next
		}
		if err != nil {
			break // what came before it is good, and the next read reports it
		}
	}
	return result
}

// run reads one step of r.request.
func (r *reading) run(ctx context.Context, b *Broker, step ReadRequest) (ReadResult, error) {
	q, offset := step.Queue, step.Offset
	if kept := b.keptBatches.find(q.ID(), offset); kept != nil && kept.isCurrent(q.Topic, b.Leadership(q).Term) {
		status, err := b.queueStatus(ctx, q, shard.QueueStatus{Unconfirmed: true})
		result := ReadResult{Bounds: Bounds{Start: status.Start, End: status.Stable}, Next: offset}
		if step.isolation == shard.Everything {
			result.End = status.End
		}
		if err == nil && status.Start <= offset && offset < status.End {
			r.reader.OpenUnpacked(kept.records, int(offset-kept.Offset))
			result.Next, err = r.walk(&kept.Stored, offset, r.take)
			kept.readTo(result.Next)
		}
		return result, err
	}
	result, err := b.read(ctx, &step, &r.Read)
	for i := 0; i < len(r.Records) && err == nil; i++ {
		record := &r.Records[i]
		next := record.Offset
		if isBatch(record) && !record.Marker {
			next, err = r.unpack(b, record, offset)
		} else if record.Marker || r.offer(record) {
			next++
		}
		if next < record.Offset+int64(record.Count) {
			result.Next = next
			break
		}
	}
	return result, err
}

func (r *reading) unpack(b *Broker, batch *message.Stored, from int64) (next int64, err error) {
	defer r.reader.Close()
	if err := r.open(batch, from); err != nil {
		return max(from, batch.Offset), err
	}
	next, err = r.walk(batch, from, r.take)
	// Only what is known to be committed is kept, as any reader may be given it.
	if err == nil && r.request.isolation == shard.OnlyCommitted && next < batch.Offset+int64(batch.Count) && r.reader.InflatedBytes() >= minKeptBatchBytes {
		b.keptBatches.keep(batch, &r.reader, r.request.Queue.Topic, b.Leadership(r.request.Queue).Term)
	}
	return next, err
}

// offer returns false if a message has to be left for the next read.
func (r *reading) offer(m *message.Stored) bool {
	if r.count >= r.request.MaxCount {
		return false
	}
	if only := r.request.only; len(only) > 0 && shard.NextWithin(only, m.Offset) != m.Offset {
		return m.Offset < only[len(only)-1].End
	}
	if r.candidate.Stored = m; r.request.isFiltered() && !r.request.Filter.Wants(&r.candidate) {
		r.stopped = r.request.StopAt != nil && r.request.StopAt.Wants(&r.candidate)
		r.ended = r.stopped
		return !r.stopped
	}
	size := m.Size()
	if r.bytes+size > r.request.MaxBytes {
		if r.ended = true; r.count == 0 {
			r.needBytes = size
		}
		return false
	}
	if r.visit(m); r.count == 0 {
		r.firstStoredAtMs = m.StoredAtMs
	}
	r.count, r.bytes = r.count+1, r.bytes+size
	return true
}

func (b *Broker) read(ctx context.Context, request *ReadRequest, read *shard.Read) (ReadResult, error) {
	read.Queue, read.Offset, read.MaxCount, read.MaxBytes = request.Queue.ID(), request.Offset, request.MaxCount, request.MaxBytes
	read.Isolation, read.Only = request.isolation, request.only
	read.TagHashes, read.Records = request.appendTagHashes(read.TagHashes[:0]), read.Records[:0]
	if err := b.shardOf(request.Queue).Query(ctx, read); err != nil {
		return ReadResult{}, err
	}
	for i := 0; request.guard != nil && i < len(read.Records); i++ {
		if err := request.guard.mayReadCopy(&read.Records[i]); err != nil && i == 0 {
			read.Records = read.Records[:0]
			return ReadResult{}, err
		} else if err != nil {
			read.Records, read.Next, read.NeedBytes = read.Records[:i], read.Records[i].Offset, 0
		}
	}
	return ReadResult{Bounds: read.Bounds, Next: read.Next, NeedBytes: read.NeedBytes}, nil
}

func (b *Broker) countOut(messages, bytes int) {
	b.messagesOut.Add(uint64(messages))
	b.bytesOut.Add(uint64(bytes))
}

// Records is memory for ReadRecords, and can be used again.
type Records struct {
	read shard.Read
	// Room is where payloads go while they fit. Each read takes what it uses off its front.
	Room []byte
	// Committed stops a read at the first open transaction, and has it list those that were aborted.
	Committed bool
}

// Aborted is a transaction whose records a reader must drop.
type Aborted = shard.Aborted

// Reach is where, at the last read, the first open transaction began and the queue ended.
func (r *Records) Reach() (stable, written int64) { return r.read.Stable, r.read.Written }

// Aborted covers the records of the last read, and lasts until the next.
func (r *Records) Aborted() []Aborted { return r.read.Aborted }

// ReadRecords returns records and markers whole, as they were stored, from the one that holds the
// offset. The list lasts until the next call; the payloads are the caller's.
func (s *Session) ReadRecords(ctx context.Context, q Queue, offset int64, maxBytes int, into *Records) ([]message.Stored, ReadResult, error) {
	if err := s.MayOnTopic(auth.Read, q.Topic); err != nil {
		return nil, ReadResult{}, err
	} else if err := q.checkReadable(); err != nil {
		return nil, ReadResult{}, err
	}
	into.read.UseMemory(into.Room)
	request := ReadRequest{Queue: q, Offset: offset, MaxCount: math.MaxInt32, MaxBytes: maxBytes, isolation: shard.Everything, guard: s.guardOf(q.Topic)}
	if into.Committed {
		request.isolation = shard.UpToStable
	}
	result, err := s.b.read(ctx, &request, &into.read)
	into.Room = into.Room[min(into.read.UseMemory(nil), len(into.Room)):]
	if err != nil || len(into.read.Records) == 0 {
		return nil, result, err
	}
	bytes := 0
	for i := range into.read.Records {
		bytes += len(into.read.Records[i].Payload)
	}
	s.b.countOut(int(result.Next-offset), bytes)
	s.b.noteDelivered(ViaKafka, into.read.Records[0].StoredAtMs)
	return into.read.Records, result, nil
}

// Watch calls wake once, when a Read would end past offset, or the queue is deleted, or its leader
// changes, or the caller may not read it. That may be within Watch.
// wake must not block, and may still be called just after cancel.
func (s *Session) Watch(q Queue, offset int64, wake func()) (cancel func()) {
	if q.check() != nil {
		wake() // the read that follows says what is wrong
		return func() {}
	}
	return s.watching(q, wake, func(wake func()) func() { return s.b.shardOf(q).Watch(q.ID(), offset, wake) })
}

// WatchEverything is Watch for a reader of open transactions, on the queue's leader.
func (s *Session) WatchEverything(q Queue, offset int64, wake func()) (cancel func()) {
	if q.check() == nil {
		if local := s.b.shardOf(q).Local(); local != nil {
			return s.watching(q, wake, func(wake func()) func() { return local.WatchEverything(q.ID(), offset, wake) })
		}
	}
	wake()
	return func() {}
}
