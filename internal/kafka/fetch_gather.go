package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/socket"
)

const (
	// Records are read into rooms of this size, and written to the socket from there.
	roomBytes    = 1 << 20
	minRoomBytes = 64 << 10
	// A smaller batch is copied, which costs less than a piece of its own in the write.
	minBorrowedBytes = 2 << 10

	// Partitions lie interleaved in the log. Those with a backlog each get a share of a reply, so
	// that they move through the log together and it is read only once.
	sharedBytes   = 4 << 20
	minShareBytes = 128 << 10
)

// fetchReply is what one look at a Fetch's partitions found.
type fetchReply struct {
	conn    *conn
	parts   []fetchPart // in the request's order
	pieces  []piece
	aborted []broker.Aborted // of each part in turn
	copied  []byte
	bytes   int
	share   int
	urgent  bool // waiting could not make it better

	messages int
	limited  bool          // there are rate limits
	heldFor  time.Duration // until a part that one holds back may be read; 0 if there is none

	rooms   []*[]byte
	held    int // of the budget
	records broker.Records
	message message.Message
	out     output
	sent    [][]byte
}

type fetchPart struct {
	queue                  broker.Queue
	broker.Bounds          // as far as this fetch may read
	stable, written        int64
	sent                   broker.Bounds // the offsets in the reply
	epoch                  int32
	err                    error
	bytes, pieces, aborted int
	messages               int
	behind                 bool // more was there
	held                   bool // by a rate limit
}

// piece is some of a partition's batches: borrowed from a room, or the next bytes of copied.
type piece struct {
	borrowed []byte
	copied   int
}

var fetchReplies = sync.Pool{New: func() any { return new(fetchReply) }}

func (c *conn) gather(request *kmsg.FetchRequest) (*fetchReply, error) {
	r := fetchReplies.Get().(*fetchReply)
	r.conn, r.records.Committed = c, request.IsolationLevel == readCommitted
	firstRoom := minRoomBytes // thousands of consumers at the tail would otherwise each hold a large one
	if c.fetchedMuch {
		firstRoom = roomBytes
	}
	if err := r.takeRoom(firstRoom); err != nil {
		r.release()
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.request)
	defer cancel()
	limit := min(int(request.MaxBytes), maxFetchBytes)
	share := max(sharedBytes/max(c.backlogs, 1), minShareBytes)
	r.share, r.limited, r.heldFor, r.messages = share, c.server.broker.HasLimits(), 0, 0
	c.backlogs = 0
	for i := range request.Topics {
		asked := &request.Topics[i]
		topic, topicErr := c.fetchedTopic(asked)
		turn := r.turnOf(topic)
		for j := range asked.Partitions {
			p, part := &asked.Partitions[j], fetchPart{}
			if part.queue, part.epoch, part.err = c.ledQueue(topic, topicErr, p.Partition, p.CurrentLeaderEpoch); part.err == nil {
				if r.limited {
					r.share, part.held = turn.next(r, share)
				}
				part.sent.Start = p.FetchOffset
				part.err = r.read(ctx, &part, p.FetchOffset, min(int(p.PartitionMaxBytes), limit-r.bytes))
			}
			if part.behind {
				c.backlogs++
			}
			r.parts, r.urgent = append(r.parts, part), r.urgent || part.err != nil
		}
	}
	r.urgent = r.urgent || len(r.parts) == 0
	return r, nil
}

func (c *conn) fetchedTopic(asked *kmsg.FetchRequestTopic) (*catalog.Topic, error) {
	if c.header.version >= fetchWithTopicIDs {
		return c.topicWithID(asked.TopicID)
	}
	return c.topicNamed(asked.Topic)
}

// takeRoom waits for memory only while the reply is empty, and then holds none meanwhile.
func (r *fetchReply) takeRoom(size int) error {
	pool := r.conn.server.budgets.replies
	if r.bytes == 0 {
		r.releaseRooms()
		if err := r.conn.reserve(pool, socket.BufferBytes(size)); err != nil {
			return err
		}
	} else if !pool.TryTake(socket.BufferBytes(size)) {
		return errStalled
	}
	room := socket.TakeBuffer(size)
	r.rooms, r.held, r.records.Room = append(r.rooms, room), r.held+len(*room), *room
	return nil
}

// charge counts memory that the reply has grown by.
func (r *fetchReply) charge(bytes int) {
	r.conn.server.budgets.replies.Charge(bytes)
	r.held += bytes
}

