package shard

import (
	"slices"

	"github.com/plaitmq/plaitmq/internal/replica"
)

// markWindow is how far the mark runs ahead of what was sent. After a change of leader so
// many messages may be called redelivered that were not.
const markWindow = 2048

// lend serves consumers of the highest priority in turn.
func (d *desk) lend(nowMs int64) {
	d.stalled = false
	for d.readyCount > 0 && d.fault == nil && d.hasRoom() {
		at := slices.IndexFunc(d.hungry, d.mayServe)
		if at < 0 {
			break
		}
		seat := d.hungry[at]
		if seat.credit == 0 {
			seat.watching, seat.offer.Waiting, d.toldAtMs = false, true, nowMs
		} else if !d.lendRun(seat) {
			d.stalled = true
			return
		}
		if at == 0 && len(d.hungry) > 1 {
			d.hungry[0], d.hungry = nil, d.hungry[1:]
		} else {
			d.hungry = slices.Delete(d.hungry, at, at+1)
		}
		seat.queued, d.usedAtMs = false, nowMs
		d.enqueue(seat)
		replica.Signal(seat.wake)
	}
	for _, seat := range d.asking {
		seat.answer()
	}
	clear(d.asking)
	d.asking = d.asking[:0]
}

func (d *desk) hasRoom() bool {
	return d.timers.count < maxTimedLoans && len(d.l.dooms) < maxRejectedDooms
}

func (d *desk) mayServe(seat *Seat) bool {
	return !d.SingleConsumer || !seat.Consumes || seat == d.active
}

func (d *desk) enqueue(seat *Seat) {
	if seat.queued || seat.credit == 0 && !seat.watching {
		return
	}
	at := len(d.hungry)
	for at > 0 && d.hungry[at-1].Priority < seat.Priority {
		at--
	}
	d.hungry, seat.queued = slices.Insert(d.hungry, at, seat), true
}

func (d *desk) dequeue(seat *Seat) {
	if seat.queued {
		d.hungry, seat.queued = without(d.hungry, seat), false
	}
}

// lendRun reports false if a mark has to be logged first. From a backlog it lends
// neighbours together, as they are read together.
func (d *desk) lendRun(seat *Seat) bool {
	priority, run := d.head()
	lane, mark := &d.lanes[priority], d.mark(priority)
	share := d.readyCount / int64(8*len(d.hungry))
	if len(d.hungry) == 1 {
		share = d.readyCount
	}
	run.End = d.ready.runEnd(run.Start, min(run.End, run.Start+min(max(share, 1), seat.credit, markWindow/2)))
	if run.End > lane.wantedMark-markWindow/2 {
		lane.wantedMark = run.Start + markWindow
		d.schedule(0)
	}
	if run.End = min(run.End, mark); run.Start >= run.End {
		return false
	}
	d.take(run)
	seat.held.Add(run)
	seat.credit, lane.sent = seat.credit-(run.End-run.Start), max(lane.sent, run.End)
	if d.l.attempts.count == 0 && run.Start >= lane.doubtful {
		seat.grant(Grant{Bounds: run})
		return true
	}
	for offset := run.Start; offset < run.End; offset++ {
		seat.grant(Grant{single(offset), d.l.attempts.get(offset).count, offset < lane.doubtful})
	}
	return true
}

// head returns the first ready message of the highest priority, and how far those that follow may share that.
func (d *desk) head() (priority int, _ Bounds) {
	for priority = len(d.lanes) - 1; priority > 0; priority-- {
		lane := &d.lanes[priority]
		if lane.ready == 0 {
			continue
		}
		for _, page := range d.q.lending.pagesFrom(lane.next) {
			if !page.hasPriority(priority) || d.ready.next(page.Start) >= page.End {
				continue
			}
			for _, row := range d.rows(page, lane.next) {
				if int(row.priority) != priority {
					continue
				} else if lane.next = d.ready.next(row.offset); lane.next < row.bounds().End {
					return priority, Bounds{lane.next, row.bounds().End}
				}
			}
		}
	}
	return 0, Bounds{d.ready.next(0), d.seen}
}

// mark is the first offset of a priority that may not be sent yet.
func (d *desk) mark(priority int) int64 {
	mark := markOf(d.l.marks.GetUnsentFrom(), priority)
	if d.marking != nil {
		mark = min(mark, markOf(d.marking.UnsentFrom, priority))
	}
	return mark
}

func markOf(marks []int64, priority int) int64 {
	if priority < len(marks) {
		return marks[priority]
	}
	return 0
}
