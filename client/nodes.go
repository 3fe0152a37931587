package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/dial"
)

const (
	// A node that is down or has calls in progress is probed this often, and the others every idleProbes times.
	probeInterval = 500 * time.Millisecond
	idleProbes    = 60
	probeTimeout  = 1500 * time.Millisecond

	firstPause, longestPause = 10 * time.Millisecond, 500 * time.Millisecond
)

// nodes is what a client knows of its cluster.
type nodes struct {
	transport *transport
	logger    *slog.Logger
	list      atomic.Pointer[[]*node] // replaced, never changed
	cluster   atomic.Uint64           // as the given nodes say
	changing  sync.Mutex
	tick      atomic.Pointer[chan struct{}]
}

func newNodes(addresses []string, via *transport, logger *slog.Logger) (*nodes, error) {
	if len(addresses) == 0 {
		addresses = []string{"127.0.0.1"}
	}
	ns := &nodes{transport: via, logger: logger}
	list := make([]*node, len(addresses))
	for i, at := range rand.Perm(len(addresses)) { // which spreads many clients over the nodes
		base, err := baseURL(addresses[at], dial.Scheme(addresses[at], via.trusts, via.authorization != ""))
		if err != nil {
			return nil, err
		}
		list[i] = newNode(base, ns.transport, true)
	}
	ns.list.Store(&list)
	ns.tick.Store(new(make(chan struct{})))
	return ns, nil
}

// call tries each node once, until one succeeds or refuses.
func (ns *nodes) call(ctx context.Context, call func(context.Context, *node) error) error {
	return ns.callFirst(ctx, 0, call)
}

// callFirst begins with the node of a number, if that is up.
func (ns *nodes) callFirst(ctx context.Context, number uint32, call func(context.Context, *node) error) (err error) {
	var unknown error
	for _, n := range ns.inTurn(number) {
		if err = n.run(ctx, call); errors.Is(err, ErrOutcomeUnknown) {
			unknown = err
		} else if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		ns.setDown(n, err)
	}
	if unknown != nil {
		return unknown
	}
	return err
}

func (ns *nodes) inTurn(first uint32) []*node {
	var preferred, up, down []*node
	for _, n := range *ns.list.Load() {
		switch number := n.number.Load(); {
		case !n.given && number == 0: // something else may listen at that address
		case n.down.Load():
			down = append(down, n)
		case number == first && first != 0:
			preferred = append(preferred, n)
		default:
			up = append(up, n)
		}
	}
	return slices.Concat(preferred, up, down)
}

// retry is call, repeated while its error may pass and ctx lasts.
func (ns *nodes) retry(ctx context.Context, call func(context.Context, *node) error) error {
	return repeat(ctx, func() error { return ns.call(ctx, call) })
}

func repeat(ctx context.Context, try func() error) (err error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if err = try(); !mayPass(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// setDown takes nil for a node that is up.
func (ns *nodes) setDown(n *node, why error) {
	switch was := n.down.Swap(why != nil); {
	case why != nil && !was:
		ns.logger.Warn("a plaitmq node does not serve", "node", n.base, "error", why)
	case why == nil && was:
		ns.logger.Info("a plaitmq node serves again", "node", n.base)
	}
}

// watch finds nodes that hang, return, join or leave.
func (ns *nodes) watch(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ticks := time.NewTicker(probeInterval)
	defer ticks.Stop()
	for tick := 0; ; tick++ {
		for _, n := range *ns.list.Load() {
			n.pipes.closeIdle(idleTimeout)
			due := tick%idleProbes == 0 || n.down.Load() || n.calls.Load() > 0 || n.number.Load() == 0
			if due && !n.probing.Swap(true) {
				probes.Go(func() { ns.check(ctx, n) })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
			close(*ns.tick.Swap(new(make(chan struct{}))))
		}
	}
}

// ticked is closed within probeInterval, and costs less than a timer.
func (ns *nodes) ticked() <-chan struct{} { return *ns.tick.Load() }

func (ns *nodes) check(ctx context.Context, n *node) {
	defer n.probing.Store(false)
	err := classify(ns.probe(ctx, n))
	if ctx.Err() != nil {
		return
	}
	ns.setDown(n, err)
	// Waiting for a slow node is better than having none.
	if best := ns.inTurn(0)[0]; err != nil && best != n && !best.down.Load() {
		n.abandon()
	}
}

func (ns *nodes) probe(ctx context.Context, n *node) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answer, err := n.status.ListNodes(ctx, &pb.ListNodesRequest{})
	switch {
	case err != nil && mayPass(classify(err)):
		return asKind(ErrUnavailable, err)
	case err != nil:
		return err
	case n.given:
		ns.cluster.Store(answer.GetCluster())
	case answer.GetCluster() != ns.cluster.Load():
		n.number.Store(0)
		return fmt.Errorf("%w: %s is of another cluster", ErrUnavailable, n.base)
	}
	n.number.Store(answer.GetSelf())
	if !answer.GetReady() {
		return fmt.Errorf("%w: %s is not ready", ErrUnavailable, n.base)
	} else if from, _ := url.Parse(n.base); from.Scheme == "http" || answer.GetTls() { // the nodes behind a TLS proxy may have none
		ns.learn(from, answer.GetAddresses())
	}
	return nil
}

func (ns *nodes) learn(from *url.URL, addresses map[uint32]string) {
	ns.changing.Lock()
	defer ns.changing.Unlock()
	known := *ns.list.Load()
	list := slices.DeleteFunc(slices.Clone(known), func(n *node) bool { return !n.given })
	for number, address := range addresses {
		base := from.Scheme + "://" + address
		if !dial.MayFollow(from, address, ns.transport.authorization != "") {
			continue
		} else if slices.ContainsFunc(list, func(n *node) bool { return n.base == base || n.given && n.number.Load() == number }) {
			continue
		} else if at := slices.IndexFunc(known, func(n *node) bool { return n.base == base }); at >= 0 {
			list = append(list, known[at])
		} else {
			list = append(list, newNode(base, ns.transport, false))
		}
	}
	// The order stays, so that calls keep to one node.
	slices.SortStableFunc(list, func(a, b *node) int { return rank(known, a) - rank(known, b) })
	ns.list.Store(&list)
}

func rank(list []*node, n *node) int {
	if at := slices.Index(list, n); at >= 0 {
		return at
	}
	return len(list)
}