// read adds up to limit bytes of one partition. The first batch of a reply goes whatever
// its size, or a consumer would be stuck behind it.
func (r *fetchReply) read(ctx context.Context, part *fetchPart, offset int64, limit int) error {
	for need := 0; ; {
		if part.held || r.bytes > 0 && r.conn.server.budgets.replies.Exhausted() {
			limit, need = 0, 0
		}
		if len(r.records.Room) < max(need, minRoomBytes) && part.bytes < limit || need > len(r.records.Room) {
			if r.takeRoom(max(need, roomBytes)) != nil {
				limit, need = 0, 0 // the rest is for the next fetch
			}
		}
		room, wanted := r.records.Room, max(min(limit, r.share)-part.bytes, need)
		records, result, err := r.conn.session.ReadRecords(ctx, part.queue, offset, min(wanted, len(room)), &r.records)
		switch {
		case part.bytes > 0 && (err != nil || offset < result.Start):
			return nil // the next fetch starts at the trouble, and reports it
		case err != nil:
			return err
		case offset < result.Start || offset > result.End:
			return kerr.OffsetOutOfRange
		}
		part.Bounds = result.Bounds
		if part.stable, part.written = r.records.Reach(); part.held {
			return nil
		}
		r.addAborted(part, offset)
		copied := len(r.copied)
		if cap(r.copied)-copied < min(copied, r.share) { // append would grow it by quarters, and copy it each time
			r.copied = slices.Grow(r.copied, copied)
		}
		took, borrowed := r.add(part, records, limit)
		r.charge(len(r.copied) - copied)
		if !borrowed {
			r.records.Room = room
		}
		if offset = result.Next; took && offset == part.End {
			return nil
		}
		// Only a first batch above the share, or the end of a room, is a reason to read again.
		need = result.NeedBytes
		if !took || len(room) == 0 || len(records) > 0 && wanted <= len(room) || r.bytes > 0 && part.bytes+max(need, 1) > limit || part.bytes > 0 && part.bytes+max(need, 1) > r.share {
			r.urgent, part.behind = true, true
			return nil
		}
	}
}

// addAborted takes the transactions that the read from an offset found.
func (r *fetchReply) addAborted(part *fetchPart, from int64) {
	listed := r.aborted[len(r.aborted)-part.aborted:]
	for _, aborted := range r.records.Aborted() {
		// One that began earlier is new if it began in a gap.
		if aborted.First >= from || !slices.Contains(listed, aborted) {
			r.aborted, part.aborted = append(r.aborted, aborted), part.aborted+1
		}
	}
}

// add reports whether it took all the records, and whether it needs their memory.
func (r *fetchReply) add(part *fetchPart, records []message.Stored, limit int) (all, borrowed bool) {
	for len(records) > 0 {
		before, count := len(r.copied), 1
		switch record := &records[0]; {
		case record.Format != message.FormatKafka:
			if count = r.convert(records, part.epoch, limit-part.bytes); count == 0 {
				return false, borrowed
			}
		case len(record.Payload) < minBorrowedBytes:
			r.copied = append(r.copied, record.Payload...)
			format.Stamp(r.copied[before:], record.Offset, part.epoch)
		default:
			format.Stamp(record.Payload, record.Offset, part.epoch)
			r.addPiece(part, piece{borrowed: record.Payload})
			borrowed = true
		}
		messages := max(count, records[0].Count)
		part.sent.End = records[0].Offset + int64(messages)
		part.messages, r.messages = part.messages+messages, r.messages+messages
		if len(r.copied) > before {
			r.addPiece(part, piece{copied: len(r.copied) - before})
		}
		if records = records[count:]; part.bytes >= limit {
			break
		}
	}
	return len(records) == 0, borrowed
}

func (r *fetchReply) addPiece(part *fetchPart, p piece) {
	size := len(p.borrowed) + p.copied
	part.bytes, r.bytes = part.bytes+size, r.bytes+size
	if last := len(r.pieces) - 1; part.pieces > 0 && p.copied > 0 && r.pieces[last].copied > 0 {
		r.pieces[last].copied += size
	} else {
		r.pieces, part.pieces = append(r.pieces, p), part.pieces+1
	}
}

// convert makes one batch of the first records, which are single messages of another
// format, and returns how many it took. It ends at a gap. Only a reply's first message may pass the limit.
func (r *fetchReply) convert(records []message.Stored, epoch int32, limit int) (count int) {
	var builder format.Builder
	start := len(r.copied)
	r.copied = builder.Begin(r.copied, records[0].Offset, epoch)
	for ; count < len(records) && records[count].Format != message.FormatKafka && records[count].Offset == records[0].Offset+int64(count); count++ {
		// An error would stop every consumer of the partition at that offset for good.
		if err := broker.Decode(&records[count], &r.message); err != nil {
			r.message.Headers = append(r.message.Headers, message.Header{Name: []byte(message.UndecodedHeader), Value: fmt.Append(nil, err)})
		}
		if len(r.copied)-start+r.message.Size() > limit && r.bytes+count > 0 {
			break
		}
		r.copied = builder.Add(r.copied, &r.message)
	}
	if count == 0 {
		r.copied = r.copied[:start]
	} else {
		builder.End(r.copied)
	}
	return count
}

func (r *fetchReply) releaseRooms() {
	for _, room := range r.rooms {
		socket.GiveBuffer(room)
	}
	clear(r.rooms)
	r.conn.server.budgets.replies.Give(r.held)
	r.rooms, r.held, r.records.Room = r.rooms[:0], 0, nil
}

func (r *fetchReply) release() {
	if r.bytes > 0 {
		r.conn.fetchedMuch = r.bytes > minRoomBytes/2
	}
	r.releaseRooms()
	clear(r.parts)
	clear(r.pieces)
	clear(r.sent)
	r.aborted = r.aborted[:0]
	r.conn, r.parts, r.pieces, r.copied, r.bytes, r.urgent = nil, r.parts[:0], r.pieces[:0], r.copied[:0], 0, false
	if cap(r.copied) <= 2*maxFetchBytes {
		fetchReplies.Put(r)
	}
}
