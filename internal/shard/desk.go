package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

var (
	// ErrDropped means that a ledger's queue or group was deleted.
	ErrDropped = errors.New("deleted")
	// ErrInUse means that a consumer wants a queue for itself and others have it, or the reverse.
	ErrInUse = errors.New("in exclusive use")

	errDeskClosed = fmt.Errorf("%w: the queue is being lent afresh", replica.ErrUnavailable)
)

// A new leader lends nothing for so long, so that consumers can first say what they hold.
const reclaimTime = time.Second

// NoLimit is the value of a limit that is not set.
const NoLimit = -1

// Rules name a ledger, and say how its messages are lent. The first caller's count.
type Rules struct {
	LedgerID
	// MaxMessages and MaxBytes limit what is ready. Past them the oldest messages go, unless RefusesNew.
	MaxMessages, MaxBytes int64
	RefusesNew            bool
	MaxReturns            int64
	SingleConsumer        bool
	// DeadLetters keeps what expires or overflows until it has been moved. What came back too often is always kept.
	DeadLetters bool
	// ByKey lends a message only once all before it with the same key are settled; see Shard.Describe.
	ByKey bool
	// FIFO, which needs ByKey, says that messages are described by the stricter keys of a FIFO group.
	FIFO bool
}

// desk lends the messages of one ledger. It is guarded by state.mu. The methods
// that apply calls take a nil desk.
type desk struct {
	Rules
	s     *state
	l     *ledger
	q     *queue
	fault error // closes the desk at the end of a dispatch

	// ready is unsettled, and neither lent nor condemned. It counts below seen only.
	ready                  OffsetSet
	seen                   int64
	readyCount, readyBytes int64
	lanes                  []lane // by priority
	nextDeadlineMs         int64
	condemned              [reasons]OffsetSet // and not yet logged
	leaving                int64              // that were condemned, and are on their way to the log
	timers                 timers
	freed                  []int64   // from their timers
	keys                   *keyOrder // nil unless ByKey
	reserved               reservations

	seats       map[uint64]*Seat
	hungry      []*Seat // in the order in which they are served
	asking      []*Seat // that wait for an answer
	lost        []*Seat // oldest first
	picks       []*Seat // oldest first; some have ended
	waiters     map[*readyWaiter]struct{}
	consumers   int
	active      *Seat // the oldest consumer
	hadConsumer bool

	marking       *shardpb.LeaseMarks // on its way to the log
	stalled       bool                // by a mark
	lendsFromMs   int64
	toldAtMs      int64 // when a seat last heard that messages wait
	barredUntilMs int64
	usedAtMs      int64
	orderedAtMs   int64 // when it was last picked from by key
	dueMs         int64 // when it has chores, or endless
}

// lane is one priority of a desk.
type lane struct {
	ready int64
	next  int64 // none before it is ready
	// An earlier leader may have sent what is before doubtful, and nothing from sent on has gone out.
	doubtful, sent int64
	wantedMark     int64
}

// atDesk runs work under the lock, on the leader. It opens the desk if need be.
func (s *Shard) atDesk(ctx context.Context, rules Rules, work func(*desk) error) error {
	for {
		found := false
		err := s.locked(func() error {
			d, err := s.state.openDesk(rules)
			if found = d != nil; found {
				err = work(d)
			}
			return err
		})
		if found || err != nil {
			return err
		}
		var result int64
		err = s.replica.Do(ctx, Leases(rules.Change(shardpb.LeaseChange_SETTLE)), func(r Result) { result = r[0] })
		if err != nil {
			return fmt.Errorf("%w: %s", replica.ErrUnavailable, err.Error()) // it is safe to repeat
		} else if result == Refused {
			return ErrDropped
		}
	}
}

func (s *Shard) atOpenDesk(id LedgerID, work func(*desk)) {
	_ = s.locked(func() error { // a replica that has stopped has no desk
		if l := s.state.queues[id.Queue].ledger(id.Group); l != nil && l.desk != nil {
			work(l.desk)
		}
		return nil
	})
}

func (s *Shard) locked(work func() error) error {
	return s.replica.View(func() error {
		s.state.mu.Lock()
		defer s.state.mu.Unlock()
		return work()
	})
}

// openDesk returns nil if there is no ledger yet.
func (s *state) openDesk(rules Rules) (*desk, error) {
	status := s.office.status()
	if !s.office.isOpen() {
		if s.closeDesks(); !status.Serving {
			return nil, replica.ErrNotLeader
		}
		s.office.term = status.Term
	}
	q := s.queues[rules.Queue]
	l := q.ledger(rules.Group)
	if l == nil {
		return nil, nil //nolint:nilnil // as the comment says
	} else if l.desk != nil && (l.desk.ByKey || !rules.ByKey) && (l.desk.FIFO || !rules.FIFO) {
		return l.desk, nil
	}
	l.desk.close(errDeskClosed)
	d := &desk{
		Rules: rules, s: s, l: l, q: q, ready: offsetsOf(l.open.words(), l.open.tailFrom), seen: l.floor, lanes: make([]lane, 1),
		seats: map[uint64]*Seat{}, nextDeadlineMs: endless, dueMs: endless, usedAtMs: s.nowMs(), hadConsumer: l.marks.GetHadConsumer(),
	}
	l.desk, s.office.desks[d] = d, struct{}{}
	d.takeOver()
	d.dispatch()
	return l.desk, d.fault
}

