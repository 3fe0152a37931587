package broker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// MaxListedHolds is the most that one call returns.
const MaxListedHolds = 10_000

// What front ends see of a hold.
type (
	// HoldState is how far a hold has come.
	HoldState = shard.HoldState
	// Settler is who gave a verdict or ended a timer.
	Settler = shard.Settler
)

// The states and settlers; see package shard.
const (
	NoHold        = shard.NoHold
	Timed         = shard.Timed
	HalfCommitted = shard.HalfCommitted
	Undecided     = shard.Undecided
	Parked        = shard.Parked
	Released      = shard.Released
	Dropped       = shard.Dropped

	ByBroker   = shard.ByBroker
	ByProducer = shard.ByProducer
	ByCheck    = shard.ByCheck
	ByOperator = shard.ByOperator
)

// Held is a hold with a sample of its message.
type Held struct {
	HoldID
	shard.Hold
	Sample

	origin []byte // the topic that a retry came from; the sample may be cut short of it
}

// Hold describes a hold, pending or settled. The error is ErrNoMessage if it is not known.
func (s *Session) Hold(ctx context.Context, id HoldID) (Held, error) {
	if err := s.MayOnTopic(auth.Read, id.Queue.Topic); err != nil {
		return Held{}, err
	}
	held, err := s.b.describeHolds(ctx, []Held{{HoldID: id}})
	if err != nil {
		return Held{}, err
	} else if len(held) == 0 {
		return Held{}, settleError(id, shard.UnknownHold)
	} else if err := s.mayReadOrigin(held[0].origin); err != nil {
		return Held{}, err
	}
	return held[0], nil
}

// describeHolds is the broker's, without the retries that the caller may not read.
func (s *Session) describeHolds(ctx context.Context, all []Held) ([]Held, error) {
	all, err := s.b.describeHolds(ctx, all)
	return slices.DeleteFunc(all, func(h Held) bool { return s.mayReadOrigin(h.origin) != nil }), err
}

func (s *Session) releasedTo(ctx context.Context, id HoldID) (int64, error) {
	get := shard.GetHolds{Places: []message.Place{id.place()}}
	if err := s.b.shardOf(id.Queue).Query(ctx, &get); err != nil {
		return 0, err
	} else if get.Holds[0].State != Released {
		return 0, fmt.Errorf("%w: id %d is of a timer or half message that has not been delivered", ErrNoMessage, id.Locator())
	}
	return get.Holds[0].ReleasedTo, nil
}

// describeHolds fills in each one's present state and sample, and leaves out those that are gone.
func (b *Broker) describeHolds(ctx context.Context, all []Held) ([]Held, error) {
	pointers := make([]*Held, len(all))
	for i := range all {
		if pointers[i] = &all[i]; !isSearchable(all[i].Queue.Topic) {
			return nil, all[i].Queue.checkReadable()
		}
	}
	err := byShard(b, pointers, func(h *Held) Queue { return h.Queue }, func(in *cluster.Shard, share []*Held) (err error) {
		for len(share) > 0 && err == nil {
			get := shard.GetHolds{WithRecords: true}
			for size := 0; len(get.Places) < len(share) && size < maxSearchStepBytes; {
				h := share[len(get.Places)]
				get.Places, size = append(get.Places, h.place()), size+int(h.Size)
			}
			err = in.Query(ctx, &get)
			for i := 0; i < len(get.Holds) && err == nil; i++ {
				if share[i].Hold = get.Holds[i].Hold; share[i].State != NoHold {
					share[i].Sample, err = sampleOf(&get.Holds[i].Record)
					if isGroupTopic(share[i].Queue.Topic.Name) {
						share[i].origin = bytes.Clone(originOf(&get.Holds[i].Record))
					}
				}
			}
			share = share[len(get.Places):]
		}
		return err
	})
	return slices.DeleteFunc(all, func(h Held) bool { return h.State == NoHold }), err
}

// HoldRequest asks for pending holds. Its zero value, with a MaxCount, is every timer.
type HoldRequest struct {
	// Half asks for undecided half messages, oldest first, instead of timers and retries, soonest first.
	Half  bool
	Topic *catalog.Topic // nil for all
	// These narrow down half messages.
	ProducerGroup  string
	StoredBeforeMs int64
	OnlyParked     bool
	MaxCount       int
}

// Holds returns the first holds that match, and how many do.
func (s *Session) Holds(ctx context.Context, request HoldRequest) (first []Held, total int64, err error) {
	request.MaxCount = min(max(request.MaxCount, 1), MaxListedHolds)
	if err := s.Sync(ctx); err != nil {
		return nil, 0, err
	}
	list := holdList{HoldRequest: request, b: s.b}
	var topics []*catalog.Topic
	if request.Topic != nil {
		if err := s.MayOnTopic(auth.Read, request.Topic); err != nil {
			return nil, 0, err
		}
		topics = append(topics, request.Topic)
	} else if !s.allows(auth.Administer, auth.Cluster) {
		if topics = s.searchableTopics(); len(topics) == 0 {
			return nil, 0, nil
		}
	}
	for _, topic := range topics {
		for _, id := range topic.Queues {
			list.queues = append(list.queues, id.Held())
		}
	}
	slices.Sort(list.queues)
	for _, in := range s.b.cluster.Shards() {
		if request.Half {
			err = list.addHalves(ctx, in)
		} else {
			err = list.addTimers(ctx, in)
		}
		if err != nil {
			return nil, 0, err
		}
	}
	first, err = s.describeHolds(ctx, list.first)
	return first, list.total, err
}

