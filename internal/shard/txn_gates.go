package shard

import (
	"cmp"
	"maps"
	"slices"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// A gate opens only for a transaction that its home has stored, with this shard in it. The home
// then marks it here, whether or not it has begun here, and it can never begin afterwards.

const (
	notWritten          = -1
	stagedOverheadBytes = 128
)

// queueTransactions is the part of a queue that only transactions need.
type queueTransactions struct {
	open          []int64               // the first offset of each that is open, ascending
	aborted       []*shardpb.TxnAborted // those in no checkpoint yet, by marker; never modified
	abortedBefore int64                 // no abort's marker is at this offset or later
}

func (t *queueTransactions) saved() (abortedBefore *int64) {
	if t == nil {
		return nil
	}
	return new(t.abortedBefore)
}

// stable is the offset before which every transaction has ended.
func (q *queue) stable() int64 {
	if q.txns != nil && len(q.txns.open) > 0 {
		return q.txns.open[0]
	}
	return q.end
}

func (q *queue) beginTransaction(first int64) {
	if q.txns == nil {
		q.txns = &queueTransactions{}
	}
	q.txns.open = insertSorted(q.txns.open, first)
}

func (s *state) changeGate(producer int64) *shardpb.TxnGate {
	t := &s.transactions
	gate := t.gates.find(producer)
	if gate == nil {
		gate = &shardpb.TxnGate{Producer: &shardpb.TxnProducer{Id: producer}}
	}
	gate.UsedAtMs, gate.Turn = s.clockMs, t.gates.use(producer, gate)
	for range 2 { // as for producers
		t.gates.forgetOldest(s.clockMs, gateLifeMs, t.openGates)
	}
	return gate
}

func (s *state) openGate(command *shardpb.TxnBegin) int64 {
	producer := command.Producer.GetId()
	switch gate := s.transactions.gates.find(producer); {
	case command.Serial <= gate.GetMarkedSerial(), command.Serial < gate.GetOpenSerial():
		return gateRefusal(gate, command.Producer.GetEpoch())
	case gate.GetOpenSerial() != 0 && gate.OpenSerial != command.Serial:
		return Unfinished
	}
	gate := s.changeGate(producer)
	gate.Id, gate.Producer.Epoch, gate.OpenSerial = command.Id, command.Producer.GetEpoch(), command.Serial
	if s.transactions.openGates[producer] = gate; gate.Queues == nil {
		gate.Queues = map[uint64]int64{}
	}
	for _, queue := range command.Queues {
		if _, known := gate.Queues[queue]; !known {
			gate.Queues[queue] = notWritten
		}
	}
	return 0
}

// gateRefusal says why a gate, which may be nil, does not let an epoch in.
func gateRefusal(gate *shardpb.TxnGate, epoch int32) int64 {
	if epoch < gate.GetProducer().GetEpoch() {
		return Fenced
	}
	return NotInTransaction
}

// passGate returns the gate that lets a producer write to a queue, or else the reason.
func (t *transactions) passGate(producer int64, epoch int16, queue message.QueueID) (*shardpb.TxnGate, int64) {
	gate := t.openGates[producer]
	if _, enrolled := gate.GetQueues()[uint64(queue)]; enrolled && gate.Producer.Epoch == int32(epoch) {
		return gate, 0
	}
	return nil, gateRefusal(t.gates.find(producer), int32(epoch))
}

// admitTransactional is producers.admit for a record of a transaction.
func (s *state) admitTransactional(r record, q *queue) (result int64, store bool) {
	sent, t := r.producer(), &s.transactions
	gate, refusal := t.passGate(sent.ID, sent.Epoch, r.queue())
	if gate == nil {
		return refusal, false
	}
	first := gate.Queues[uint64(r.queue())]
	result, store = s.producers.admit(r, q.end, s.clockMs)
	if store && first == notWritten {
		q.beginTransaction(result)
		gate.Queues[uint64(r.queue())], t.gates.changed[sent.ID] = result, struct{}{}
	} else if !store && result >= 0 && (first == notWritten || result < first) {
		// It repeats a sequence of an earlier transaction. Called stored, it would be missing from this one.
		result = OutOfSequence
	}
	return result, store
}

func (s *state) mark(command *shardpb.TxnMark, marker placed) {
	gate := s.changeGate(command.ProducerId)
	if gate.MarkedSerial = max(gate.MarkedSerial, command.Serial); gate.OpenSerial != command.Serial {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(gate.Queues)) {
		if q := s.queues[message.QueueID(id)]; q != nil && gate.Queues[id] != notWritten {
			s.markQueue(message.QueueID(id), q, gate.Queues[id], command, marker)
		}
	}
	for _, staged := range gate.Staged {
		if s.transactions.countStaged(staged, -1); !command.Commit {
			continue
		}
		if r := s.changeReader(staged.Group, staged.Queue); r != nil {
			moved := s.cursorAt(staged.Queue, staged.Committed.GetOffset())
			s.noteCursor(moveOf(staged.Group, staged.Queue, shardpb.SetCursors_COMMIT), r.Cursor, moved)
			r.Cursor, r.committed = moved, staged.Committed
		}
	}
	if gate.Id, gate.OpenSerial, gate.Queues, gate.Staged = "", 0, nil, nil; command.RaisesEpoch {
		gate.Producer.Epoch++
	}
	delete(s.transactions.openGates, command.ProducerId)
}

func (s *state) markQueue(id message.QueueID, q *queue, first int64, command *shardpb.TxnMark, marker placed) {
	offset := q.end
	s.indexes[len(s.indexes)-1].Add(id, commitlog.Row{
		Offset: offset, StoredAtMs: s.clockMs, LastBornAtMs: -1, Position: marker.position, Size: uint32(len(marker.record)), Count: 1,
	}, nil)
	q.end++
	s.noteEnd(id, command, Bounds{first, q.end})
	if q.txns.open = slices.DeleteFunc(q.txns.open, func(open int64) bool { return open == first }); !command.Commit {
		aborted := &shardpb.TxnAborted{ProducerId: command.ProducerId, First: first, Marker: offset, Stable: q.stable()}
		q.txns.aborted, q.txns.abortedBefore = append(q.txns.aborted, aborted), q.end
		s.transactions.aborted = append(s.transactions.aborted, abortedIn{id, aborted})
	}
	s.collectWatchers(id, q.stable(), q.end)
	s.touch(q)
}

func (s *state) stage(command *shardpb.TxnStage) {
	t, offsets := &s.transactions, command.Offsets
	gate, verdict := t.openGates[command.Producer.GetId()], s.passFence(offsets.GetGroup(), offsets.GetTerm())
	if verdict == 0 && !sameProducer(gate.GetProducer(), command.Producer) {
		verdict = gateRefusal(t.gates.find(command.Producer.GetId()), command.Producer.GetEpoch())
	}
	for _, item := range offsets.GetItems() {
		switch {
		case verdict != 0:
			s.result = append(s.result, verdict)
		case s.droppedQueues.has(item.Queue):
			s.result = append(s.result, Refused)
		case t.stagedBytes >= MaxStagedBytes:
			s.result = append(s.result, TransactionsFull)
		default:
			t.addStaged(gate, &shardpb.TxnGate_Staged{Group: offsets.Group, Queue: item.Queue, Committed: item.Committed})
			s.result = append(s.result, 0)
		}
	}
}

func findStaged(gate *shardpb.TxnGate, like *shardpb.TxnGate_Staged) (at int, found bool) {
	return slices.BinarySearchFunc(gate.Staged, like, func(a, b *shardpb.TxnGate_Staged) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Queue, b.Queue))
	})
}

