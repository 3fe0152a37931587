package shard

import (
	"math/bits"

	"github.com/google/btree"
)

// timers is the ends of a desk's timed loans. The zero value is empty.
type timers struct {
	tree  *btree.BTreeG[*timer]
	count int // of loans
	// recent spares neighbours the tree. A renewal takes from one timer and adds to another.
	recent [2]*timer
	probe  timer
}

// timer is the loans among 64 neighbours that end at one time.
type timer struct {
	untilMs, first int64
	loans          uint64
}

func (t *timer) before(other *timer) bool {
	return t.untilMs < other.untilMs || t.untilMs == other.untilMs && t.first < other.first
}

// find returns nil if there is none for the offset's neighbours.
func (ts *timers) find(offset, untilMs int64) *timer {
	if untilMs == 0 || ts.count == 0 {
		return nil
	}
	for _, t := range ts.recent {
		if t != nil && t.loans != 0 && t.untilMs == untilMs && t.first == offset&^63 {
			return t
		}
	}
	ts.probe.untilMs, ts.probe.first = untilMs, offset&^63
	t, found := ts.tree.Get(&ts.probe)
	if found {
		ts.recent = [2]*timer{t, ts.recent[0]}
	}
	return t
}

func (ts *timers) has(offset, untilMs int64) bool {
	t := ts.find(offset, untilMs)
	return t != nil && t.loans&(1<<(offset&63)) != 0
}

// add is for a loan that has no timer.
func (ts *timers) add(offset, untilMs int64) {
	t := ts.find(offset, untilMs)
	if t == nil {
		if t = (&timer{untilMs: untilMs, first: offset &^ 63}); ts.tree == nil {
			ts.tree = btree.NewG(32, (*timer).before)
		}
		ts.tree.ReplaceOrInsert(t)
		ts.recent = [2]*timer{t, ts.recent[0]}
	}
	t.loans, ts.count = t.loans|1<<(offset&63), ts.count+1
}

func (ts *timers) remove(offset, untilMs int64) (found bool) {
	t, bit := ts.find(offset, untilMs), uint64(1)<<(offset&63)
	if t == nil || t.loans&bit == 0 {
		return false
	}
	if t.loans, ts.count = t.loans&^bit, ts.count-1; t.loans == 0 {
		ts.tree.Delete(t)
	}
	return true
}

// first needs there to be one.
func (ts *timers) first() (offset, untilMs int64) {
	t, _ := ts.tree.Min()
	return t.first + int64(bits.TrailingZeros64(t.loans)), t.untilMs
}

// retime follows a change to the time until which a message is hidden. 0 is none.
func (d *desk) retime(offset, fromMs, toMs int64) {
	if d == nil {
		return
	}
	if wasTimed := d.timers.remove(offset, fromMs); toMs != 0 {
		if d.timers.add(offset, toMs); d.ready.has(offset) {
			d.take(single(offset))
		}
	} else if wasTimed { // the next dispatch finds out what has become of it
		d.freed = append(d.freed, offset)
	}
}

func (d *desk) wakeTimers(nowMs int64) {
	for _, offset := range d.freed {
		d.putBack(offset)
	}
	for d.freed = d.freed[:0]; d.timers.count > 0; {
		offset, untilMs := d.timers.first()
		if untilMs > nowMs {
			d.schedule(untilMs)
			return
		}
		d.timers.remove(offset, untilMs)
		d.putBack(offset)
	}
}