func (s *Session) searchableTopics() []*catalog.Topic {
	return visible(s, auth.Read, slices.DeleteFunc(s.b.catalog.Topics(), func(t *catalog.Topic) bool { return !isSearchable(t) }), topicResource)
}

type holdList struct {
	HoldRequest
	b      *Broker
	queues []message.QueueID
	first  []Held
	total  int64
}

func (l *holdList) keepFirst(more []shard.Held) {
	for _, h := range more {
		if q, known := l.b.queueByID(h.At.Queue); known && isSearchable(q.Topic) {
			l.first = append(l.first, Held{HoldID: HoldID{q, h.At.Offset}, Hold: h.Hold})
		}
	}
	slices.SortStableFunc(l.first, func(a, b Held) int {
		if l.Half {
			return cmp.Compare(a.StoredAtMs, b.StoredAtMs)
		}
		return cmp.Compare(a.DueMs, b.DueMs)
	})
	l.first = l.first[:min(len(l.first), l.MaxCount)]
}

func (l *holdList) addTimers(ctx context.Context, in *cluster.Shard) error {
	page := shard.ListHolds{From: shard.AgendaKey{State: Timed}, Queues: l.queues, MaxCount: l.MaxCount}
	err := in.Query(ctx, &page)
	l.keepFirst(page.Holds)
	l.total += page.Total
	return err
}

// addHalves looks at them all, since the agenda is in the order of the next check.
func (l *holdList) addHalves(ctx context.Context, in *cluster.Shard) error {
	unwanted := func(h shard.Held) bool {
		return l.ProducerGroup != "" && h.Owner != ownerOf(l.ProducerGroup) || h.StoredAtMs >= cmp.Or(l.StoredBeforeMs, math.MaxInt64) ||
			l.OnlyParked && h.State != Parked
	}
	seen := map[message.Place]bool{} // a check moves a hold on, to where it would be met again
	for _, state := range []HoldState{Undecided, Parked} {
		for from, more := (shard.AgendaKey{State: state}), true; more; from.Offset++ {
			page := shard.ListHolds{From: from, Queues: l.queues, MaxCount: MaxListedHolds}
			if err := in.Query(ctx, &page); err != nil {
				return err
			}
			if more = len(page.Holds) == MaxListedHolds; more {
				from = page.Holds[MaxListedHolds-1].Key()
			}
			matches := slices.DeleteFunc(page.Holds, func(h shard.Held) bool {
				again := seen[h.At]
				seen[h.At] = true
				return again || unwanted(h)
			})
			l.keepFirst(matches)
			l.total += int64(len(matches))
		}
	}
	return nil
}

// FindHolds returns the holds, pending or settled, whose message has a key or the
// producer's id, newest first. No topics means all that are searchable.
func (s *Session) FindHolds(ctx context.Context, key string, maxCount int, topics ...*catalog.Topic) ([]Held, error) {
	key, maxCount = string(message.FromText([]byte(key))), min(max(maxCount, 1), MaxListedHolds)
	if err := s.Sync(ctx); err != nil {
		return nil, err
	} else if len(topics) == 0 {
		topics = s.searchableTopics()
	}
	var queues []Queue
	for _, topic := range topics {
		if err := s.MayOnTopic(auth.Read, topic); err != nil {
			return nil, err
		}
		for number := range topic.Queues {
			queues = append(queues, Queue{topic, number})
		}
	}
	var mu sync.Mutex
	var all []Held
	err := byShard(s.b, queues, itself, func(in *cluster.Shard, share []Queue) error {
		found, err := findHoldsIn(ctx, in, share, key, maxCount)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, found...)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b Held) int { return cmp.Compare(b.StoredAtMs, a.StoredAtMs) })
	return s.describeHolds(ctx, all[:min(len(all), maxCount)])
}

func findHoldsIn(ctx context.Context, in *cluster.Shard, queues []Queue, key string, maxCount int) (found []Held, err error) {
	search := shard.FindKey{Hash: shard.HashKey([]byte(key)), ToMs: math.MaxInt64, MaxCount: maxCount, MaxBytes: maxSearchStepBytes}
	byID := map[message.QueueID]Queue{}
	for _, q := range queues {
		search.Queues, byID[q.ID().Held()] = append(search.Queues, q.ID().Held()), q
	}
	for {
		err = in.Query(ctx, &search)
		for i := 0; i < len(search.Records) && err == nil; i++ {
			record := &search.Records[i]
			err = new(unpacker).each(record, func(m *message.Stored) bool {
				if hasKey(m, key) {
					found = append(found, Held{
						HoldID: HoldID{byID[record.Queue], record.Offset}, Hold: shard.Hold{StoredAtMs: record.StoredAtMs, Size: uint32(len(record.Payload))},
					})
				}
				return false
			})
		}
		if err != nil || search.Resume == nil || len(found) >= maxCount {
			return found, err
		}
		search.Before, search.Resume, search.Records = search.Resume, nil, nil
	}
}
