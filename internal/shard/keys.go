package shard

import "encoding/binary"

// A key in a checkpoint is one of these bytes, then big-endian numbers.
const (
	keyShard       = 'h' // ShardState
	keyQueue       = 'q' // queue id: QueueState
	keyReader      = 'r' // group id, queue id: ReaderState
	keySegment     = 'g' // segment id: SegmentState
	keySpan        = 's' // queue id, the span's end: Span
	keyProducer    = 'p' // queue id, producer id: ProducerState
	keySource      = 'S' // the scope's queue id, source: SourceState
	keyFence       = 'f' // group id: FenceState
	keyGroupRecord = 'm' // group id, and then the record's key: GroupRecord
	keyHold        = 'H' // queue id, offset: HoldRow
	keyAgenda      = 'A' // hold's state, due time, queue id, offset: HoldRow
	keyID          = 'I' // queue id, generation, and then the id's hash: IDRow
	keyTxnShard    = 'T' // TxnShardState
	keyTxnID       = 't' // the transactional id: TxnID
	keyTxnGate     = 'w' // producer id: TxnGate
	keyTxnAborted  = 'x' // queue id, the marker's offset: TxnAborted
	keyLending     = 'L' // queue id: LendingState
	keyTerms       = 'P' // queue id, the page's start: TermsPage
	keyTickets     = 'K' // the ids of the source and the target: TicketsState
)

func key(kind byte, numbers ...uint64) []byte {
	k := append(make([]byte, 0, 1+8*len(numbers)), kind)
	for _, number := range numbers {
		k = binary.BigEndian.AppendUint64(k, number)
	}
	return k
}

func keyNumber(key []byte, i int) uint64 { return binary.BigEndian.Uint64(key[1+8*i:]) }
