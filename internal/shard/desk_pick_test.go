package shard

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// backlog is a queue of one large record, whose keys are computed.
type backlog struct {
	*harness
	keyOf func(offset int64) uint64
	read  int64
	gone  Bounds // as by compaction
}

func (h *harness) backlog(count int, keyOf func(int64) uint64) *backlog {
	var a Append
	a.Add(1, &message.Record{Count: count})
	h.do(a.Command())
	h.setCursor(shardpb.SetCursors_BEGIN, 1, 0)
	return &backlog{harness: h, keyOf: keyOf}
}

func (h *harness) pick(count int, fifo bool) *Pick {
	h.tend()
	return ask(h, &Pick{Group: 7, Queues: []message.Place{{Queue: 1}}, Holder: rand.Uint64(), MaxCount: count, MaxReturns: NoLimit, FIFO: fifo})
}

func (h *harness) lend(pick *Pick, duration time.Duration) []int64 {
	change := groupRules.Change(shardpb.LeaseChange_LEND)
	change.Holder, change.Token, change.NowMs, change.ForMs = pick.Holder, uint32(pick.Holder), time.Now().UnixMilli(), duration.Milliseconds()
	for _, m := range pick.Picked[0].Messages {
		change.Receipts = append(change.Receipts, &shardpb.LeaseChange_Receipt{Offset: m.Offset, Attempts: m.Attempts, UntilMs: m.UntilMs, Behind: m.Behind})
	}
	return h.do(Leases(change))
}

func (b *backlog) describe() {
	for reads := b.Unkeyed(groupRules.LedgerID); len(reads) > 0; reads = b.Unkeyed(groupRules.LedgerID) {
		for _, read := range reads {
			var keyed []Keyed
			for _, run := range read.Only {
				for offset := run.Start; offset < min(run.End, b.state.bounds(1).End); offset++ {
					if !b.gone.has(offset) {
						keyed = append(keyed, Keyed{offset, b.keyOf(offset)})
					}
				}
			}
			b.read += int64(len(keyed))
			b.Describe(read, endless, keyed)
		}
	}
}

// drain settles all keys but the stuck ones, and requires each to come in order.
func (b *backlog) drain(isStuck func(key uint64) bool, want int) {
	b.t.Helper()
	last, got := map[uint64]int64{}, 0
	for idle := 0; idle < 5; idle++ {
		pick := b.pick(1000, true)
		if b.describe(); len(pick.Picked) == 0 {
			time.Sleep(time.Second)
			continue
		}
		idle = 0
		b.lend(pick, time.Hour)
		settle := groupRules.Change(shardpb.LeaseChange_SETTLE)
		for _, m := range pick.Picked[0].Messages {
			if key := b.keyOf(m.Offset); m.Offset < last[key] {
				b.t.Fatalf("offset %d of key %d came after %d", m.Offset, key, last[key]-1)
			} else if last[key] = m.Offset + 1; !isStuck(key) {
				settle.Ranges, got = append(settle.Ranges, m.Offset, m.Offset+1), got+1
			}
		}
		b.do(Leases(settle))
		b.atOpenDesk(groupRules.LedgerID, func(d *desk) {
			if known := len(d.keys.keyed); known > 2*maxKeyed {
				b.t.Errorf("the desk knows %d messages", known)
			}
		})
	}
	if got != want {
		b.t.Fatalf("settled %d, want %d", got, want)
	}
}

func TestStuckKeysHoldUpNoOtherHoweverMuchWaitsBehindThem(t *testing.T) {
	for _, stuck := range []uint64{1, 100} {
		inShard(t, func(t *testing.T, h *harness) {
			const total, others = 250_000, 2500
			b := h.backlog(total, func(offset int64) uint64 {
				if offset%100 == 99 {
					return 1000 + uint64(offset%7)
				}
				return uint64(offset/100) % stuck
			})
			b.drain(func(key uint64) bool { return key < 1000 }, others)
			time.Sleep(time.Hour)
			b.drain(func(uint64) bool { return false }, total-others)
			if b.read > 10*total {
				t.Errorf("read %d keys for %d messages", b.read, total)
			}
			b.atOpenDesk(groupRules.LedgerID, func(d *desk) {
				if k := d.keys; len(k.lines)+len(k.keyed)+len(k.drained)+k.long > 0 || k.parkedCount != 0 {
					t.Errorf("left over: %+v", k)
				}
			})
		})
	}
}

func TestAParkedMessageThatCompactionTookIsSettledToo(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		const total = 2 * maxLine
		b := h.backlog(total, func(int64) uint64 { return 1 })
		h.pick(1, true)
		b.describe()
		b.gone = Bounds{maxLine + 10, total - 10}
		for range 30 {
			if pick := h.pick(1000, true); len(pick.Picked) > 0 {
				settle := groupRules.Change(shardpb.LeaseChange_SETTLE)
				for _, m := range pick.Picked[0].Messages {
					settle.Ranges = append(settle.Ranges, m.Offset, m.Offset+1)
				}
				h.do(Leases(settle))
			}
			b.describe()
		}
		if cursor := ask(h, &QueueStatus{Queue: 1, Group: 7}).Cursor.Offset; cursor != total {
			t.Fatalf("the cursor is stuck at %d", cursor)
		}
	})
}

func TestOnlyOneOfTwoPicksOfAMessageBecomesALease(t *testing.T) {
	inShard(t, func(_ *testing.T, h *harness) {
		b := h.backlog(3, func(int64) uint64 { return 1 })
		h.pick(3, true)
		b.describe()
		slow := h.pick(3, true)
		time.Sleep(pickMs * time.Millisecond)
		h.expectResult(h.lend(h.pick(1, true), time.Minute), 0)
		h.expectResult(h.lend(slow, time.Minute), StaleReceipt, StaleReceipt, StaleReceipt)
	})
}

func TestAConsumerThatNeverAcksIsLentOnlySoMuch(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		h.backlog(2*maxTimedLoans, nil)
		lent := 0
		for pick := h.pick(2000, false); len(pick.Picked) > 0; pick = h.pick(2000, false) {
			lent += len(h.lend(pick, time.Minute))
		}
		time.Sleep(time.Minute)
		if again := h.pick(1, false).Picked; lent != maxTimedLoans || again[0].Messages[0].Offset != 0 {
			t.Fatalf("lent %d, and then %v", lent, again)
		}
	})
}
