package shard

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

var groupRules = Rules{LedgerID: LedgerID{7, 1}, MaxMessages: NoLimit, MaxBytes: NoLimit, MaxReturns: NoLimit}

func (h *harness) tend() {
	for chores := h.Tend(time.Now()); len(chores.Changes) > 0; chores = h.Tend(time.Now()) {
		h.do(Leases(chores.Changes...))
	}
}

func (h *harness) sit(rules Rules, holder uint64, held ...Bounds) *Seat {
	seat, err := h.Sit(h.t.Context(), Claim{Rules: rules, Holder: holder, Held: held})
	must(h.t, err)
	return seat
}

// take returns a receipt for each message that a seat is lent now.
func (h *harness) take(seat *Seat, count int64) (receipts []*shardpb.LeaseChange_Receipt) {
	h.tend()
	seat.Demand(Demand{More: count, Once: true})
	h.tend()
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Millisecond)
	defer cancel()
	offer, err := seat.Next(ctx)
	must(h.t, err)
	for _, grant := range offer.Grants {
		for offset := grant.Start; offset < grant.End; offset++ {
			receipts = append(receipts, &shardpb.LeaseChange_Receipt{Offset: offset, Attempts: grant.Attempts})
		}
	}
	return receipts
}

func (h *harness) expectLent(got []*shardpb.LeaseChange_Receipt, offsets ...int64) {
	h.t.Helper()
	if !slices.EqualFunc(got, offsets, func(r *shardpb.LeaseChange_Receipt, offset int64) bool { return r.Offset == offset }) {
		h.t.Fatalf("lent %v, want offsets %v", got, offsets)
	}
}

func (h *harness) expectResult(got []int64, want ...int64) {
	h.t.Helper()
	if !slices.Equal(got, want) {
		h.t.Fatalf("result %v, want %v", got, want)
	}
}

func TestAKeyWaitsOnlyForItself(t *testing.T) {
	inShard(t, func(_ *testing.T, h *harness) {
		rules := groupRules
		rules.ByKey = true
		h.send(1, "a1", "b1", "a2", "none", "b2", "a3")
		describe := func() {
			h.Describe(h.Unkeyed(rules.LedgerID)[0], 6, []Keyed{{0, 'a'}, {1, 'b'}, {2, 'a'}, {4, 'b'}, {5, 'a'}})
		}
		seat := h.sit(rules, 1)
		h.expectLent(h.take(seat, 9))
		describe()
		h.expectLent(h.take(seat, 9), 0, 1, 3)
		h.do(Leases(rules.Change(shardpb.LeaseChange_SETTLE, single(1), single(3))))
		h.expectLent(h.take(seat, 9), 4)

		h.powerCut(rand.New(rand.NewPCG(1, 0)))
		seat = h.sit(rules, 1, single(0), single(4))
		describe()
		h.expectLent(h.take(seat, 9))
		h.do(Leases(rules.Change(shardpb.LeaseChange_SETTLE, single(0))))
		h.expectLent(h.take(seat, 9), 2)
	})
}

func TestALedgerAndItsCursorFollowEachOther(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		h.send(1, "a", "b", "c", "d", "e")
		seat := h.sit(groupRules, 1)
		h.do(Leases(groupRules.Change(shardpb.LeaseChange_SETTLE, single(0), single(2))))
		h.expectResult([]int64{ask(h, &QueueStatus{Queue: 1, Group: 7}).Cursor.Offset}, 1)
		h.setCursor(shardpb.SetCursors_COMMIT, 1, 2)
		h.expectResult([]int64{ask(h, &QueueStatus{Queue: 1, Group: 7}).Cursor.Offset}, 3)
		h.expectLent(h.take(seat, 1), 3)
		h.setCursor(shardpb.SetCursors_SEEK, 1, 1)
		if _, err := seat.Next(t.Context()); err == nil {
			t.Fatal("a seat outlasted a seek")
		}
		h.expectLent(h.take(h.sit(groupRules, 1), 9), 1, 2, 3, 4)
		h.drop(&shardpb.Drop{Groups: []uint64{7}})
		if _, err := h.Sit(t.Context(), Claim{Rules: groupRules}); !errors.Is(err, ErrDropped) {
			t.Fatal(err)
		}
	})
}

