package presence

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/cluster"
)

const (
	methodAnnounce = "presence"

	beatInterval  = time.Second
	wholeInterval = 30 * time.Second
	lookInterval  = 200 * time.Millisecond // at the cluster's nodes, and before trying one again
	// startGrace is how long a new node waits to hear from those that do not seem to be up.
	startGrace = 2 * time.Second
	// maxNoticeBytes may wait for one node. Further notices are dropped.
	maxNoticeBytes = 4 << 20
)

// sharing is a registry's part in a cluster. The registry's lock guards it.
type sharing struct {
	cluster  *cluster.Cluster
	ctx      context.Context
	run      uint64 // tells this process from the node's earlier ones
	started  time.Time
	sequence uint64
	links    map[uint64]*link // by node
}

// link is what one other node has yet to be told.
type link struct {
	stop        context.CancelFunc
	wake        chan struct{}
	stranger    bool // it may know nothing
	wholeAt     time.Time
	changed     map[groupKey]struct{}
	notices     []Notice
	noticeBytes int
}

// Share exchanges members with the other nodes until stop is called. A node stops it
// before closing its clients' connections, so that the others keep their places.
// stop is safe to repeat.
func (r *Registry) Share(c *cluster.Cluster) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r.mu.Lock()
	r.sharing = &sharing{cluster: c, ctx: ctx, run: rand.Uint64() | 1, started: time.Now(), links: map[uint64]*link{}}
	r.mu.Unlock()
	cluster.Handle(c, methodAnnounce, r.receive)
	cluster.Handle(c, methodAsk, r.askHere)
	var workers sync.WaitGroup
	workers.Go(func() {
		for ok := true; ok; ok = pause(ctx, lookInterval, nil) {
			r.updateLinks(&workers)
			r.expire(time.Now())
		}
	})
	return func() {
		cancel()
		workers.Wait()
	}
}

func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (r *Registry) updateLinks(workers *sync.WaitGroup) {
	s := r.sharing
	up := s.cluster.Peers()
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, l := range s.links {
		if !slices.Contains(up, node) {
			l.stop()
			delete(s.links, node)
		}
	}
	for _, node := range up {
		if s.links[node] == nil {
			ctx, stop := context.WithCancel(s.ctx)
			l := &link{stop: stop, wake: make(chan struct{}, 1), stranger: true, changed: map[groupKey]struct{}{}}
			s.links[node] = l
			workers.Go(func() { r.runLink(ctx, node, l) })
		}
	}
}

func (r *Registry) runLink(ctx context.Context, node uint64, l *link) {
	for again := false; ctx.Err() == nil; {
		call, cancel := context.WithTimeout(ctx, absentAfter)
		var reply receipt
		err := r.sharing.cluster.Call(call, node, methodAnnounce, r.nextAnnouncement(l, again), &reply)
		cancel()
		if again = err != nil || reply.NeedsWhole; err != nil {
			pause(ctx, lookInterval, nil)
		} else if !again {
			pause(ctx, beatInterval, l.wake)
		}
	}
}

func (r *Registry) nextAnnouncement(l *link, lastWasLost bool) *announcement {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sharing
	s.sequence++
	a := &announcement{Run: s.run, Node: s.cluster.NodeID(), Sequence: s.sequence, Notices: l.notices}
	keys := slices.Collect(maps.Keys(l.changed))
	if l.stranger || lastWasLost {
		a.Hearsay, l.wholeAt = r.hearsay(), time.Time{}
	}
	if time.Since(l.wholeAt) >= wholeInterval {
		a.Whole, keys, l.wholeAt = true, r.own.keys(), time.Now()
	}
	a.Groups = r.own.describe(keys)
	clear(l.changed)
	l.stranger, l.notices, l.noticeBytes = false, nil, 0
	return a
}

func (l *link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// changed may be called on nil.
func (s *sharing) changed(key groupKey) {
	if s == nil {
		return
	}
	for _, l := range s.links {
		l.changed[key] = struct{}{}
		l.signal()
	}
}

// introduce answers a node that has just appeared without waiting for the next beat.
func (s *sharing) introduce(node uint64) {
	if l := s.links[node]; l != nil {
		l.stranger = true
		l.signal()
	}
}

// Tell passes a notice to the other nodes that are up. It does not wait, and a notice
// can be lost.
func (r *Registry) Tell(n Notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sharing == nil {
		return
	}
	const overhead = 128
	for _, l := range r.sharing.links {
		if bytes := l.noticeBytes + overhead + len(n.Group) + len(n.Body); bytes <= maxNoticeBytes {
			l.notices, l.noticeBytes = append(l.notices, n), bytes
			l.signal()
		}
	}
}

// AwaitComplete reports whether Members leaves nobody out, waiting for that until ctx
// ends. It does not hold while the node is starting, stopping or cut off.
func (r *Registry) AwaitComplete(ctx context.Context) bool {
	r.mu.RLock()
	s := r.sharing
	r.mu.RUnlock()
	if s == nil {
		return true
	}
	// A node without a majority may have been alone for long enough to drop live members.
	for s.ctx.Err() == nil && s.cluster.Sync(ctx) == nil {
		if r.heardFromAll(s) {
			return true
		} else if !pause(ctx, 20*time.Millisecond, nil) {
			break
		}
	}
	return false
}

func (r *Registry) heardFromAll(s *sharing) bool {
	up, others := s.cluster.Peers(), len(s.cluster.Catalog().Layout().Nodes)-1
	heard := map[uint64]bool{}
	r.mu.RLock()
	for _, from := range r.sources {
		if from != r.own && from.present {
			heard[from.node] = true
		}
	}
	r.mu.RUnlock()
	if slices.ContainsFunc(up, func(node uint64) bool { return !heard[node] }) {
		return false
	}
	// One of three or more that has a majority has reached somebody, and must hear from them.
	return len(heard) >= others || time.Since(s.started) >= startGrace && (len(heard) > 0 || others < 2)
}
