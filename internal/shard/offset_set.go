package shard

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

const (
	blockWords   = 16
	blockOffsets = 64 * blockWords
	// endless is past every offset.
	endless = math.MaxInt64
)

// OffsetSet takes a bit for each offset that is near a member, and nothing for the
// others. The zero value is empty.
type OffsetSet struct {
	blocks []*offsetBlock // ascending, not empty, and below the tail
	spare  *offsetBlock
	// If hasTail, every offset from tailFrom on is a member.
	hasTail  bool
	tailFrom int64
}

type offsetBlock struct {
	first int64
	words [blockWords]uint64
}

func offsetsFrom(offset int64) OffsetSet { return OffsetSet{hasTail: true, tailFrom: offset} }

func single(offset int64) Bounds { return Bounds{offset, offset + 1} }

func (s *OffsetSet) tail() int64 {
	if s.hasTail {
		return s.tailFrom
	}
	return endless
}

// IsEmpty reports whether the set has no member.
func (s *OffsetSet) IsEmpty() bool { return len(s.blocks) == 0 && !s.hasTail }

func (s *OffsetSet) has(offset int64) bool {
	if at := s.find(offset); at < len(s.blocks) && s.blocks[at].first <= offset {
		if bit := uint64(offset - s.blocks[at].first); s.blocks[at].words[bit/64%blockWords]>>(bit%64)&1 != 0 {
			return true
		}
	}
	return offset >= s.tail()
}

// find returns the place of the first block that ends after an offset.
func (s *OffsetSet) find(offset int64) int {
	low, high := 0, len(s.blocks)
	for low < high {
		if middle := int(uint(low+high) / 2); s.blocks[middle].first+blockOffsets > offset {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

// scan returns the first offset, from one on, whose bit differs from that of flip, or else the block's end.
func (b *offsetBlock) scan(offset int64, flip uint64) int64 {
	for at := max(offset-b.first, 0); at < blockOffsets; at = at/64*64 + 64 {
		if word := (b.words[at/64] ^ flip) >> (at % 64); word != 0 {
			return b.first + at + int64(bits.TrailingZeros64(word))
		}
	}
	return b.first + blockOffsets
}

// next returns the first member from an offset on, or endless.
func (s *OffsetSet) next(offset int64) int64 {
	for _, b := range s.blocks[s.find(offset):] {
		if found := b.scan(offset, 0); found < b.first+blockOffsets {
			return found
		}
	}
	return max(offset, s.tail())
}

// runEnd returns where the members that follow one end, or else limit.
func (s *OffsetSet) runEnd(member, limit int64) int64 {
	for _, b := range s.blocks[s.find(member):] {
		if member >= limit || b.first > member {
			break
		} else if member = b.scan(member, math.MaxUint64); member < b.first+blockOffsets {
			break
		}
	}
	if member >= s.tail() {
		return limit
	}
	return min(member, limit)
}

// Runs yields the members within bounds, ascending. The set may be changed meanwhile.
func (s *OffsetSet) Runs(within Bounds) iter.Seq[Bounds] {
	return func(yield func(Bounds) bool) {
		for start := s.next(within.Start); start < within.End; {
			end := s.runEnd(start, within.End)
			if !yield(Bounds{start, end}) || end == within.End {
				return
			}
			start = s.next(end)
		}
	}
}

// All is Runs for the whole of a set that has an end.
func (s *OffsetSet) All() iter.Seq[Bounds] { return s.Runs(Bounds{0, endless}) }

func (s *OffsetSet) count(within Bounds) (count int64) {
	for run := range s.Runs(within) {
		count += run.End - run.Start
	}
	return count
}

// put sets the bits of the offsets that the block has to those of value.
func (b *offsetBlock) put(r Bounds, value uint64) {
	for at, end := max(r.Start-b.first, 0), min(r.End-b.first, blockOffsets); at < end; at = at/64*64 + 64 {
		mask := uint64(math.MaxUint64) >> (64 - min(end-at, 64)) << (at % 64)
		b.words[at/64] = b.words[at/64]&^mask | value&mask
	}
}

// Add makes members of a range, which must not be negative.
func (s *OffsetSet) Add(r Bounds) {
	r.End = min(r.End, s.tail())
	for at := s.find(r.Start); r.Start < r.End; at++ {
		first := r.Start / blockOffsets * blockOffsets
		if at == len(s.blocks) || s.blocks[at].first != first {
			if s.spare == nil {
				s.spare = new(offsetBlock)
			}
			s.spare.first = first
			s.blocks, s.spare = slices.Insert(s.blocks, at, s.spare), nil
		}
		s.blocks[at].put(r, math.MaxUint64)
		r.Start = first + blockOffsets
	}
}

// Remove takes a range out.
func (s *OffsetSet) Remove(r Bounds) {
	if r.Start >= r.End {
		return
	}
	if tail := s.tail(); r.End > tail {
		s.tailFrom = r.End
		s.Add(Bounds{tail, r.Start})
	}
	from := s.find(r.Start)
	kept, to := from, from
	for ; to < len(s.blocks) && s.blocks[to].first < r.End; to++ {
		b := s.blocks[to]
		if b.put(r, 0); b.words == [blockWords]uint64{} {
			s.spare = b
		} else {
			s.blocks[kept], kept = b, kept+1
		}
	}
	if kept == 0 && to < len(s.blocks) { // a queue that drains must not shift the rest each time
		clear(s.blocks[:to])
		s.blocks = s.blocks[to:]
	} else {
		s.blocks = slices.Delete(s.blocks, kept, to)
	}
}

// words is the stored form of the blocks.
func (s *OffsetSet) words() []uint64 {
	words := make([]uint64, 0, len(s.blocks)*(1+blockWords))
	for _, b := range s.blocks {
		words = append(append(words, uint64(b.first)), b.words[:]...)
	}
	return words
}

func offsetsOf(words []uint64, tailFrom int64) OffsetSet {
	s := offsetsFrom(tailFrom)
	for ; len(words) > blockWords; words = words[1+blockWords:] {
		s.blocks = append(s.blocks, &offsetBlock{int64(words[0]), [blockWords]uint64(words[1:])})
	}
	return s
}
