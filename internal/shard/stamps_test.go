package shard

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

func stamped(stamp Stamp, records int) Command {
	var a Append
	for range records {
		a.Add(1, &message.Record{Count: 1, Body: make([]byte, 2000)})
	}
	stamp.Scope = 1
	a.Stamped(stamp)
	return a.Command()
}

func void(source uint64, number int64) Command {
	return Control(&shardpb.Command{Kind: &shardpb.Command_VoidStamp{VoidStamp: &shardpb.VoidStamp{Scope: 1, Source: source, Number: number}}})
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
				got, want = h.do(void(uint64(source), number)), []int64{known.number, int64(len(known.offsets))}
			default:
				if number > known.number {
					known.number, known.offsets, end = number, []int64{end, end + 1}[:records], end+int64(records)
				}
				if want = known.offsets; number < known.number || len(want) != records {
					want = slices.Repeat([]int64{StaleStamp}, records)
				}
				got = h.do(stamped(Stamp{Source: uint64(source), Number: number, Lasting: source%2 == 0}, records))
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

func TestALastingVoidIsRememberedForEver(t *testing.T) {
	s, _, _ := emptyState(t)
	_, err := s.Apply(replica.Stamp{}, Control(&shardpb.Command{Kind: &shardpb.Command_VoidStamp{VoidStamp: &shardpb.VoidStamp{Scope: 1, Source: 1, Number: 1, Lasting: true}}}))
	must(t, err)
	for _, step := range [][2]int64{{2, 0}, {1, StaleStamp}} { // a newcomer has idle sources forgotten
		got, err := s.Apply(replica.Stamp{TimeMs: 100 * sourceLifeMs}, stamped(Stamp{Source: uint64(step[0]), Number: 1}, 1))
		if must(t, err); got[0] != step[1] {
			t.Errorf("source %d: got %d, want %d", step[0], got[0], step[1])
		}
	}
}

func TestOnlyALastingSourceIsRememberedForEver(t *testing.T) {
	s, _, _ := emptyState(t)
	s.stamps.limit = 2 * sourceWords
	var now replica.Stamp
	apply := func(command Command) []int64 {
		result, err := s.Apply(now, command)
		must(t, err)
		return result
	}
	expect := func(why string, stamp Stamp, want int64) {
		t.Helper()
		if got := apply(stamped(stamp, 1))[0]; got != want {
			t.Fatalf("%s: got %d, want %d", why, got, want)
		}
	}
	expect("lasting", Stamp{Source: 1, Number: 1, Lasting: true}, 0)
	expect("past half of the room", Stamp{Source: 2, Number: 1, Lasting: true}, TooManySources)
	expect("passing", Stamp{Source: 3, Number: 1}, 1)
	expect("while all are recent", Stamp{Source: 4, Number: 1}, TooManySources)
	expect("a known one meanwhile", Stamp{Source: 3, Number: 2}, 2)
	now.TimeMs += minProducerLifeMs
	expect("once one is idle", Stamp{Source: 4, Number: 1}, 3)

	now.TimeMs += 100 * sourceLifeMs
	expect("a newcomer years later", Stamp{Source: 5, Number: 1}, 4)
	expect("a repeat years later", Stamp{Source: 1, Number: 1}, 0)
	apply(void(1, 2))
	now.TimeMs += sourceLifeMs
	expect("another newcomer", Stamp{Source: 6, Number: 1}, 5)
	expect("a week after a void", Stamp{Source: 1, Number: 2}, StaleStamp)
	apply(Control(&shardpb.Command{Kind: &shardpb.Command_Drop{Drop: &shardpb.Drop{Queues: []uint64{1}}}}))
	expect("of a deleted topic", Stamp{Source: 1, Number: 3}, Refused)
	if words := s.stamps.lastingWords; words != 0 {
		t.Errorf("%d words are still taken", words)
	}
}
