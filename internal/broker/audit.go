package broker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/metric"
)

// AuditEntry is one admin change, or one attempt at it.
type AuditEntry = catalogpb.AuditEntry

const (
	// Entries wait this long for others, so that a run of changes does not cost twice the syncs.
	auditLinger = 100 * time.Millisecond
	// Further ones are only in the node's own log, and counted.
	maxWaitingEntries = 4096
	maxEntriesAtOnce  = 256
	maxDetailBytes    = 512
	maxEntryBytes     = 2048
)

// auditQueue has the entries that the catalog has yet to store.
type auditQueue struct {
	mu       sync.Mutex
	waiting  []*AuditEntry
	wake     chan struct{}
	refusals *rate.Limiter // a client that repeats what it may not do must not keep the disks busy

	flushing chan struct{} // held while some are on their way
	inDoubt  int           // so many may have been stored, and must be sent again together

	denied, dropped atomic.Uint64
}

func (q *auditQueue) init() {
	q.wake, q.flushing, q.refusals = make(chan struct{}, 1), make(chan struct{}, 1), rate.NewLimiter(2, 500)
}

// Audit records an admin change that a front end has made by other means than a call that records
// it. attributes are names and values in turn.
func (s *Session) Audit(_ context.Context, what string, attributes ...any) {
	s.record(false, nil, what, attributes)
}

// Audited records an attempt at an admin change, and returns its error.
func (s *Session) Audited(err error, what string, attributes ...any) error {
	s.record(false, err, what, attributes)
	return err
}

func (s *Session) logChange(what string, attributes ...any) { s.record(false, nil, what, attributes) }

func outcomeOf(err error) catalogpb.AuditEntry_Outcome {
	switch _, denied := errors.AsType[*DeniedError](err); {
	case err == nil:
		return catalogpb.AuditEntry_DONE
	case denied:
		return catalogpb.AuditEntry_DENIED
	case errors.Is(err, ErrOutcomeUnknown), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return catalogpb.AuditEntry_UNKNOWN
	}
	return catalogpb.AuditEntry_FAILED
}

func (s *Session) record(aboutUsers bool, err error, what string, attributes []any) {
	b, q, outcome := s.b, &s.b.access.audit, outcomeOf(err)
	if outcome == catalogpb.AuditEntry_DENIED {
		q.denied.Add(1)
	}
	if (outcome == catalogpb.AuditEntry_DENIED || outcome == catalogpb.AuditEntry_FAILED) && !q.refusals.Allow() {
		q.dropped.Add(1)
		return
	}
	e := &AuditEntry{
		Id: rand.Uint64(), AtMs: b.cluster.Now().UnixMilli(), User: clipped(s.principal.User), Remote: clipped(s.principal.Remote),
		What: what, Outcome: outcome, AboutUsers: aboutUsers,
	}
	if b.userNamed(e.User).Token(s.principal.Credential) != nil {
		e.Token = uint64(s.principal.Credential)
	}
	for _, node := range b.catalog.Layout().Nodes {
		if node.Id == b.cluster.NodeID() {
			e.Node = node.Number
		}
	}
	var line []any
	for i, size := 0, 0; i+1 < len(attributes) && size < maxEntryBytes; i += 2 {
		name, value := fmt.Sprint(attributes[i]), clipped(fmt.Sprint(attributes[i+1]))
		e.Details, line, size = append(e.Details, name, value), append(line, name, value), size+len(name)+len(value)
	}
	if line = append(line, "by", e.Remote); e.User != "" {
		line = append(line, "as", e.User)
	}
	if err != nil {
		e.Error = clipped(err.Error())
		what, line = "change not made", append([]any{"change", what, "error", e.Error}, line...)
		if outcome == catalogpb.AuditEntry_UNKNOWN {
			what = "change perhaps made"
		}
	}
	b.opts.Logger.Info(what, line...)
	q.add(e)
}

func clipped(text string) string {
	if len(text) > maxDetailBytes {
		text = text[:maxDetailBytes] + "..."
	}
	return strings.Clone(strings.ToValidUTF8(text, "?"))
}

func (q *auditQueue) add(e *AuditEntry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) >= maxWaitingEntries {
		q.dropped.Add(1)
		return
	}
	q.waiting = append(q.waiting, e)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (b *Broker) runAudit(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-b.access.audit.wake:
			for wait := auditLinger; pause(ctx, wait) && b.flushAudit(ctx) != nil; {
				wait = time.Second
			}
		case <-ctx.Done():
		}
	}
	last, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = b.flushAudit(last) // what is left is in the node's own log
}

// flushAudit stores what was recorded before the call.
func (b *Broker) flushAudit(ctx context.Context) error {
	q := &b.access.audit
	select {
	case q.flushing <- struct{}{}:
		defer func() { <-q.flushing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	q.mu.Lock()
	left := slices.Clone(q.waiting)
	q.mu.Unlock()
	for len(left) > 0 {
		if q.inDoubt == 0 {
			q.inDoubt = min(len(left), maxEntriesAtOnce)
		}
		if err := b.cluster.ChangeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_Audit{Audit: &catalogpb.Audit{Entries: left[:q.inDoubt]}}}); err != nil {
			return err
		}
		q.mu.Lock()
		q.waiting, left, q.inDoubt = slices.Delete(q.waiting, 0, q.inDoubt), left[q.inDoubt:], 0
		q.mu.Unlock()
	}
	return nil
}

// AuditLog returns all entries that are kept, newest first, to an admin. They must not be modified.
// Without a quorum it has what this node knows, and current is false.
func (s *Session) AuditLog(ctx context.Context) (entries []*AuditEntry, current bool, _ error) {
	if err := s.May(auth.Administer, auth.Cluster); err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	current = s.b.flushAudit(ctx) == nil && s.b.cluster.Sync(ctx) == nil
	return s.b.catalog.AuditLog(), current, nil
}

func (b *Broker) accessCollectors() []prometheus.Collector {
	a := &b.access
	return []prometheus.Collector{
		a.logins.counts,
		metric.Gauge("plaitmq_users", "Users of the cluster.", func() int { return len(b.catalog.Users().ByName) }),
		metric.Counter("plaitmq_changes_denied_total", "Admin changes that were refused for want of a grant.", a.audit.denied.Load),
		metric.Counter("plaitmq_audit_dropped_total", "Entries that did not reach the audit log, as there were too many at once.", a.audit.dropped.Load),
	}
}
