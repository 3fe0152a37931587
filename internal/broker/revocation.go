package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// accessTick is how late an expiry may be noticed.
const accessTick = 200 * time.Millisecond

// access is what the checks of permissions share.
type access struct {
	nowMs atomic.Int64 // as of the last tick, so that no check reads a clock

	mu       sync.Mutex
	sentries map[*sentry]struct{}
	dueMs    int64 // no sentry's login expires before; 0 if none does

	logins logins
	audit  auditQueue
}

func (b *Broker) startAccess(ctx context.Context) {
	a := &b.access
	a.sentries = map[*sentry]struct{}{}
	a.nowMs.Store(b.cluster.Now().UnixMilli())
	a.logins.init(secret.New().Derive("digests of passwords"))
	a.audit.init()
	cluster.Handle(b.cluster, methodSyncUsers, b.serveSyncUsers)
	b.workers.Go(func() { b.runAudit(ctx) })
	if b.opts.RequireLogin {
		b.workers.Go(func() { b.runSentries(ctx) })
	}
}

type sentry struct {
	s     *Session
	check func() error
	then  func(error)
}

// OnDenied calls then once, as soon as check fails after a change to the users or the expiry of
// the login, or within OnDenied if it fails already. Neither may block, and then may still be
// called just after stop. It costs nothing on a broker that requires no login.
func (s *Session) OnDenied(check func() error, then func(error)) (stop func()) {
	if s.open {
		return func() {}
	}
	a, w := &s.b.access, &sentry{s, check, then}
	a.mu.Lock()
	a.sentries[w] = struct{}{}
	a.mu.Unlock()
	a.inspect(w)
	return func() { a.dismiss(w) }
}

// OnLogout is OnDenied for the end of the login, at which a front end closes the connection.
func (s *Session) OnLogout(then func(error)) (stop func()) { return s.OnDenied(s.LoggedIn, then) }

func (a *access) dismiss(w *sentry) (wasThere bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, wasThere = a.sentries[w]
	delete(a.sentries, w)
	return wasThere
}

func (a *access) inspect(w *sentry) {
	untilMs := w.s.stands().untilMs
	if err := w.check(); err != nil {
		if a.dismiss(w) {
			w.then(err)
		}
	} else {
		a.expect(untilMs)
	}
}

// expect has the sentries inspected when a login expires, if it does.
func (a *access) expect(untilMs int64) {
	if untilMs != 0 {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.dueMs == 0 || untilMs < a.dueMs {
			a.dueMs = untilMs
		}
	}
}

func (b *Broker) runSentries(ctx context.Context) {
	a, ticker := &b.access, time.NewTicker(accessTick)
	defer ticker.Stop()
	for seen := b.catalog.Users(); ; {
		select {
		case <-seen.Replaced:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		nowMs, users := b.cluster.Now().UnixMilli(), b.catalog.Users()
		a.nowMs.Store(nowMs)
		var all []*sentry
		a.mu.Lock()
		if users != seen || a.dueMs != 0 && a.dueMs <= nowMs {
			all, a.dueMs = slices.Collect(maps.Keys(a.sentries)), 0
		}
		a.mu.Unlock()
		for _, w := range all {
			a.inspect(w)
		}
		seen = users
	}
}

// watching has a watch also end when the caller may no longer see the queue's messages.
func (s *Session) watching(q Queue, wake func(), watch func(wake func()) (cancel func())) (cancel func()) {
	if s.open {
		return watch(wake)
	}
	var woken atomic.Bool
	once := func() {
		if !woken.Swap(true) {
			wake()
		}
	}
	stop := s.OnDenied(func() error { return s.checkTopic(auth.Read, q.Topic) }, func(error) { once() })
	stopWatch := watch(func() {
		stop()
		once()
	})
	return func() {
		stop()
		stopWatch()
	}
}