func (d *desk) takeOver() {
	if d.ByKey {
		d.keys = newKeyOrder()
	}
	for priority, mark := range d.l.marks.GetUnsentFrom() {
		lane := d.lane(priority)
		lane.doubtful = min(mark, d.q.end)
		lane.sent, lane.wantedMark = lane.doubtful, mark
		if mark > d.l.floor {
			d.lendsFromMs = d.s.settledAtMs()
		}
	}
	for _, page := range d.q.lending.pages {
		page.earliestMs = endless
	}
	for run := range d.l.doomed.All() {
		d.take(run)
	}
	for offset, a := range d.l.attempts.all {
		d.take(single(offset))
		d.retime(offset, 0, a.untilMs)
		d.putBack(offset)
	}
	d.schedule(0)
}

func (d *desk) lane(priority int) *lane {
	for len(d.lanes) <= priority {
		d.lanes = append(d.lanes, lane{})
	}
	return &d.lanes[priority]
}

func (d *desk) close(why error) {
	if d == nil || d.l.desk != d {
		return
	}
	d.l.desk, d.fault = nil, why
	d.s.office.agenda.Delete(d)
	delete(d.s.office.desks, d)
	for _, seat := range d.seats {
		seat.end(why)
	}
	for w := range d.waiters {
		replica.Signal(w.wake)
	}
}

// dispatch brings the desk up to date. A message that has just come is offered before it
// can expire or push another out.
func (d *desk) dispatch() {
	if !d.s.office.isOpen() {
		d.close(replica.ErrNotLeader)
		return
	}
	nowMs := d.s.nowMs()
	d.wakeTimers(nowMs)
	d.lapsePicks(nowMs)
	reclaiming := nowMs < d.lendsFromMs // what seems ready may be on loan
	current := reclaiming || d.stalled || d.expire(nowMs)
	if d.keys == nil {
		d.see(d.q.stable())
	}
	if reclaiming {
		d.schedule(d.lendsFromMs)
	} else if current {
		d.lend(nowMs)
	}
	if !d.stalled && !reclaiming {
		d.expire(nowMs)
		d.shed()
	}
	d.schedule(d.keysDueMs())
	d.wakeWaiters(nowMs)
	if d.fault != nil {
		d.close(d.fault)
	}
}

// see counts the messages up to an offset as ready, unless they are taken.
func (d *desk) see(until int64) {
	for run := range d.ready.Runs(Bounds{d.seen, until}) {
		d.account(run, 1)
	}
	d.seen = max(d.seen, until)
}

// account adds ready messages to the sums, or with a sign of -1 takes them out.
func (d *desk) account(run Bounds, sign int64) {
	d.readyCount += sign * (run.End - run.Start)
	for _, page := range d.q.lending.pagesFrom(run.Start) {
		if page.Start >= run.End {
			return
		}
		for _, row := range d.rows(page, run.Start) {
			if row.offset >= run.End {
				return
			}
			first, lane := max(row.offset, run.Start), d.lane(int(row.priority))
			count := sign * (min(row.bounds().End, run.End) - first)
			lane.ready, d.readyBytes = lane.ready+count, d.readyBytes+count*int64(row.bodyBytes)
			if sign < 0 {
				continue
			} else if lane.next = min(lane.next, first); lane.ready == count {
				lane.next = first
			}
			if row.deadlineMs != 0 {
				page.earliestMs, d.nextDeadlineMs = min(page.earliestMs, row.deadlineMs), min(d.nextDeadlineMs, row.deadlineMs)
			}
		}
	}
}

func (d *desk) rows(page *termsPage, from int64) []termsRow {
	rows, err := d.s.rowsOf(d.Queue, page, from)
	d.fault = cmp.Or(d.fault, err)
	return rows
}

// take makes messages no longer ready.
func (d *desk) take(within Bounds) {
	for run := range d.ready.Runs(Bounds{within.Start, min(within.End, d.seen)}) {
		d.account(run, -1)
	}
	d.ready.Remove(within)
}

// putBack finds the place of a message that nobody holds any more.
func (d *desk) putBack(offset int64) {
	switch a := d.l.attempts.get(offset); {
	case d.timers.has(offset, a.untilMs) || !d.l.open.has(offset) || d.l.doomed.has(offset) || d.ready.has(offset) || d.keys.isWaiting(offset):
	case d.MaxReturns != NoLimit && int64(a.count) > d.MaxReturns && !a.acked:
		d.condemn(single(offset), ReturnedTooOften)
	default:
		if d.ready.Add(single(offset)); offset < d.seen {
			d.account(single(offset), 1)
		}
	}
}

// settled is called before the ledger changes.
func (d *desk) settled(run Bounds) {
	if d == nil {
		return
	}
	d.take(run)
	for i := range d.condemned {
		d.condemned[i].Remove(run)
	}
	if d.keys != nil {
		d.advanceKeys(run)
	}
	if len(d.l.dooms) > 0 {
		d.schedule(0) // there may be room for more
	}
}

func (d *desk) doomed(offset int64) {
	if d != nil {
		d.take(single(offset))
		d.leaving = max(d.leaving-1, 0)
		d.schedule(0)
	}
}

// endLoans is called after the ledger has changed.
func (d *desk) endLoans(holder uint64, within Bounds) {
	if d == nil || d.seats[holder] == nil {
		return
	}
	seat := d.seats[holder]
	for run := range seat.held.Runs(within) {
		for open := range d.l.open.Runs(run) {
			for offset := open.Start; offset < open.End; offset++ {
				d.putBack(offset)
			}
		}
	}
	if seat.held.Remove(within); seat.returning && seat.held.IsEmpty() {
		d.unseat(seat)
	}
}

func without(seats []*Seat, seat *Seat) []*Seat {
	return slices.DeleteFunc(seats, func(other *Seat) bool { return other == seat })
}
