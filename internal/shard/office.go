package shard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/btree"

	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

const (
	// A desk without consumers takes its marks back after this, so that a restart finds them exact.
	idleMarkMs = 200
	// No more dead letters are logged while so many wait to be moved.
	maxDooms = 4096
	// Nothing is lent while so many wait, as each reject would add one.
	maxRejectedDooms = 64 << 10
	// One round of chores has about so many ranges at most.
	maxChoreRanges = 16 << 10
	// guessedBytes stands for the size of a message that leaves unread.
	guessedBytes = 1 << 10
)

// office is the leader's desks, and when each has chores. It is guarded by state.mu.
type office struct {
	status  func() *replica.Status
	term    uint64
	desks   map[*desk]struct{}
	agenda  *btree.BTreeG[*desk]
	earlier chan struct{}
	logging []*desk // that have changes on their way
	// The caller of Tend knows which clock to trust.
	clock, clockedAt time.Time
}

func newOffice() office {
	return office{desks: map[*desk]struct{}{}, earlier: make(chan struct{}, 1), agenda: btree.NewG(32, func(a, b *desk) bool {
		return cmp.Or(cmp.Compare(a.dueMs, b.dueMs), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Group, b.Group)) < 0
	})}
}

func (o *office) isOpen() bool {
	status := o.status()
	return status.Serving && status.Term == o.term
}

func (s *state) closeDesks() {
	for d := range s.office.desks {
		d.close(replica.ErrNotLeader)
	}
}

// nowMs is the time by which loans and messages expire.
func (s *state) nowMs() int64 {
	const maxLagMs = 1000 // behind the time that messages were just given
	nowMs := s.office.clock.Add(time.Since(s.office.clockedAt)).UnixMilli()
	if s.clockMs > nowMs && s.clockMs < nowMs+maxLagMs {
		return s.clockMs
	}
	return nowMs
}

func (d *desk) schedule(atMs int64) {
	if o := &d.s.office; atMs < d.dueMs && d.l.desk == d {
		o.agenda.Delete(d)
		d.dueMs = atMs
		o.agenda.ReplaceOrInsert(d)
		if first, _ := o.agenda.Min(); first == d {
			replica.Signal(o.earlier)
		}
	}
}

// Chores are what desks need done.
type Chores struct {
	// Changes must go through Shard.Log before the next Tend.
	Changes []*shardpb.LeaseChange
	// Doomed have dead letters to move, and Unkeyed need Describe.
	Doomed, Unkeyed []LedgerID
	// Ended counts, by Reason, the messages that Changes give up.
	Ended  [reasons]int64
	NextMs int64
	Term   uint64

	ranges int
}

// EarlierChore signals when Tend is needed before the time that it last gave.
func (s *Shard) EarlierChore() <-chan struct{} { return s.state.office.earlier }

// Tend sets the desks' clock, and does what is due by it. One goroutine calls it, on followers too.
func (s *Shard) Tend(now time.Time) (chores Chores) {
	chores.NextMs = endless
	_ = s.locked(func() error { // a replica that has stopped has no chores
		o, nowMs := &s.state.office, now.UnixMilli()
		if o.clock, o.clockedAt = now, time.Now(); !o.isOpen() {
			s.state.closeDesks()
		}
		for _, d := range o.logging {
			d.marking, d.leaving = nil, 0
			d.schedule(0)
		}
		o.logging, chores.Term = nil, o.term
		var due []*desk
		o.agenda.Ascend(func(d *desk) bool {
			if d.dueMs <= nowMs {
				due = append(due, d)
			}
			return d.dueMs <= nowMs
		})
		for _, d := range due {
			if d.dispatch(); d.l.desk == d && chores.ranges < maxChoreRanges {
				o.agenda.Delete(d)
				d.dueMs = endless
				d.tend(&chores, nowMs)
			}
		}
		if first, some := o.agenda.Min(); some {
			chores.NextMs = first.dueMs
		}
		return nil
	})
	return chores
}