func (t *transactions) addStaged(gate *shardpb.TxnGate, staged *shardpb.TxnGate_Staged) {
	if at, found := findStaged(gate, staged); found {
		t.countStaged(gate.Staged[at], -1)
		gate.Staged[at] = staged
	} else {
		gate.Staged = slices.Insert(gate.Staged, at, staged)
	}
	t.countStaged(staged, 1)
	t.gates.changed[gate.Producer.Id] = struct{}{}
}

// supersede drops the offsets that were staged before a cursor was moved in another way.
// Their marker may come long after their producer was told of the commit.
func (t *transactions) supersede(group, queue uint64) {
	if t.staged[readerID{message.GroupID(group), message.QueueID(queue)}] == 0 {
		return
	}
	for producer, gate := range t.openGates {
		if at, found := findStaged(gate, &shardpb.TxnGate_Staged{Group: group, Queue: queue}); found {
			t.countStaged(gate.Staged[at], -1)
			gate.Staged, t.gates.changed[producer] = slices.Delete(gate.Staged, at, at+1), struct{}{}
		}
	}
}

func (t *transactions) countStaged(staged *shardpb.TxnGate_Staged, change int) {
	id := readerID{message.GroupID(staged.Group), message.QueueID(staged.Queue)}
	t.stagedBytes += change * (stagedOverheadBytes + len(staged.Committed.GetMetadata()))
	if t.staged[id] += change; t.staged[id] == 0 {
		delete(t.staged, id)
	}
}

func (s *state) restoreGate(gate *shardpb.TxnGate) {
	if gate.OpenSerial != 0 {
		s.transactions.openGates[gate.Producer.Id] = gate
	}
	for id, first := range gate.Queues {
		if q := s.queues[message.QueueID(id)]; q != nil && first != notWritten {
			q.beginTransaction(first)
		}
	}
	for _, staged := range gate.Staged {
		s.transactions.countStaged(staged, 1)
	}
}