func TestALostSeatsLoansComeBackAsTriedUnlessItReturns(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		h.send(1, "a", "b", "c")
		lost, other := h.sit(groupRules, 1), h.sit(groupRules, 2)
		h.expectLent(h.take(lost, 2), 0, 1)
		lost.Lose()
		lost = h.sit(groupRules, 1, single(0))
		h.expectLent(h.take(other, 9), 1, 2)
		lost.Lose()
		h.expectLent(h.take(other, 9))
		time.Sleep(lostSeatMs * time.Millisecond)
		if back := h.take(other, 9); len(back) != 1 || back[0].Offset != 0 || back[0].Attempts != 1 {
			t.Fatalf("lent %v", back)
		}
	})
}

func TestATicketIsGoodOnceInEachQueue(t *testing.T) {
	inShard(t, func(_ *testing.T, h *harness) {
		send := func(queue message.QueueID, number, floor int64) int64 {
			var a Append
			a.Add(queue, &message.Record{Count: 1, Ticket: message.Ticket{Source: 9, Number: number, Floor: floor}})
			h.do(a.Command())
			return ask(h, &QueueStatus{Queue: queue}).End
		}
		h.expectResult([]int64{send(1, 3, 1), send(1, 2, 1), send(1, 3, 1), send(2, 3, 1), send(1, 5, 4)}, 1, 2, 2, 1, 3)
		ask(h, &Seal{})
		h.powerCut(rand.New(rand.NewPCG(1, 0)))
		h.expectResult([]int64{send(1, 2, 1), send(1, 5, 4), send(1, 4, 4)}, 3, 3, 4)
	})
}

func TestNothingIsLentWhileTooManyDeadLettersWait(t *testing.T) {
	inShard(t, func(_ *testing.T, h *harness) {
		var a Append
		a.Add(1, &message.Record{Count: maxRejectedDooms + 1})
		h.do(a.Command())
		seat := h.sit(groupRules, 1)
		h.do(Leases(groupRules.Change(shardpb.LeaseChange_DOOM, Bounds{0, maxRejectedDooms})))
		h.expectLent(h.take(seat, 9))
		h.do(Leases(groupRules.Change(shardpb.LeaseChange_SETTLE, single(0))))
		h.expectLent(h.take(seat, 9), maxRejectedDooms)
	})
}

func TestAShardThatLostItsLogGivesOutNewTickets(t *testing.T) {
	var numbers []int64
	for _, later := range []time.Duration{0, time.Second} {
		inShard(t, func(_ *testing.T, h *harness) {
			time.Sleep(later)
			h.send(1, "a")
			h.sit(groupRules, 1)
			h.do(Leases(groupRules.Change(shardpb.LeaseChange_DOOM, single(0))))
			numbers = append(numbers, h.Doomed(groupRules.LedgerID, 1)[0].Ticket.Number)
		})
	}
	if numbers[1] <= numbers[0] {
		t.Fatalf("tickets %v", numbers)
	}
}

// A replica that restarts must write the same checkpoints as one that does not.
func TestARestartLeavesNoTraceInTheCheckpointsOfLedgers(t *testing.T) {
	var hashes []uint64
	for restartAt := range 7 {
		inShard(t, func(_ *testing.T, h *harness) {
			own := LedgerID{Queue: 2}
			for i, step := range []func(){
				func() {
					h.send(1, "a", "b")
					h.do(Leases(groupRules.Change(shardpb.LeaseChange_SETTLE, single(1))))
				},
				func() {
					var a Append
					for range 3 {
						a.AddIf(2, &message.Record{Count: 1}, &Conditions{Terms: message.Terms{Priority: 1}})
					}
					h.do(a.Command())
					h.do(Leases(own.Change(shardpb.LeaseChange_DOOM, Bounds{0, 2}), own.Change(shardpb.LeaseChange_RETURN, single(2))))
				},
				func() { h.drop(&shardpb.Drop{Groups: []uint64{7}}) },
				func() { h.do(Leases(own.Change(shardpb.LeaseChange_SETTLE, single(1)))) },
				func() { h.do(Leases(own.Change(shardpb.LeaseChange_SETTLE, Bounds{0, 3}))) },
				func() { h.drop(&shardpb.Drop{Queues: []uint64{1, 2}}) },
			} {
				// Either way the log gets the same entries, at the same times.
				if i == restartAt {
					must(t, h.Close())
					h.start()
				} else {
					h.do(Leases())
				}
				time.Sleep(time.Until(time.Now().Truncate(5 * time.Second).Add(5 * time.Second)))
				step()
				ask(h, &Seal{})
			}
			hashes = append(hashes, h.replica.Position().Checkpoint.Hash)
		})
	}
	if len(slices.Compact(slices.Clone(hashes))) != 1 {
		t.Fatal(hashes)
	}
}
