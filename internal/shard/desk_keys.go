package shard

import "slices"

const (
	// A desk reads ahead until it knows the keys of so many unsettled messages.
	maxKeyed = 100_000
	// A key's messages beyond so many are parked: they take a bit each, and are read again when their turn nears.
	maxLine = 4096
	// Lines that are in the way are swept so often, and cut to what they would use in a few times that.
	sweepMs, sweepsAhead = 1000, 4
	minLine              = 8
	// A line that has drained waits no longer than this for others.
	refillMs = 500
	// maxParked bounds how far the desk reads in search of other keys.
	maxParked = 10_000_000
	// With parked messages, it searches on only while fewer than this are ready.
	plentyReady = 1024
	// KeysPerRead is how many messages are described at once.
	KeysPerRead = 4096
)

// keyOrder keeps every message back until those before it with the same key are settled.
// It needs no log: a key is only ever lent from its first message on, and a new leader finds the same one.
type keyOrder struct {
	lines map[uint64]*line
	keyed map[int64]*line // of each offset that is in a line
	all   OffsetSet       // those offsets

	parked      OffsetSet
	parkedCount int64
	long        int                // lines that have parked messages
	drained     map[*line]struct{} // those of them that want some back
	// refilling lasts until no line is drained.
	refilling               bool
	refilledAtMs, sweptAtMs int64
}

// line is the unsettled messages of one key.
type line struct {
	key     uint64
	offsets []int64 // the first ones, ascending
	parked  Bounds  // has the rest; empty if there are none
	moved   int     // since the last sweep
	swept   bool
}

func (l *line) isLong() bool { return l.parked.Start < l.parked.End }

func newKeyOrder() *keyOrder {
	return &keyOrder{keyed: map[int64]*line{}, lines: map[uint64]*line{}, drained: map[*line]struct{}{}}
}

func (k *keyOrder) isWaiting(offset int64) bool {
	if k == nil {
		return false
	} else if l := k.keyed[offset]; l != nil {
		return l.offsets[0] != offset
	}
	return k.parked.has(offset)
}

// behind returns the known messages that wait for the first of a key.
func (k *keyOrder) behind(first int64) []int64 {
	if k == nil || k.keyed[first] == nil {
		return nil
	}
	return k.keyed[first].offsets[1:]
}

func (k *keyOrder) waitingCount() int64 {
	count := k.parkedCount
	for _, l := range k.lines {
		count += int64(max(len(l.offsets)-1, 0))
	}
	return count
}

func (k *keyOrder) addWaiting(to *OffsetSet) {
	for offset := range k.keyed {
		if k.isWaiting(offset) {
			to.Add(single(offset))
		}
	}
	for run := range k.parked.All() {
		to.Add(run)
	}
}

func (k *keyOrder) join(l *line, offset int64) {
	k.keyed[offset], l.offsets = l, append(l.offsets, offset)
	k.all.Add(single(offset))
}

func (k *keyOrder) park(l *line, offset int64) {
	if !l.isLong() {
		k.long, l.parked = k.long+1, single(offset)
	}
	l.parked = Bounds{min(l.parked.Start, offset), max(l.parked.End, offset+1)}
	k.parked.Add(single(offset))
	k.parkedCount++
}

// quota is how far a long line is filled again.
func (k *keyOrder) quota() int { return min(max(maxKeyed/2/max(k.long, 1), minLine), maxLine) }

// advanceKeys is called before a run is settled.
func (d *desk) advanceKeys(settled Bounds) {
	k := d.keys
	for run := range k.all.Runs(settled) {
		for offset := run.Start; offset < run.End; offset++ {
			l := k.keyed[offset]
			delete(k.keyed, offset)
			if at, _ := slices.BinarySearch(l.offsets, offset); at > 0 {
				l.offsets = slices.Delete(l.offsets, at, at+1)
				continue
			}
			if l.offsets, l.moved = l.offsets[1:], l.moved+1; len(l.offsets) > 0 && !settled.has(l.offsets[0]) {
				d.putBack(l.offsets[0])
			}
			if l.isLong() && len(l.offsets) < k.quota()/2 {
				k.drained[l] = struct{}{}
			} else if len(l.offsets) == 0 {
				delete(k.lines, l.key)
			}
		}
	}
	k.all.Remove(settled)
	k.parkedCount -= k.parked.count(settled)
	k.parked.Remove(settled)
}

// sweep makes room by parking what waits behind slow and stuck messages. It passes over a line once, to learn its pace.
func (k *keyOrder) sweep(nowMs int64) {
	k.sweptAtMs = nowMs
	for _, l := range k.lines {
		keep, known := max(minLine, sweepsAhead*l.moved), l.swept
		if l.moved, l.swept = 0, true; !known || len(l.offsets) <= keep {
			continue
		}
		for _, offset := range l.offsets[keep:] {
			delete(k.keyed, offset)
			k.all.Remove(single(offset))
			k.park(l, offset)
		}
		l.offsets = slices.Clone(l.offsets[:keep])
		delete(k.drained, l)
	}
}

func (d *desk) hasUnseen() bool {
	k := d.keys
	return d.l.open.next(d.seen) < d.q.stable() && k.parkedCount < maxParked && (k.parkedCount == 0 || d.readyCount < plentyReady)
}

// refillDueMs lets lines that drain wait for each other, as one read serves them all.
func (d *desk) refillDueMs() int64 {
	switch k := d.keys; {
	case len(k.drained) == 0:
		return endless
	case k.refilling || d.readyCount == 0 || 2*len(k.drained) >= k.long:
		return 0
	}
	return d.keys.refilledAtMs + refillMs
}