// Log applies what the desks of a term have decided, and fails only once they have ended. They
// have let go of those messages, and a leader that tries to hand over refuses commands for a while.
func (s *Shard) Log(term uint64, changes ...*shardpb.LeaseChange) error {
	for {
		if status := s.replica.Status(); !status.Serving || status.Term != term {
			return replica.ErrNotLeader
		}
		err := s.replica.Do(context.Background(), Leases(changes...), nil)
		if !errors.Is(err, replica.ErrUnavailable) || s.replica.View(func() error { return nil }) != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// tend also schedules all that lies ahead.
func (d *desk) tend(chores *Chores, nowMs int64) {
	d.tendMarks(chores, nowMs)
	d.tendLost(chores, nowMs)
	for why := range d.condemned {
		d.tendCondemned(chores, Reason(why))
	}
	if len(d.l.dooms) > 0 {
		chores.Doomed = append(chores.Doomed, d.LedgerID)
	}
	if dueMs := d.keysDueMs(); dueMs <= nowMs {
		chores.Unkeyed = append(chores.Unkeyed, d.LedgerID)
	} else {
		d.schedule(dueMs)
	}
	d.lapsePicks(nowMs)
	if d.lendsFromMs > nowMs {
		d.schedule(d.lendsFromMs)
	}
	if d.timers.count > 0 {
		_, untilMs := d.timers.first()
		d.schedule(untilMs)
	}
	d.scheduleExpiry()
}

func (d *desk) tendMarks(chores *Chores, nowMs int64) {
	marks := &shardpb.LeaseMarks{Revision: d.l.marks.GetRevision() + 1, HadConsumer: d.hadConsumer}
	idleAtMs := max(d.usedAtMs, d.lendsFromMs) + idleMarkMs
	differs := marks.HadConsumer != d.l.marks.GetHadConsumer()
	for priority := range d.lanes {
		lane := &d.lanes[priority]
		if d.consumers == 0 && !d.stalled && lane.wantedMark > lane.sent {
			if nowMs >= idleAtMs {
				lane.wantedMark = lane.sent
			} else {
				d.schedule(idleAtMs)
			}
		}
		marks.UnsentFrom = append(marks.UnsentFrom, lane.wantedMark)
		differs = differs || lane.wantedMark != markOf(d.l.marks.GetUnsentFrom(), priority)
	}
	if differs {
		change := d.Change(shardpb.LeaseChange_MARK)
		change.Marks, d.marking = marks, marks
		d.log(chores, change)
	}
}

func (d *desk) tendLost(chores *Chores, nowMs int64) {
	for len(d.lost) > 0 {
		seat := d.lost[0]
		if seat.lostAtMs+lostSeatMs > nowMs {
			d.schedule(seat.lostAtMs + lostSeatMs)
			return
		}
		d.lost = d.lost[1:]
		// It stays the active consumer until its loans are back, so that the next one gets those first.
		if seat.held.Remove(Bounds{0, d.l.floor}); seat.held.IsEmpty() {
			d.unseat(seat)
			d.schedule(0)
		} else {
			change := d.Change(shardpb.LeaseChange_RETURN, slices.Collect(seat.held.All())...)
			change.Holder, change.Cause, seat.returning = seat.Holder, shardpb.LeaseChange_ABANDONED, true
			d.log(chores, change)
		}
	}
}

func (d *desk) tendCondemned(chores *Chores, why Reason) {
	condemned := &d.condemned[why]
	if condemned.IsEmpty() {
		return
	}
	change, room := d.Change(shardpb.LeaseChange_SETTLE), int64(endless)
	if change.Reason = uint32(why); d.DeadLetters || why == ReturnedTooOften {
		change.Action, room = shardpb.LeaseChange_DOOM, int64(maxDooms-len(d.l.dooms))
	}
	var count int64
	for run := range condemned.All() {
		if count >= room || len(change.Ranges) >= maxChoreRanges {
			break
		}
		run.End = run.Start + min(run.End-run.Start, room-count)
		change.Ranges, count = append(change.Ranges, run.Start, run.End), count+run.End-run.Start
		condemned.Remove(run)
	}
	if change.Action == shardpb.LeaseChange_SETTLE {
		change.Bytes = count * guessedBytes
	}
	if chores.Ended[why], d.leaving = chores.Ended[why]+count, d.leaving+count; count > 0 {
		d.log(chores, change)
	}
}

// log also has the desk tended again afterwards.
func (d *desk) log(chores *Chores, change *shardpb.LeaseChange) {
	chores.Changes, chores.ranges = append(chores.Changes, change), chores.ranges+1+len(change.Ranges)/2
	d.s.office.logging = append(d.s.office.logging, d)
}

// settledAtMs is when the consumers of an earlier leader have had time to come back.
func (s *state) settledAtMs() int64 {
	status := s.office.status()
	if len(status.Voters)+len(status.Learners) == 1 {
		return 0
	}
	return s.nowMs() + (reclaimTime - time.Since(status.Since)).Milliseconds()
}
