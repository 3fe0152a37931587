package broker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// sendKeyed takes each message's group and tag from its body, up to the first '-'.
func (h *harness) sendKeyed(q Queue, bodies ...string) {
	for part := range slices.Chunk(bodies, 10_000) {
		var batch Batch
		for _, body := range part {
			key, _, _ := strings.Cut(body, "-")
			m := &message.Message{Body: []byte(body), Tag: []byte(key), Headers: []message.Header{{Name: []byte(rocketmq.PropertyMessageGroup), Value: []byte(key)}}}
			must(h.t, h.Add(&batch, q, ok(Encode(m))))
		}
		ok(h.SendAndWait(h.t.Context(), &batch))
	}
}

func (h *harness) leaseRequest(q Queue, count int) LeaseRequest {
	return LeaseRequest{
		Group: h.subscribe("billing", q.Topic.Name), Queues: []Queue{q}, MaxCount: count, MaxBytes: 1 << 20,
		For: 10 * time.Second, Wait: 100 * time.Millisecond, MaxRetries: -1,
	}
}

func (h *harness) lease(request LeaseRequest) *Leases {
	h.t.Helper()
	var leases Leases
	must(h.t, h.Lease(h.t.Context(), request, &leases))
	return &leases
}

// expectLeased takes bodies with their attempts, such as "a-1:1 b-1:2".
func (h *harness) expectLeased(request LeaseRequest, want string) *Leases {
	h.t.Helper()
	leases := h.lease(request)
	var got []string
	for _, m := range leases.Messages {
		got = append(got, fmt.Sprint(bodyOf(&m.Stored), ":", m.Attempt))
	}
	if strings.Join(got, " ") != want {
		h.t.Fatalf("leased %q, want %q", got, want)
	}
	return leases
}

func (l *Leases) change(at int, action LeaseAction) LeaseChange {
	return LeaseChange{Queue: l.Messages[at].In, Offset: l.Messages[at].Offset, Token: l.Token, Action: action}
}

func (h *harness) expectChange(g *catalog.Group, change LeaseChange, want error) {
	h.t.Helper()
	if err := h.ChangeLeasesAndWait(h.t.Context(), g, []LeaseChange{change})[0]; !errors.Is(err, want) {
		h.t.Fatalf("%+v: %v, want %v", change, err, want)
	}
}

func (h *harness) ackAll(g *catalog.Group, leases *Leases) {
	h.t.Helper()
	var changes []LeaseChange
	for i := range leases.Messages {
		changes = append(changes, leases.change(i, AckLease))
	}
	must(h.t, errors.Join(h.ChangeLeasesAndWait(h.t.Context(), g, changes)...))
}

func TestALeaseOutlastsARestartAndOnlyItsOwnReceiptEndsIt(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "a", "b", "c", "d")
		r := h.leaseRequest(q, 3)
		first := h.expectLeased(r, "a:1 b:1 c:1")
		h.expectChange(r.Group, first.change(1, AckLease), nil)
		h.expectChange(r.Group, first.change(1, AckLease), ErrSpentLease)
		renewal := first.change(2, RenewLease)
		renewal.For, renewal.NewToken = time.Minute, 7
		h.expectChange(r.Group, renewal, nil)

		h.expectChange(r.Group, first.change(2, AckLease), ErrStaleLease)
		h.expectChange(h.subscribe("other", "orders"), first.change(0, AckLease), ErrStaleLease)
		for _, offset := range []int64{-1, 3, 99} {
			h.expectChange(r.Group, LeaseChange{Queue: q, Offset: offset, Token: first.Token}, ErrStaleLease)
			h.expectChange(r.Group, LeaseChange{Queue: q, Offset: offset}, ErrStaleLease)
		}
		if p := ok(h.Progress(t.Context(), r.Group))[0]; p.Lag != 3 || p.Leased != 2 {
			t.Fatalf("%+v", p)
		}

		h.powerCut()
		h.Unsend(r.Group, h.expectLeased(r, "d:1"))
		h.ackAll(r.Group, h.expectLeased(r, "d:1"))
		time.Sleep(11 * time.Second)
		h.expectChange(r.Group, first.change(0, AckLease), ErrStaleLease)
		again := h.expectLeased(r, "a:2")
		must(t, h.ReleaseLeases(t.Context(), r.Group, r.Queues, again.Token))
		h.ackAll(r.Group, h.expectLeased(r, "a:3"))
		h.expectChange(r.Group, LeaseChange{Queue: q, Offset: 2, Token: 7}, nil)
		if cursor := ok(h.Cursor(t.Context(), r.Group, q)); cursor.Offset != 4 {
			t.Fatalf("%+v", cursor)
		}
	})
}

