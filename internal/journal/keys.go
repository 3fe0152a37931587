package journal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/plaitmq/plaitmq/internal/message"
)

// maxKeys keeps a section small.
const maxKeys = 4096

// Keys gathers the key hashes of one queue's messages, by ascending offset, at about six bytes each.
type Keys struct {
	queue          message.QueueID
	expected       int
	hashes, places []byte
	stored         Period
	offset, atMs   int64 // of the last
}

// NewKeys begins a list, which takes memory for about so many once it has any.
func NewKeys(queue message.QueueID, expected int) *Keys {
	return &Keys{queue: queue, expected: min(expected, maxKeys)}
}

// Add reports whether the list has room for more.
func (k *Keys) Add(hash uint32, offset, storedAtMs int64) bool {
	if k.hashes == nil {
		k.hashes, k.places = make([]byte, 0, 4*k.expected), make([]byte, 0, 2*k.expected+4*binary.MaxVarintLen64)
	}
	k.hashes = le.AppendUint32(k.hashes, hash)
	k.places = binary.AppendVarint(k.places, offset-k.offset)
	if k.places = binary.AppendVarint(k.places, storedAtMs-k.atMs); storedAtMs != k.atMs {
		k.stored = k.stored.with(Period{storedAtMs, storedAtMs})
	}
	k.offset, k.atMs = offset, storedAtMs
	return len(k.hashes) < 4*maxKeys
}

func (k *Keys) size() int { return trackBytes + cap(k.hashes) + cap(k.places) }

func (k *Keys) encode(b []byte) []byte {
	return append(append(appendNumbers(b, int64(len(k.hashes))), k.hashes...), k.places...)
}

// Remember keeps a list, which must not be changed afterwards. It does not block.
func (r Recorder) Remember(k *Keys) {
	if j := r.journal; j != nil && len(k.hashes) > 0 && j.reserve(k.size(), k.atMs) {
		j.waitingMu.Lock()
		defer j.waitingMu.Unlock()
		j.waitingKeys = append(j.waitingKeys, k)
	}
}

// KeySearch asks for the newest messages that had a key with some hash.
type KeySearch struct {
	Hash     uint32
	Queues   []message.QueueID // ascending
	Stored   Period
	MaxCount int
}

// Remembered is a message that had such a key.
type Remembered struct {
	message.Place
	StoredAtMs int64
}

// FoundKeys is the answer to a KeySearch.
type FoundKeys struct {
	Coverage
	Newest []Remembered // newest first
}

// FindKey reads up to all the files of keys.
func (j *Journal) FindKey(ctx context.Context, search *KeySearch) *FoundKeys {
	j.flush()
	found := &FoundKeys{Coverage: Coverage{SinceMs: j.Stats().KeysSinceMs}}
	wanted, floorMs := le.AppendUint32(nil, search.Hash), search.Stored.FirstMs
	keepNewest := func() {
		slices.SortFunc(found.Newest, func(a, b Remembered) int {
			return cmp.Or(cmp.Compare(b.StoredAtMs, a.StoredAtMs), cmp.Compare(b.Queue, a.Queue), cmp.Compare(b.Offset, a.Offset))
		})
		if found.Newest = slices.Compact(found.Newest); len(found.Newest) > search.MaxCount {
			floorMs, found.Newest = found.Newest[search.MaxCount].StoredAtMs, found.Newest[:search.MaxCount]
		}
	}
	found.Gaps = j.keys.scan(ctx, &floorMs, func(queue message.QueueID, section fields) {
		hashes := section.bytes()
		if _, asked := slices.BinarySearch(search.Queues, queue); !asked || !bytes.Contains(hashes, wanted) {
			return
		}
		for one := (Remembered{Place: message.Place{Queue: queue}}); len(hashes) >= 4 && len(section) > 0; hashes = hashes[4:] {
			one.Offset += section.number()
			if one.StoredAtMs += section.number(); le.Uint32(hashes) == search.Hash && floorMs <= one.StoredAtMs && one.StoredAtMs <= search.Stored.LastMs {
				found.Newest = append(found.Newest, one)
			}
		}
		if len(found.Newest) > 2*search.MaxCount {
			keepNewest()
		}
	})
	keepNewest()
	return found
}
