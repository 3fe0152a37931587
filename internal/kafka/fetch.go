package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/socket"
)

// The first versions of Fetch that have something.
const (
	fetchWithLogStart     = 5
	fetchWithStorageError = 6
	fetchWithSessions     = 7
	fetchWithReplicas     = 11
	fetchWithTopicIDs     = 13
)

// readCommitted is the isolation level that waits for transactions to end.
const readCommitted = 1

const (
	maxRefillPause = 25 * time.Millisecond
	// fetchPartBytes is what the budget counts for a partition: its request, watcher and reply.
	fetchPartBytes = 256
)

func partitionsIn(request *kmsg.FetchRequest) (count int) {
	for i := range request.Topics {
		count += len(request.Topics[i].Partitions)
	}
	return count
}

// fetch declines sessions, so each request names all its partitions and each reply does too.
func (c *conn) fetch() error {
	request := kmsg.NewPtrFetchRequest()
	if err := c.decode(request); err != nil {
		return err
	} else if request.SessionEpoch > 0 {
		return c.respond(&kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code})
	}
	wait := min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	pool, held := c.server.budgets.fetches, (len(request.Topics)+partitionsIn(request))*fetchPartBytes
	if pool.TryTake(held) {
		defer pool.Give(held)
		c.releaseDecoded()
	} else {
		wait = 0
	}
	c.client = c.session.Client(c.clientID, c.client)
	deadline := time.Now().Add(wait)
	for last := wait <= 0; ; {
		reply, err := c.gather(request)
		if err != nil {
			return err
		} else if last || reply.urgent || reply.bytes >= int(request.MinBytes) {
			defer reply.release()
			reply.noteFetched()
			return reply.write(request)
		}
		hadSome, heldFor := reply.bytes > 0, reply.heldFor
		woken, cancel := c.watch(reply)
		reply.release()
		last = !c.park(deadline, heldFor, woken)
		cancel()
		if err := c.session.LoggedIn(); err != nil { // as in admit
			return err
		} else if hadSome && !last {
			// Each look reads everything again, so a fetch that is filling up takes few.
			socket.Sleep(c.server.ctx, min(wait/16, maxRefillPause, time.Until(deadline)))
		}
	}
}

func (r *fetchReply) noteFetched() {
	for i := range r.parts {
		if part := &r.parts[i]; part.bytes > 0 {
			r.conn.session.NoteFetch(r.conn.clientID, part.queue, part.sent)
		}
	}
}

func (c *conn) watch(reply *fetchReply) (woken chan struct{}, cancel func()) {
	woken = make(chan struct{}, 1)
	wake := func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}
	watch := c.session.WatchEverything
	if reply.records.Committed {
		watch = c.session.Watch
	}
	cancels := make([]func(), 0, len(reply.parts))
	for i := 0; i < len(reply.parts) && len(woken) == 0; i++ {
		if part := &reply.parts[i]; !part.held {
			cancels = append(cancels, watch(part.queue, part.End, wake))
		}
	}
	return woken, func() {
		for _, cancel := range cancels {
			cancel()
		}
	}
}

// park reports whether there is time left for another wait.
func (c *conn) park(deadline time.Time, heldFor time.Duration, woken chan struct{}) bool {
	c.server.metrics.parked.Inc()
	defer c.server.metrics.parked.Dec()
	ctx, cancel := context.WithDeadline(c.server.ctx, deadline)
	defer cancel()
	var allowed <-chan time.Time
	if heldFor > 0 {
		allowed = time.After(heldFor)
	}
	select {
	case <-woken:
	case <-allowed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
