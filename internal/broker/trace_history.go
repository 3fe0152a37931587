package broker

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/metric"
)

const (
	methodJournal, methodJournalKeys = "Journal", "JournalKeys"
	// historyPatience is how long a trace waits for one node's history.
	historyPatience = 3 * time.Second
	// Further traces wait, as each may read tens of megabytes.
	maxTracesAtOnce = 2
)

// tracer records the deliveries that no log has, and answers for this node's history.
type tracer struct {
	recorder journal.Recorder
	turns    chan struct{}
	traces   atomic.Uint64
}

func (b *Broker) serveJournal() {
	history := b.cluster.Journal()
	b.tracer.recorder, b.tracer.turns = history.NewRecorder(), make(chan struct{}, maxTracesAtOnce)
	cluster.Handle(b.cluster, methodJournal, history.Find)
	cluster.Handle(b.cluster, methodJournalKeys, history.FindKey)
}

// Pull describes a consumer that reads by offset.
type Pull struct {
	Group     *catalog.Group // nil if the broker does not know it
	Member    string
	Filter    filter.Filter
	Broadcast bool
}

// NotePull records that a consumer is given what its filter wants of the offsets from start up to end. It does not block.
func (s *Session) NotePull(p Pull, q Queue, start, end int64) {
	if start >= end {
		return
	}
	what := journal.Subject{Queue: q.ID(), Kind: journal.Read, Member: p.Member, Address: s.principal.Remote}
	var kind string
	if kind, what.Filter = filter.Source(p.Filter); kind == filter.KindSQL {
		what.A = 1
	}
	if p.Broadcast {
		what.B = 1
	}
	if p.Group != nil {
		what.Group = p.Group.ID
	}
	s.b.tracer.recorder.Add(&what, start, end, s.b.cluster.Now().UnixMilli())
}

// NoteFetch is NotePull for a client that names no group.
func (s *Session) NoteFetch(client string, q Queue, sent Bounds) {
	what := journal.Subject{Queue: q.ID(), Kind: journal.Fetched, Member: client, Address: s.principal.Remote}
	s.b.tracer.recorder.Add(&what, sent.Start, sent.End, s.b.cluster.Now().UnixMilli())
}

func (l *link) noteLent(sent []Bounds) {
	if len(sent) == 0 || l.claim.Queue >= firstMemoryID {
		return
	}
	s := l.c.b.session
	what := journal.Subject{Queue: l.claim.Queue, Group: l.claim.Group, Kind: journal.Lent, Member: l.c.opts.Member, Address: s.principal.Remote}
	nowMs := s.b.cluster.Now().UnixMilli()
	for _, run := range sent {
		s.b.tracer.recorder.Add(&what, run.Start, run.End, nowMs)
	}
}

// signature is how a command tells every replica's history who gave it.
func (s *Session) signature(member string) (name, address string) {
	return strings.ToValidUTF8(member[:min(len(member), maxCallerBytes)], "?"), strings.ToValidUTF8(s.principal.Remote, "?")
}

// Witness is how far one node's history covers a question.
type Witness struct {
	Address string
	Silent  bool
	journal.Coverage
}

// askHistories has a witness and a reply for each node. A silent one's reply is empty.
func askHistories[Request, Reply any](
	ctx context.Context, b *Broker, method string, request *Request, local func(context.Context, *Request) *Reply,
) ([]Witness, []Reply) {
	ctx, cancel := context.WithTimeout(ctx, historyPatience)
	defer cancel()
	nodes := b.Nodes()
	witnesses, replies := make([]Witness, len(nodes)), make([]Reply, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		calls.Go(func() {
			var reply Reply
			if witnesses[i].Address = node.Address; node.Self {
				replies[i] = *local(ctx, request)
			} else if witnesses[i].Silent = !node.Up || b.cluster.Call(ctx, node.ID, method, request, &reply) != nil; !witnesses[i].Silent {
				replies[i] = reply
			}
		})
	}
	calls.Wait()
	return witnesses, replies
}

func (b *Broker) traceCollectors() []prometheus.Collector {
	stats := b.cluster.Journal().Stats
	age := func(sinceMs int64) float64 { return max(b.cluster.Now().Sub(time.UnixMilli(sinceMs)).Seconds(), 0) }
	return []prometheus.Collector{
		metric.Counter("plaitmq_traces_total", "Traces that this node was asked for.", b.tracer.traces.Load),
		metric.Gauge("plaitmq_history_bytes", "Disk space that this node's history of messages takes.", func() int64 { return stats().DiskBytes }),
		metric.Counter("plaitmq_history_written_bytes_total", "Bytes written to that history.", func() uint64 { return stats().WrittenBytes }),
		metric.Counter("plaitmq_history_losses_total", "Times that some of it was dropped, for want of memory or disk space.", func() uint64 { return stats().Losses }),
		metric.Gauge("plaitmq_history_seconds", "How far back it has deliveries and acks.", func() float64 { return age(stats().EventsSinceMs) }),
		metric.Gauge("plaitmq_history_keys_seconds", "How far back it has the keys of AMQP queues' messages.", func() float64 { return age(stats().KeysSinceMs) }),
	}
}
