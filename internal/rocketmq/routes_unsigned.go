package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// An address may ask for this many topics that do not exist, and then for one a second.
const (
	maxGuesses  = 100
	maxGuessers = 4096 // the one that asked least recently is forgotten
)

// servesUnsigned knows that the Go client's pull consumer never signs a request for a route. Anyone may have
// the template's: a producer goes on to a broker with it, and hears why it is refused, which it would not show here.
func (c *conn) servesUnsigned(f *remoting.Frame) bool {
	return c.port == nameServerPort && f.Code == requestRoute &&
		(f.Language == remoting.Go && f.Get(remoting.AccessKeyField) == nil || string(f.Get("topic")) == templateTopic)
}

// unsignedRoute tells whoever knows a topic's name its queue counts and the brokers' addresses.
func (c *conn) unsignedRoute(ctx context.Context, r *request) (response, error) {
	guesses := c.server.guesses.of(c.remote.Addr())
	if guesses.Tokens() < 1 {
		return response{}, fmt.Errorf("%w: this address has asked for too many topics that do not exist; try again", errBusy)
	}
	route, err := c.routeAs(ctx, c.session.Vouched(), r)
	if errors.Is(err, broker.ErrNoTopic) {
		guesses.Reserve() // into debt, if several connections have guessed at once
	}
	return route, err
}

// guesses keeps strangers from listing the topics by trying names.
type guesses struct {
	mu        sync.Mutex
	byAddress *simplelru.LRU[netip.Addr, *rate.Limiter]
}

func (g *guesses) of(address netip.Addr) *rate.Limiter {
	if address.Is6() { // one machine may have a /64 to itself
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byAddress == nil {
		g.byAddress, _ = simplelru.NewLRU[netip.Addr, *rate.Limiter](maxGuessers, nil) // it fails only without a size
	}
	left, known := g.byAddress.Get(address)
	if !known {
		left = rate.NewLimiter(1, maxGuesses)
		g.byAddress.Add(address, left)
	}
	return left
}
