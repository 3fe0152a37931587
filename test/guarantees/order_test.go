package guarantees

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// A body's letter is its key.
var bodies = strings.Fields("a1 a2 b1 c1 d1 a3 b2 e1 f1 a4")

// stallTheFirst sends the bodies. The first attempt at a1 hangs until one of the rivals has overtaken
// it, and otherwise fails after a time. It reports whether one did.
func stallTheFirst(a *app, rivals string, hang time.Duration) (overtaken bool) {
	var messages []message
	for _, body := range bodies {
		messages = append(messages, message{key: body[:1], body: body})
		if a.Global {
			messages[len(messages)-1].key = ""
		}
	}
	a.send(messages...)

	var tried, done, passed atomic.Bool
	overtaking := make(chan struct{})
	overtake := sync.OnceFunc(func() { passed.Store(true); close(overtaking) })
	a.consume(func(db database, body string) error {
		if body == "a1" && !tried.Swap(true) {
			select {
			case <-overtaking:
			case <-time.After(hang):
				return errors.New("a1 is to be tried again")
			}
		}
		if body == "a1" {
			done.Store(true)
		} else if !done.Load() && strings.Contains(rivals, body[:1]) {
			overtake()
		}
		return record(db, body)
	})
	a.awaitDeliveries(len(bodies))
	return passed.Load()
}

// longEnough is for a rival to show, if it can.
const longEnough = 200 * time.Millisecond

func orderByKey(t *testing.T, protocol string) {
	equal(t, "overtaken without the recipe", stallTheFirst(newApp(t, protocol, design{}), "a", plaittest.Patience/2), true)
	a := newApp(t, protocol, design{ByKey: true})
	stallTheFirst(a, "a", longEnough)
	effects := strings.Fields(a.effects())
	slices.SortStableFunc(effects, func(x, y string) int { return strings.Compare(x[:1], y[:1]) })
	equal(t, "each key's effects", effects, slices.Sorted(slices.Values(bodies)))
}

func globalOrder(t *testing.T, protocol string) {
	equal(t, "overtaken with order by key", stallTheFirst(newApp(t, protocol, design{ByKey: true}), "bcdef", plaittest.Patience/2), true)
	a := newApp(t, protocol, design{Global: true})
	stallTheFirst(a, "abcdef", longEnough)
	equal(t, "effects", strings.Fields(a.effects()), bodies)
}