func TestASeekLendsAgainWhatWasSettledBeyondIt(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "a", "b")
		r := h.leaseRequest(q, 9)
		old := h.expectLeased(r, "a:1 b:1")
		h.expectChange(r.Group, old.change(1, AckLease), nil)
		ok(h.Seek(t.Context(), r.Group, []Position{{q, 0}}))
		h.expectLeased(r, "a:1 b:1")
		h.expectChange(r.Group, old.change(0, AckLease), ErrStaleLease)
	})
}

func TestAKeyIsLentAgainFromItsFirstUnackedMessage(t *testing.T) {
	inBroker(t, func(_ *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "a-1", "b-1", "a-2", "a-3", "b-2", "a-4", "c-1")
		r := h.leaseRequest(q, 3)
		r.FIFO = true
		first := h.expectLeased(r, "a-1:1 a-2:1 a-3:1")
		h.ackAll(r.Group, h.expectLeased(r, "b-1:1 b-2:1 c-1:1"))
		h.expectChange(r.Group, first.change(2, AckLease), nil)
		h.expectChange(r.Group, first.change(1, AckLease), nil)
		h.expectLeased(r, "")
		time.Sleep(10 * time.Second)
		h.expectLeased(r, "a-1:2 a-2:2 a-3:2")
		time.Sleep(10 * time.Second)
		last := h.expectLeased(r, "a-1:3 a-2:2 a-3:2")
		h.expectChange(r.Group, last.change(2, AckLease), nil)
		h.powerCut()
		h.expectChange(r.Group, last.change(1, AckLease), nil)
		h.expectLeased(r, "")
		h.expectChange(r.Group, last.change(0, AckLease), nil)
		h.sendKeyed(q, "d-1")
		r.OneKey = true
		h.expectLeased(r, "a-4:1")
	})
}

func TestADeadLetterInTheMiddleOfAKeyLetsNoAckOvertake(t *testing.T) {
	for _, firstEnds := range []LeaseAction{AckLease, ReleaseLease} {
		inBroker(t, func(_ *testing.T, h *harness) {
			q := h.queue("orders")
			h.sendKeyed(q, "a-1", "a-2", "a-3", "a-4")
			r := h.leaseRequest(q, 9)
			r.FIFO = true
			first := h.expectLeased(r, "a-1:1 a-2:1 a-3:1 a-4:1")
			h.expectChange(r.Group, first.change(2, AckLease), nil)
			h.expectChange(r.Group, first.change(1, RejectLease), nil)
			h.expectLeased(r, "")
			h.expectChange(r.Group, first.change(3, AckLease), nil)
			if h.expectChange(r.Group, first.change(0, firstEnds), nil); firstEnds == AckLease {
				h.expectLeased(r, "")
			} else {
				h.expectLeased(r, "a-1:2 a-3:2 a-4:2")
			}
		})
	}
}

func TestAMessageComesAgainIfTheOneInFrontWentToAnotherConsumer(t *testing.T) {
	inBroker(t, func(_ *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "a-1", "a-2", "a-3")
		r := h.leaseRequest(q, 9)
		r.FIFO = true
		first := h.expectLeased(r, "a-1:1 a-2:1 a-3:1")
		h.expectChange(r.Group, first.change(0, ReleaseLease), nil)
		h.ackAll(r.Group, h.expectLeased(r, "a-1:2"))
		h.powerCut()
		h.expectChange(r.Group, first.change(1, AckLease), nil) // whose work may have come before that of a-1
		h.expectChange(r.Group, first.change(2, AckLease), nil)
		h.expectLeased(r, "a-2:2 a-3:2")
	})
}

func TestARestartMakesNoDeadLetterOfAnAckThatWaits(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "a-1", "a-2")
		r := h.leaseRequest(q, 9)
		r.FIFO, r.MaxRetries = true, 0
		first := h.expectLeased(r, "a-1:1 a-2:1")
		h.expectChange(r.Group, first.change(1, AckLease), nil)
		h.powerCut()
		h.expectLeased(r, "")
		h.expectChange(r.Group, first.change(0, AckLease), nil)
		if h.expectLeased(r, ""); h.KnownTopic(catalog.DeadLetterPrefix+r.Group.Name) != nil {
			t.Fatal("there is a dead letter")
		}
	})
}

