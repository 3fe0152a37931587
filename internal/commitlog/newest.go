package commitlog

import (
	"cmp"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/message"
)

// Newest gathers the latest records that have a key with some hash. Unlike FindKey, it costs little
// more for a key that a million records have. Several files may be searched at once.
type Newest struct {
	Hash     uint32
	MaxCount int
	// FromMs is the earliest time that is wanted, and UntilMs gives a queue's latest. That is 0 if none is.
	FromMs  int64
	UntilMs func(message.QueueID) int64

	mu   sync.Mutex
	hits []Hit
}

// Wants reports whether a record of that time could still be among them.
func (n *Newest) Wants(storedAtMs int64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return storedAtMs >= n.FromMs
}

// offer reports false if the hit is too old.
func (n *Newest) offer(hit Hit) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if hit.StoredAtMs < n.FromMs {
		return false
	} else if n.hits = append(n.hits, hit); len(n.hits) > 2*n.MaxCount {
		n.trim()
	}
	return true
}

func (n *Newest) trim() {
	order := func(a, b Hit) int {
		return cmp.Or(cmp.Compare(b.StoredAtMs, a.StoredAtMs), cmp.Compare(b.Queue, a.Queue), cmp.Compare(b.Offset, a.Offset))
	}
	slices.SortFunc(n.hits, order)
	if n.hits = slices.CompactFunc(n.hits, func(a, b Hit) bool { return order(a, b) == 0 }); len(n.hits) > n.MaxCount {
		n.FromMs, n.hits = n.hits[n.MaxCount].StoredAtMs, n.hits[:n.MaxCount]
	}
}

// Hits returns them newest first.
func (n *Newest) Hits() []Hit {
	n.trim()
	return n.hits
}

// FindNewest adds the index's records.
func (x *OpenIndex) FindNewest(n *Newest) {
	for _, key := range slices.Backward(x.keys) {
		if key.hash != n.Hash {
			continue
		}
		run := x.runs[key.run]
		if row := &run.Rows[key.row]; row.StoredAtMs <= n.UntilMs(run.Queue) && !n.offer(Hit{x.Segment, run.Queue, *row}) {
			return
		}
	}
}

// EachKey visits every key's hash in the order of the log, with the position of its queue in Runs.
func (x *OpenIndex) EachKey(visit func(run int, row *Row, hash uint32)) {
	for _, key := range x.keys {
		visit(int(key.run), &x.runs[key.run].Rows[key.row], key.hash)
	}
}

// FindNewest adds a sealed file's records. A hash's keys are in the order of the rows, so each run's are by time.
func (l *Log) FindNewest(f File, n *Newest) error {
	x := openSealedIndex(l.files, f)
	first := x.firstKey(n.Hash)
	if first == x.keys.count || x.hash(first) != n.Hash {
		return x.err
	}
	end := x.search(x.keys, first, x.keys.count, func(key []byte) bool { return le.Uint32(key[4:]) > n.Hash })
	rowOf := func(key uint32) uint32 { return le.Uint32(x.item(x.keys, key)) }
	for end > first && x.err == nil {
		run := x.runOf(rowOf(end - 1))
		from := x.search(x.keys, first, end-1, func(key []byte) bool { return le.Uint32(key) >= run.firstRow })
		if untilMs := n.UntilMs(run.queue); untilMs > 0 {
			late := x.search(x.rows, run.firstRow, run.firstRow+run.rows, func(row []byte) bool { return parseRow(row).StoredAtMs > untilMs })
			at := x.search(x.keys, from, end, func(key []byte) bool { return le.Uint32(key) >= late })
			for at > from && x.err == nil && n.offer(Hit{run.segment, run.queue, x.row(rowOf(at - 1))}) {
				at--
			}
		}
		end = from
	}
	return x.err
}
