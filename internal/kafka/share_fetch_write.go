package kafka

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/message"
)

// A batch of this size is sent without the records that a member was not given, if those are
// over three quarters of it. Otherwise each of many members would be sent all of it.
const minThinnedBytes = 64 << 10

// write sends the reply, with the records taken from where they lie.
func (f *shareFetch) write() error {
	c, r, out := f.conn, f.reply, &f.reply.out
	answers := f.answers()
	f.addRecords(answers)
	out.bytes, out.flexible = c.header.appendReply(out.bytes[:0]), true
	out.int32(r.chargeLimits())
	out.failure(0, nil)
	out.int32(int32(f.rules.lockTime.Milliseconds()))
	var cuts []int
	topics := byTopic(answers)
	out.length(len(topics))
	for _, topic := range topics {
		out.topic(true, "", topic[0].id.topic)
		out.length(len(topic))
		for i := range topic {
			part, ackErr := &topic[i], f.acks.errs[topic[i].id]
			out.int32(part.id.number)
			out.failure(c.countedCode(shareCodes, part.err), part.err)
			out.failure(c.countedCode(shareCodes, ackErr), ackErr)
			out.int64(-1) // no leader and no epoch: the client asks for metadata
			out.noTags()
			if out.length(part.bytes); part.pieces > 0 {
				cuts = append(cuts, len(out.bytes))
			}
			out.acquired(part.lent)
			out.noTags()
		}
		out.noTags()
	}
	out.length(0) // of the leaders' addresses
	out.noTags()
	be.PutUint32(out.bytes, uint32(len(out.bytes)-4+r.bytes))

	_ = r.holdExactly(min(r.held, f.leases.Bytes)) // less is never refused
	r.charge(len(out.bytes) + len(r.copied) + len(r.parts)*fetchPartBytes)
	r.interleave(cuts)
	return c.write(c.server.budgets.replies, r.sent)
}

// shareAnswer is what a reply says of one partition.
type shareAnswer struct {
	id partitionID
	fetchPart
	lent []broker.Leased
}

// answers lists, by topic, the partitions that there is something to say of.
func (f *shareFetch) answers() (all []shareAnswer) {
	messages := f.leases.Messages
	slices.SortFunc(messages, func(a, b broker.Leased) int { return comparePlaces(a.Stored, b.Stored) })
	for i, part := range f.reply.parts {
		a := shareAnswer{id: f.ids[i], fetchPart: part}
		if part.err == nil {
			a.lent = ofQueue(messages, part.queue.ID(), func(m *broker.Leased) message.QueueID { return m.Queue })
		}
		if len(a.lent) > 0 || part.err != nil || f.request.ShareSessionEpoch == sessionOpens {
			all = append(all, a)
		}
	}
	for id := range f.acks.errs {
		all = append(all, shareAnswer{id: id})
	}
	slices.SortStableFunc(all, func(a, b shareAnswer) int {
		return cmp.Or(bytes.Compare(a.id.topic[:], b.id.topic[:]), cmp.Compare(a.id.number, b.id.number))
	})
	return slices.CompactFunc(all, func(a, b shareAnswer) bool { return a.id == b.id })
}

// addRecords makes the answers the reply's parts.
func (f *shareFetch) addRecords(answers []shareAnswer) {
	r, records := f.reply, f.leases.Records
	slices.SortFunc(records, comparePlaces)
	records = slices.CompactFunc(records, func(a, b message.Stored) bool { return comparePlaces(a, b) == 0 })
	clear(r.parts)
	r.parts = r.parts[:0]
	for i := range answers {
		a := &answers[i]
		if len(a.lent) > 0 {
			stored := ofQueue(records, a.queue.ID(), func(record *message.Stored) message.QueueID { return record.Queue })
			thin(stored, a.lent)
			r.add(&a.fetchPart, stored, math.MaxInt32)
			a.messages = len(a.lent) // and not all that its batches have
		}
		r.parts = append(r.parts, a.fetchPart)
	}
	r.messages = len(f.leases.Messages)
	f.conn.server.metrics.shareAcquired.Add(float64(r.messages))
}

func comparePlaces(a, b message.Stored) int {
	return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Offset, b.Offset))
}

func ofQueue[T any](sorted []T, id message.QueueID, queueOf func(*T) message.QueueID) []T {
	from := sort.Search(len(sorted), func(i int) bool { return queueOf(&sorted[i]) >= id })
	return sorted[from:sort.Search(len(sorted), func(i int) bool { return queueOf(&sorted[i]) > id })]
}

func thin(records []message.Stored, lent []broker.Leased) {
	find := func(offset int64) (int, bool) {
		at := sort.Search(len(lent), func(i int) bool { return lent[i].Offset >= offset })
		return at, at < len(lent) && lent[at].Offset == offset
	}
	for i := range records {
		batch := &records[i]
		if batch.Format != message.FormatKafka || len(batch.Payload) < minThinnedBytes {
			continue
		}
		from, _ := find(batch.Offset)
		if to, _ := find(batch.Offset + int64(batch.Count)); 4*(to-from) >= format.RecordCount(batch.Payload) {
			continue
		}
		thinned, _ := format.Thin(batch.Payload, func(delta int) bool { // on an error the whole batch will do
			_, found := find(batch.Offset + int64(delta))
			return found
		})
		if thinned != nil {
			batch.Payload = thinned.Body
		}
	}
}

func byTopic(answers []shareAnswer) (topics [][]shareAnswer) {
	for from, to := 0, 1; from < len(answers); to++ {
		if to == len(answers) || answers[to].id.topic != answers[from].id.topic {
			topics, from = append(topics, answers[from:to]), to
		}
	}
	return topics
}

func (o *output) failure(code int16, err error) {
	if o.int16(code); err == nil {
		o.textLength(-1)
	} else {
		o.text(*messageOf(err))
	}
}

// acquired lists the runs of offsets that have been delivered equally often.
func (o *output) acquired(lent []broker.Leased) {
	begins := func(i int) bool {
		return i == 0 || i == len(lent) || lent[i].Offset != lent[i-1].Offset+1 || lent[i].Attempt != lent[i-1].Attempt
	}
	runs := 0
	for i := range lent {
		if begins(i) {
			runs++
		}
	}
	o.length(runs)
	for i := range lent {
		if begins(i) {
			o.int64(lent[i].Offset)
		}
		if begins(i + 1) {
			o.int64(lent[i].Offset)
			o.int16(int16(min(lent[i].Attempt, maxDeliveries)))
			o.noTags()
		}
	}
}