func TestAFIFOGroupKeepsTheOrderOfAQueueWithoutMessageGroups(t *testing.T) {
	inBroker(t, func(_ *testing.T, h *harness) {
		q := h.queue("orders")
		h.send(q, "1", "2", "3")
		r := h.leaseRequest(q, 2)
		r.FIFO = true
		first := h.expectLeased(r, "1:1 2:1")
		h.expectLeased(r, "")
		h.ackAll(r.Group, first)
		h.expectLeased(r, "3:1")
	})
}

func TestALeasedMessageEndsAsADeadLetterAndComesBackByARedrive(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		q, other := h.queue("orders"), h.queue("refunds")
		h.sendKeyed(q, "a-1", "a-2", "a-3")
		r := h.leaseRequest(q, 2)
		r.Group = h.subscribe("a name for Kafka", "orders")
		r.FIFO, r.Retries, r.MaxRetries, r.Wait = true, true, 1, time.Minute
		h.expectLeased(r, "a-1:1 a-2:1")
		h.expectLeased(r, "a-1:2 a-2:2")
		last := h.expectLeased(r, "a-2:2 a-3:1")
		h.expectChange(r.Group, last.change(0, RejectLease), nil)
		h.expectChange(r.Group, last.change(1, AckLease), nil)
		h.expectLeased(r, "")

		var dead []string
		must(t, h.Redrive(t.Context(), DeadLetterFilter{Group: r.Group.Name}, 0, func(d *DeadLetter, err error) error {
			dead = append(dead, fmt.Sprint(d.Topic, " ", d.Reason, " ", d.Tries))
			return err
		}))
		if !slices.Equal(dead, []string{"orders retries-exhausted 2", "orders rejected 2"}) {
			t.Fatal(dead)
		}
		elsewhere := r
		elsewhere.Queues = []Queue{other}
		h.expectLeased(elsewhere, "")
		h.expectLeased(r, "a-1:1 a-2:1")
	})
}

func TestAFilterSettlesOnlyWhatNoMemberWants(t *testing.T) {
	for _, fifo := range []bool{false, true} {
		inBroker(t, func(t *testing.T, h *harness) {
			q := h.queue("orders")
			h.sendKeyed(q, slices.Concat([]string{"b-1"}, slices.Repeat([]string{"c"}, 20_000), []string{"a-1", "b-2", "a-2"})...)
			r := h.leaseRequest(q, 2)
			r.FIFO, r.Filter, r.Spare = fifo, filter.ParseTags("a"), func() filter.Filter { return filter.ParseTags("b") }
			var got []string
			for leases := h.lease(r); len(leases.Messages) > 0; leases = h.lease(r) {
				for _, m := range leases.Messages {
					got = append(got, bodyOf(&m.Stored))
				}
				h.ackAll(r.Group, leases)
			}
			if !slices.Equal(got, []string{"a-1", "a-2"}) {
				t.Fatal(got)
			}
			r.Filter, r.Spare, r.MaxCount = nil, nil, 9
			h.expectLeased(r, "b-1:1 b-2:1")
		})
	}
}

func TestABusyRequestSparesWhatANewMemberWants(t *testing.T) {
	inBroker(t, func(_ *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "c")
		r := h.leaseRequest(q, 1)
		var others filter.Filter
		r.Filter, r.Spare = filter.ParseTags("a"), func() filter.Filter { return others }
		r.Hold = func(int) error {
			if others == nil {
				others = filter.ParseTags("b")
				h.sendKeyed(q, "b-1")
			}
			return nil
		}
		h.expectLeased(r, "")
		h.expectLeased(h.leaseRequest(q, 1), "b-1:1")
	})
}

func TestWhatWasAckedIsNotSetAside(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		q := h.queue("orders")
		h.sendKeyed(q, "a-1", "b-1", "b-2")
		r := h.leaseRequest(q, 2)
		h.expectChange(r.Group, h.expectLeased(r, "a-1:1 b-1:1").change(1, AckLease), nil)
		time.Sleep(time.Second)
		unwanted := Unwanted{Group: r.Group.Name, From: Position{q, 0}, Before: time.Now(), Former: filter.ParseTags("b"), Present: filter.ParseTags("a")}
		if count := ok(h.SetAside(t.Context(), unwanted)); count != 1 {
			t.Fatalf("%d were set aside", count)
		}
	})
}

func TestALargeMessageComesAlone(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		q, large := h.queue("orders"), strings.Repeat("x", 5000)
		h.send(q, "1", large, "3")
		r, held := h.leaseRequest(q, 9), 0
		r.MaxBytes, r.Hold = 1000, func(bytes int) error {
			held = bytes
			return nil
		}
		h.expectLeased(r, "1:1")
		if h.expectLeased(r, large+":1"); held < len(large) {
			t.Fatalf("held %d bytes", held)
		}
		h.expectLeased(r, "3:1")
	})
}

