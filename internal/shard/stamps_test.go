package shard

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

func (h *harness) sendStamped(stamp Stamp, records int) []int64 {
	var a Append
	for range records {
		a.Add(1, &message.Record{Count: 1, Body: make([]byte, 2000)})
	}
	stamp.Scope = 1
	a.Stamped(stamp)
	return h.do(a.Command())
}

func (h *harness) void(source uint64, number int64) []int64 {
	return h.do(Control(&shardpb.Command{Kind: &shardpb.Command_VoidStamp{VoidStamp: &shardpb.VoidStamp{Scope: 1, Source: source, Number: number}}}))
}

func TestAStampStoresOnceOrNeverThroughSealsAndPowerCuts(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		random := rand.New(rand.NewPCG(1, 0))
		var last [4]struct {
			number  int64
			offsets []int64
		}
		var end int64
		for step := range 600 {
			source := random.IntN(len(last))
			known, records := &last[source], 1+random.IntN(2)
			number := max(known.number+random.Int64N(4)-1, 1)
			var got, want []int64
			switch choice := random.IntN(20); {
			case choice == 0:
				h.powerCut(random)
			case choice < 5:
				if number > known.number {
					known.number, known.offsets = number, nil
				}
				got, want = h.void(uint64(source), number), []int64{known.number, int64(len(known.offsets))}
			default:
				if number > known.number {
					known.number, known.offsets, end = number, []int64{end, end + 1}[:records], end+int64(records)
				}
				if want = known.offsets; number < known.number || len(want) != records {
					want = slices.Repeat([]int64{StaleStamp}, records)
				}
				got = h.sendStamped(Stamp{Source: uint64(source), Number: number, Lasting: source%2 == 0}, records)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("step %d: got %v, want %v", step, got, want)
			}
		}
		if read := ask(h, &Read{Queue: 1, MaxCount: 1000, MaxBytes: 4 << 20}); ask(h, &QueueStatus{Queue: 1}).End != end || len(read.Records[0].Payload) != 2000 {
			t.Fatalf("the queue does not hold its %d records", end)
		}
	})
}

func TestOnlyALastingSourceIsRememberedForEver(t *testing.T) {
	inShard(t, func(t *testing.T, h *harness) {
		expect := func(why string, stamp Stamp, want int64) {
			t.Helper()
			if got := h.sendStamped(stamp, 1)[0]; got != want {
				t.Fatalf("%s: got %d, want %d", why, got, want)
			}
		}
		h.state.stamps.limit = 2 * sourceWords
		expect("lasting", Stamp{Source: 1, Number: 1, Lasting: true}, 0)
		expect("past half of the room", Stamp{Source: 2, Number: 1, Lasting: true}, TooManySources)
		expect("passing", Stamp{Source: 3, Number: 1}, 1)
		expect("while all are recent", Stamp{Source: 4, Number: 1}, TooManySources)
		expect("a known one meanwhile", Stamp{Source: 3, Number: 2}, 2)
		time.Sleep(minProducerLifeMs * time.Millisecond)
		expect("once one is idle", Stamp{Source: 4, Number: 1}, 3)

		time.Sleep((sourceLifeMs + 1) * time.Millisecond)
		h.powerCut(rand.New(rand.NewPCG(1, 0)))
		h.void(1, 1)
		expect("a week later", Stamp{Source: 1, Number: 1}, 0)
		expect("its next", Stamp{Source: 1, Number: 2}, 4)
		h.drop(&shardpb.Drop{Queues: []uint64{1}})
		expect("of a deleted topic", Stamp{Source: 1, Number: 2}, Refused)
		if words := h.state.stamps.words; words != 0 {
			t.Errorf("%d words are still taken", words)
		}
	})
}
