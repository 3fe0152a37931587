package workload

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/bench/wire"
	"github.com/plaitmq/plaitmq/test/faults/history"
	"github.com/plaitmq/plaitmq/test/faults/nodes"
)

const (
	pullWait = time.Second
	// A reader goes on to another node after so many pulls.
	pullsPerConnection = 50
	// The places in a pulled record, whose hosts are IPv4.
	queueAt, offsetAt, locatorAt, bodyAt = 12, 20, 28, 88
)

// pulled is a message as a RocketMQ reader gets it.
type pulled struct {
	from            laneQueue
	offset, locator int64
	name            string
}

func pullFields(q laneQueue, offset, count int64, wait time.Duration) string {
	const mayWait, withSubscription = 2, 4
	flags := withSubscription
	if wait > 0 {
		flags |= mayWait
	}
	return fmt.Sprintf(`"consumerGroup":"followers","topic":%q,"queueId":"%d","queueOffset":"%d","maxMsgNums":"%d","sysFlag":"%d","commitOffset":"0",`+
		`"suspendTimeoutMillis":"%d","subscription":"*","subVersion":"0","expressionType":"TAG"`, q.Topic, q.ID, offset, count, flags, wait.Milliseconds())
}

// follow long-polls each queue through any node, until the process ends. It records each message
// once, with the time, and then shows it to got.
func (c *client) follow(ctx context.Context, queues map[laneQueue]string, got func(pulled)) {
	for q, queue := range queues {
		go func() {
			for next := int64(0); nodes.Sleep(ctx, beat); {
				node := c.cluster.Any()
				c.pullThrough(ctx, node, q, &next, func(m pulled) {
					c.history.Add(history.Op{
						Kind: history.Read, Client: history.RocketMQReader, Node: node.Name, Start: c.history.Now(), WallMs: time.Now().UnixMilli(),
						Queue: queue, Offset: m.offset, Message: m.name,
					}, nil)
					got(m)
				})
			}
		}()
	}
}

// pullThrough returns at the first pull that fails, which says nothing.
func (c *client) pullThrough(ctx context.Context, node *nodes.Node, q laneQueue, next *int64, got func(pulled)) {
	conn, err := dial(ctx, node.Lane(q.lane()))
	if err != nil {
		return
	}
	defer conn.Close()
	for id := range int64(pullsPerConnection) {
		queueRequest(conn, wire.Pull, id, pullFields(q, *next, 32, pullWait), nil)
		if conn.Flush() != nil || conn.SetDeadline(time.Now().Add(pullWait+callLimit)) != nil {
			return
		}
		answer, err := conn.Next()
		if code := answer.Code(); err != nil || code != wire.Success && code != wire.NothingNew && code != wire.NoMatch {
			return
		}
		eachRecord(q, answer.Body, got)
		*next = max(*next, answer.Number(`"nextBeginOffset":`))
	}
}

func eachRecord(q laneQueue, records []byte, got func(pulled)) {
	for ; len(records) > 0; records = records[binary.BigEndian.Uint32(records):] {
		q.ID = int(binary.BigEndian.Uint32(records[queueAt:]))
		got(pulled{
			from: q, offset: int64(binary.BigEndian.Uint64(records[offsetAt:])), locator: int64(binary.BigEndian.Uint64(records[locatorAt:])),
			name: history.NameOf(records[bodyAt:][:binary.BigEndian.Uint32(records[bodyAt-4:])]),
		})
	}
}

// arrivals are the messages that a reader has been promised, and those that it has had.
type arrivals struct {
	mu            sync.Mutex
	promised, had map[string]bool
}

func newArrivals() *arrivals { return &arrivals{promised: map[string]bool{}, had: map[string]bool{}} }

// awaitArrivals has the run wait for what is promised. It is for the checker to say what never came.
func (c *client) awaitArrivals(what string) *arrivals {
	a := newArrivals()
	c.finally(func(ctx context.Context) error {
		defer logWait(time.Now(), what)
		if err := nodes.Retry(ctx, catchUpLimit, func(context.Context) error { return a.missing() }); err != nil {
			log.Printf("still missing %v", err)
		}
		return context.Cause(ctx)
	})
	return a
}

func (a *arrivals) promise(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.had[name] {
		a.promised[name] = true
	}
}

func (a *arrivals) note(m pulled) { a.have(m.name) }

func (a *arrivals) have(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.had[name] = true
	delete(a.promised, name)
}

func (a *arrivals) count() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return int64(len(a.had))
}

func (a *arrivals) missing() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name := range a.promised {
		return fmt.Errorf("%s and %d more", name, len(a.promised)-1)
	}
	return nil
}