func TestEachWaitingRequestGetsItsOwnMessage(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		topic := ok(h.TopicForSend(t.Context(), "orders", 2))
		r := h.leaseRequest(Queue{topic, 0}, 1)
		r.Queues, r.Wait = append(r.Queues, Queue{topic, 1}), 5*time.Second
		var waiting sync.WaitGroup
		got := make(chan string, 50)
		for range cap(got) {
			waiting.Go(func() {
				for _, m := range h.lease(r).Messages {
					got <- bodyOf(&m.Stored)
				}
			})
		}
		cancelled, cancel := context.WithCancel(t.Context())
		waiting.Go(func() {
			if err := h.Lease(cancelled, r, &Leases{}); !errors.Is(err, ErrUnavailable) {
				t.Error(err)
			}
		})
		synctest.Wait()
		cancel()
		for i := range 40 {
			h.send(Queue{topic, i % 2}, fmt.Sprint(i))
		}
		time.Sleep(time.Second)
		seen := map[string]bool{}
		for range len(got) {
			seen[<-got] = true
		}
		if waiting.Wait(); len(seen) != 40 || len(got) > 0 || len(h.b.lending.rooms.rooms) > 0 {
			t.Fatalf("%d came in time, and %d later", len(seen), len(got))
		}
	})
}

// Consumers ack in any order, give up, time out and lose their broker. What takes effect is each key's
// messages in order, with repeats only of those that were not acked behind acked ones.
func TestLeasesKeepTheOrderOfEachKeyWhateverConsumersDo(t *testing.T) {
	for seed := range uint64(4) {
		inBroker(t, func(t *testing.T, h *harness) {
			const keys, each = 7, 40
			random, q := rand.New(rand.NewPCG(seed, 0)), h.queue("orders")
			var bodies []string
			for i := range keys * each {
				bodies = append(bodies, fmt.Sprint(i%keys, "-", i/keys))
			}
			h.sendKeyed(q, bodies...)
			r := h.leaseRequest(q, 1)
			r.FIFO, r.MaxRetries = true, 1000
			var open []LeaseChange
			acked, settled := map[int64]bool{}, 0 // under their last lease
			next := make([]int64, keys)
			for step := 0; settled < len(bodies); step++ {
				switch roll := random.IntN(100); {
				case step > 20_000:
					t.Fatalf("seed %d: stuck at %v", seed, next)
				case roll == 0:
					h.powerCut()
				case roll < 3:
					time.Sleep(6 * time.Second)
				case roll < 30 || len(open) == 0:
					r.MaxCount, r.OneKey = 1+random.IntN(8), random.IntN(2) == 0
					leases, due := h.lease(r), slices.Clone(next)
					for i, m := range leases.Messages {
						if key := m.Offset % keys; m.Offset/keys != due[key] {
							t.Fatalf("seed %d: %s was lent while %d of its key was due", seed, bodies[m.Offset], due[key])
						} else if i > 0 && r.OneKey && key != leases.Messages[0].Offset%keys {
							t.Fatalf("seed %d: several keys", seed)
						}
						due[m.Offset%keys]++
						open, acked[m.Offset] = append(open, leases.change(i, AckLease)), false
					}
				default:
					at := random.IntN(min(len(open), 3))
					change := open[at]
					if open = slices.Delete(open, at, at+1); roll < 36 {
						change.Action = ReleaseLease
					}
					if h.ChangeLeasesAndWait(t.Context(), r.Group, []LeaseChange{change})[0] == nil && change.Action == AckLease {
						acked[change.Offset] = true
						settled += settleInOrder(h, r.Group, next, change.Offset%keys, acked)
					}
				}
			}
			if p := ok(h.Progress(t.Context(), r.Group))[0]; p.Lag != 0 {
				t.Fatalf("seed %d: %+v", seed, p)
			}
		})
	}
}

// settleInOrder moves a key on by as many as the broker has settled, all of which must have been acked.
func settleInOrder(h *harness, g *catalog.Group, next []int64, key int64, acked map[int64]bool) int {
	p := ok(h.Progress(h.t.Context(), g))[0]
	count := p.End - p.Lag
	for _, n := range next {
		count -= n
	}
	for range count {
		if !acked[next[key]*int64(len(next))+key] {
			h.t.Fatalf("message %d of key %d was settled without an ack", next[key], key)
		}
		next[key]++
	}
	return int(count)
}
