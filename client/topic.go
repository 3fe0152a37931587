package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const (
	// routeAge is how soon a sender hears of added queues and other leaders.
	routeAge = 10 * time.Second
	// Messages without a key go to one queue for turnTime, or until they fill a request.
	turnTime = 10 * time.Millisecond
	// lanesPerShard requests to a topic are on their way at once, so that one is put together while another is stored.
	lanesPerShard = 4
)

// topic is what a client knows of a topic that it sends to.
type topic struct {
	client   *Client
	name     string
	route    atomic.Pointer[route] // nil until it is known
	turn     atomic.Uint32         // picks the queue for messages without a key
	turnedAt atomic.Int64          // in Unix nanoseconds

	fetching chan struct{} // held while a route is fetched
	mu       sync.Mutex
	lanes    map[uint32]*lane
}

// route is never changed.
type route struct {
	*pb.RouteResponse
	lanes     []*lane // by queue
	fetchedAt time.Time
}

func (c *Client) topic(name string) *topic {
	if t, known := c.topics.Load(name); known {
		return t.(*topic)
	}
	t := &topic{client: c, name: name, fetching: make(chan struct{}, 1), lanes: map[uint32]*lane{}}
	t.turn.Store(rand.Uint32())
	stored, _ := c.topics.LoadOrStore(name, t)
	return stored.(*topic)
}

// fetch replaces a route, which may be nil, unless another caller just has.
func (t *topic) fetch(ctx context.Context, old *route) (*route, error) {
	select {
	case t.fetching <- struct{}{}:
		defer func() { <-t.fetching }()
	case <-ctx.Done():
		return nil, interrupted(ctx, ErrUnavailable)
	}
	if current := t.route.Load(); current != old && current != nil {
		return current, nil
	}
	r := &route{fetchedAt: time.Now()}
	err := t.client.nodes.call(ctx, func(ctx context.Context, n *node) (err error) {
		r.RouteResponse, err = n.messages.Route(ctx, &pb.RouteRequest{Topic: escape(t.name)})
		return err
	})
	switch {
	case errors.Is(err, ErrOutcomeUnknown):
		return nil, asKind(ErrUnavailable, err)
	case err != nil:
		return nil, err
	case len(r.GetShards()) == 0:
		return nil, fmt.Errorf("%w: topic %q has no queue that takes sends", ErrDenied, t.name)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for queue, shard := range r.GetShards() {
		id := shard*lanesPerShard + uint32(queue)%lanesPerShard
		if t.lanes[id] == nil {
			t.lanes[id] = &lane{topic: t, shard: shard, wake: make(chan struct{}, 1)}
		}
		r.lanes = append(r.lanes, t.lanes[id])
	}
	t.route.Store(r)
	return r, nil
}

// isStale is false while a route is fetched.
func (t *topic) isStale() bool {
	r := t.route.Load()
	return r != nil && time.Since(r.fetchedAt) > routeAge && len(t.fetching) == 0
}

// refresh keeps an old route if it gets no other.
func (t *topic) refresh(ctx context.Context) {
	if old := t.route.Load(); old != nil && t.isStale() {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if _, err := t.fetch(ctx, old); err != nil {
			t.route.CompareAndSwap(old, &route{old.RouteResponse, old.lanes, time.Now()})
		}
	}
}

// pick checks a message against the topic's limits, and chooses its queue as the broker would.
func (t *topic) pick(r *route, m *Message) (queue int, _ error) {
	switch key := cmp.Or(m.Key, m.ID); {
	case int64(len(m.Body)) > r.GetMaxMessageBytes():
		return 0, fmt.Errorf("message %w: %d bytes, limit %d; send less or raise the broker's --max-message-size", ErrTooLarge, len(m.Body), r.GetMaxMessageBytes())
	case m.Key == "" && r.GetNeedsKey():
		return 0, fmt.Errorf("%w message: topic %q is compacted, so it needs a key", ErrInvalid, t.name)
	case key != "":
		return int(xxhash.Sum64String(key) % uint64(len(r.lanes))), nil
	}
	return int(t.turn.Load() % uint32(len(r.lanes))), nil
}

// awaitRoute repeats itself while ctx lasts.
func (t *topic) awaitRoute(ctx context.Context) (r *route, err error) {
	if r = t.route.Load(); r != nil {
		return r, nil
	}
	err = repeat(ctx, func() error {
		r, err = t.fetch(ctx, nil)
		return err
	})
	t.client.forgetIfUnknown(t, err)
	return r, err
}

// forgetIfUnknown keeps names that the broker refuses from taking memory.
func (c *Client) forgetIfUnknown(t *topic, err error) {
	if errors.Is(err, ErrInvalid) {
		c.topics.CompareAndDelete(t.name, t)
	}
}

func (t *topic) moveOn() {
	if now, last := time.Now().UnixNano(), t.turnedAt.Load(); (now-last > int64(turnTime) || now < last) && t.turnedAt.CompareAndSwap(last, now) {
		t.turn.Add(1)
	}
}
