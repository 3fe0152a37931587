package broker

import (
	"context"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// waitingRooms has the requests that wait for the same messages take turns, so that
// a message wakes one of them however many there are.
type waitingRooms struct {
	mu    sync.Mutex
	rooms map[roomID]*waitingRoom
}

type roomID struct {
	group  message.GroupID
	queues uint64 // a hash
}

type waitingRoom struct {
	turn   chan struct{}
	guests int
}

// enter waits for the turn, and returns nil if ctx ends first.
func (w *waitingRooms) enter(ctx context.Context, id roomID) (leave func()) {
	w.mu.Lock()
	room := w.rooms[id]
	if room == nil {
		if room = (&waitingRoom{turn: make(chan struct{}, 1)}); w.rooms == nil {
			w.rooms = map[roomID]*waitingRoom{}
		}
		w.rooms[id] = room
	}
	room.guests++
	w.mu.Unlock()
	depart := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if room.guests--; room.guests == 0 {
			delete(w.rooms, id)
		}
	}
	select {
	case room.turn <- struct{}{}:
		return func() {
			<-room.turn
			depart()
		}
	case <-ctx.Done():
		depart()
		return nil
	}
}

// room is false for a request that passes over messages which the next might take.
func (l *leasing) room() (id roomID, shared bool) {
	id.group = l.Group.ID
	for _, q := range l.Queues {
		mixed := uint64(q.ID()) * 0x9e3779b97f4a7c15
		id.queues += (mixed ^ mixed>>32) * 0x9e3779b97f4a7c15
	}
	return id, !l.spares
}

func (l *leasing) leaveRoom() {
	if l.leave != nil {
		l.leave()
		l.leave = nil
	}
}

// await reports false at the deadline.
func (l *leasing) await(ctx context.Context, deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if !l.s.open {
		defer l.s.OnDenied(l.mayLease, func(error) { cancel() })() // the next round says so
	}
	if id, shared := l.room(); shared && l.leave == nil {
		if l.leave = l.s.b.lending.rooms.enter(ctx, id); l.leave == nil {
			return time.Now().Before(deadline)
		}
	}
	watch := func(share *leaseShare) {
		if share.in.Query(ctx, &shard.AwaitReady{Group: l.Group.ID, Queues: share.places}) != nil {
			pause(ctx, linkPause) // the next round says what is wrong
		}
		cancel()
	}
	var others sync.WaitGroup
	for i := 1; i < len(l.shares); i++ {
		others.Go(func() { watch(&l.shares[i]) })
	}
	watch(&l.shares[0])
	others.Wait()
	return time.Now().Before(deadline)
}