// keysDueMs is when the desk needs Unkeyed to be called.
func (d *desk) keysDueMs() int64 {
	switch k := d.keys; {
	case k == nil:
		return endless
	case len(k.keyed) < maxKeyed && d.hasUnseen():
		return 0
	case d.readyCount == 0 && d.hasUnseen():
		return min(k.sweptAtMs+sweepMs, d.refillDueMs())
	}
	return d.refillDueMs()
}

// Keyed is a message's offset, and a hash of what it is ordered by.
type Keyed struct {
	Offset int64
	Key    uint64
}

// KeyRead is messages of which a desk wants the keys.
type KeyRead struct {
	Only []Bounds
	FIFO bool

	desk   *desk
	parked bool
}

// Unkeyed returns what a desk wants read. One goroutine calls it for a desk, and then Describe for each.
func (s *Shard) Unkeyed(id LedgerID) (reads []KeyRead) {
	s.atOpenDesk(id, func(d *desk) {
		k, nowMs := d.keys, d.s.nowMs()
		if k == nil {
			return
		} else if len(k.keyed) >= maxKeyed && d.readyCount == 0 && nowMs >= k.sweptAtMs+sweepMs {
			k.sweep(nowMs)
		}
		if d.refillDueMs() <= nowMs {
			if parked := k.wantedBack(); len(parked) > 0 {
				reads, k.refilling = append(reads, KeyRead{parked, d.FIFO, d, true}), true
			}
		}
		if from := d.l.open.next(d.seen); len(k.keyed) < maxKeyed && d.hasUnseen() {
			reads = append(reads, KeyRead{[]Bounds{{from, from + KeysPerRead}}, d.FIFO, d, false})
		}
		d.schedule(d.keysDueMs())
	})
	return reads
}

func (k *keyOrder) wantedBack() (runs []Bounds) {
	from, count := int64(endless), int64(0)
	for l := range k.drained {
		if l.parked.Start = k.parked.next(l.parked.Start); !k.endIfShort(l) {
			from = min(from, l.parked.Start)
		}
	}
	for run := range k.parked.Runs(Bounds{from, endless}) {
		run.End = min(run.End, run.Start+KeysPerRead-count)
		if runs, count = append(runs, run), count+run.End-run.Start; count == KeysPerRead {
			break
		}
	}
	return runs
}

// endIfShort reports whether a drained line has nothing parked any more.
func (k *keyOrder) endIfShort(l *line) bool {
	if l.isLong() {
		return false
	}
	if k.long--; len(l.offsets) == 0 {
		delete(k.lines, l.key)
	}
	delete(k.drained, l)
	return true
}

// Describe gives a desk the keys that it wanted: those of all messages of a read, up to an
// offset, that have one, ascending. Apply cannot, as it reads no payload.
func (s *Shard) Describe(read KeyRead, until int64, messages []Keyed) {
	s.atOpenDesk(read.desk.LedgerID, func(d *desk) {
		covered := Bounds{read.Only[0].Start, min(until, read.Only[len(read.Only)-1].End)}
		switch {
		case d != read.desk:
			return
		case read.parked:
			d.unparkGaps(covered, messages)
			d.unpark(covered, messages)
		default:
			d.lineUp(messages)
			d.see(min(covered.End, d.q.stable()))
		}
		d.dispatch()
	})
}

func (d *desk) lineUp(messages []Keyed) {
	k := d.keys
	for _, m := range messages {
		if !d.l.open.has(m.Offset) {
			continue
		}
		l := k.lines[m.Key]
		if l == nil {
			l = &line{key: m.Key}
			k.lines[m.Key] = l
		} else {
			d.take(single(m.Offset))
		}
		if l.isLong() || len(l.offsets) >= maxLine {
			k.park(l, m.Offset)
		} else {
			k.join(l, m.Offset)
		}
	}
}

// unparkGaps makes ready what compaction has taken since it was parked, so that a pick settles it.
func (d *desk) unparkGaps(read Bounds, messages []Keyed) {
	k := d.keys
	for _, run := range slices.Collect(k.parked.Runs(read)) {
		for offset := run.Start; offset < run.End; offset++ {
			for len(messages) > 0 && messages[0].Offset < offset {
				messages = messages[1:]
			}
			if len(messages) == 0 || messages[0].Offset > offset {
				k.parked.Remove(single(offset))
				k.parkedCount--
				d.putBack(offset)
			}
		}
	}
}

// unpark serves only lines that have nothing parked before the read.
func (d *desk) unpark(read Bounds, messages []Keyed) {
	k, quota := d.keys, d.keys.quota()
	for _, m := range messages {
		l := k.lines[m.Key]
		if _, drained := k.drained[l]; !drained || !read.has(l.parked.Start) || !k.parked.has(m.Offset) {
			continue
		} else if l.parked.Start = m.Offset; len(l.offsets) >= quota {
			delete(k.drained, l)
			continue
		}
		k.parked.Remove(single(m.Offset))
		k.parkedCount--
		if k.join(l, m.Offset); len(l.offsets) == 1 {
			d.putBack(m.Offset)
		}
	}
	for l := range k.drained {
		if read.has(l.parked.Start) {
			l.parked.Start = read.End
			k.endIfShort(l)
		}
	}
	k.refilling, k.refilledAtMs = len(k.drained) > 0, d.s.nowMs()
}
