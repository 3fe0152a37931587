package shard

// paceWindowMs is how far back a pace looks, at least once it has run for so long, and at most twice that.
const paceWindowMs = 30_000

// pace is how fast a reader gets through a queue. Every replica keeps it as it applies, so it
// outlasts a change of leader. It is not stored, and no command depends on it.
type pace struct {
	done, lastAtMs int64
	older, newer   paceMark
}

type paceMark struct{ atMs, done int64 }

func (p *pace) add(count, nowMs int64) {
	p.done += count
	if mark := (paceMark{nowMs, p.done}); nowMs-p.lastAtMs > paceWindowMs {
		p.older, p.newer = mark, mark // nothing says how long these took
	} else if nowMs-p.newer.atMs > paceWindowMs {
		p.older, p.newer = p.newer, mark
	}
	p.lastAtMs = nowMs
}

// perSecond allows for a reader that commits at intervals: the time since its last commit counts only once that is overdue.
func (p *pace) perSecond(nowMs int64) float64 {
	const usualIntervalMs = 5000
	if nowMs-p.lastAtMs > paceWindowMs {
		return 0
	}
	elapsedMs := max(p.lastAtMs, nowMs-usualIntervalMs) - p.older.atMs
	return float64(p.done-p.older.done) * 1000 / float64(max(elapsedMs, 1000))
}

// cursorPace learns of a change to a cursor only at the next one, or when it is asked.
// So one call covers every command that moves a cursor.
type cursorPace struct {
	pace
	was               Cursor
	lost, changedAtMs int64
}

// catchUp does not take a seek, or messages that were deleted unread, for the reader's work.
func (p *cursorPace) catchUp(r *reader) {
	switch read := r.Offset - p.was.Offset - (r.lost - p.lost); {
	case p.changedAtMs == 0 || r.Cursor == p.was:
	case !p.was.Exists || r.Seeking || read < 0:
		p.pace = pace{}
		p.add(0, p.changedAtMs)
	case read > 0:
		p.add(read, p.changedAtMs)
	}
	p.was, p.lost = r.Cursor, r.lost
}
