package socket

import (
	"container/list"
	"sync"
)

// Lobby holds the connections that have yet to log in. When it is full the oldest goes, so a crowd of
// them can neither take much memory nor keep out a client that logs in promptly. The zero value is ready for use.
type Lobby struct {
	mu      sync.Mutex
	waiting list.List // of func(), oldest first
}

// Enter adds a connection to at most limit. evict must close it, and not block. leave is safe to repeat.
func (l *Lobby) Enter(limit int, evict func()) (leave func()) {
	var evictOldest func()
	l.mu.Lock()
	own := l.waiting.PushBack(evict)
	if l.waiting.Len() > limit {
		evictOldest = l.waiting.Remove(l.waiting.Front()).(func())
	}
	l.mu.Unlock()
	if evictOldest != nil {
		evictOldest()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting.Remove(own)
	}
}
