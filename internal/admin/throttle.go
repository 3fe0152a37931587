package admin

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/api"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	// A call that a rate limit would hold for longer is refused, since it holds memory meanwhile.
	maxLimitWait = 3 * time.Second
)

func clientName(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr) // it is TCP
	return cmp.Or(r.Header.Get(api.ClientHeader), host)
}

// awaitTurn waits until what came before a call is within the limits. A send is charged first, so that
// later calls queue behind it.
func (s *service) awaitTurn(ctx context.Context, d broker.Way, topic *catalog.Topic, bytes, messages int) (broker.Allowance, error) {
	client := callOf(ctx).client()
	a := client.Allowance(d, topic)
	if a.Wait > maxLimitWait {
		refusal := connectError(a.Refusal())
		refusal.Meta().Set("Retry-After", strconv.Itoa(int(a.Wait/time.Second)))
		return a, refusal
	}
	if messages > 0 {
		client.Charge(d, topic, bytes, messages)
	}
	if a.Wait > 0 {
		select {
		case <-time.After(a.Wait):
		case <-s.closing:
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
	return a, nil
}

func (c *call) client() broker.Client { return c.session.Client(c.clientName, broker.Client{}) }
