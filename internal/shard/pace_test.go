package shard

import "testing"

func TestAPaceCountsOnlyWhatAReaderReads(t *testing.T) {
	r, nowMs := &reader{}, int64(1_000_000)
	move := func(afterMs, offset int64, change func()) {
		nowMs += afterMs
		r.pace.catchUp(r)
		r.pace.changedAtMs, r.Cursor = nowMs, Cursor{Offset: offset, Exists: true}
		if change != nil {
			change()
		}
	}
	expect := func(what string, afterMs int64, perSecond float64, stoodMs int64) {
		t.Helper()
		p := r.pace
		p.catchUp(r)
		if got, stood := p.perSecond(nowMs+afterMs), nowMs+afterMs-p.lastAtMs; got != perSecond || stood != stoodMs {
			t.Errorf("%s: %v a second and still for %d ms, want %v and %d", what, got, stood, perSecond, stoodMs)
		}
	}
	move(0, 7000, nil)
	expect("a first cursor", 0, 0, 0)
	for range 20 {
		move(5000, r.Offset+500, nil)
	}
	expect("between two commits", 4000, 100, 4000)
	expect("long after the last", 31_000, 0, 31_000)
	move(40_000, r.Offset, nil)
	expect("a commit of the same offset", 0, 0, 40_000)
	move(1000, r.Offset+300, func() { r.lost += 300 })
	expect("messages that were deleted unread", 0, 0, 41_000)
	move(1000, r.Offset+1_000_000, func() { r.Seeking = true })
	move(2000, r.Offset+20, nil)
	expect("a seek, and then some reading", 0, 10, 0)
}
