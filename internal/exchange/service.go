// Package exchange is AMQP's model without its wire format: virtual hosts, exchanges, bindings
// and queues, and the way of a message from a publisher to its queues. It may import broker
// and everything below it.
//
// Definitions are in the catalog. Those of exclusive queues are in their node's memory, and
// each other node follows that node's feed.
package exchange

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/cluster"
)

// Service is one node's routing. Its locks are taken in this order: the catalog's, exclusives', feed's.
type Service struct {
	broker  *broker.Broker
	session *broker.Session // for what it does by itself
	cluster *cluster.Cluster
	catalog *catalog.Catalog
	logger  *slog.Logger

	exclusives exclusives
	feed       feed
	followed   followed
	shipping   shipping
	replies    replyTable
	metrics    metrics

	// waitingTickets has, by queue id, the number of a dead letter that has to wait. Those before it are
	// stored. Were they routed again with it, they could take all the room of a short queue every time.
	waitingTickets sync.Map
	// spreadRevision is one of this node's catalog that every node is known to route by.
	spreadRevision atomic.Uint64
	// abandonedAfter is how long an auto-delete queue waits for consumers that vanished with a node.
	abandonedAfter time.Duration
	complaints     rate.Sometimes

	ctx     context.Context
	stop    context.CancelFunc
	spawnMu sync.Mutex
	workers sync.WaitGroup
}

// New starts the service. The broker must outlive it, and have no other.
func New(b *broker.Broker, logger *slog.Logger) *Service { return start(b, logger, 10*time.Second) }

func start(b *broker.Broker, logger *slog.Logger, abandonedAfter time.Duration) *Service {
	s := &Service{
		broker: b, session: b.Session(auth.Itself("routing")), cluster: b.Cluster(), catalog: b.Cluster().Catalog(), logger: logger,
		metrics: newMetrics(), abandonedAfter: abandonedAfter, complaints: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.exclusives.init()
	s.feed.init(s.otherNodes())
	cluster.Handle(s.cluster, methodFeed, s.serveFeed)
	cluster.Handle(s.cluster, methodShip, s.serveShipment)
	cluster.Handle(s.cluster, methodAsk, s.serveQuestion)
	b.RouteDeadLetters(s.routeDead)
	s.followLayout()
	s.spawn(s.runUpkeep)
	s.spawn(s.runSweeper)
	return s
}

// spawn starts a goroutine that Close waits for, unless Close has begun.
func (s *Service) spawn(run func()) bool {
	s.spawnMu.Lock()
	defer s.spawnMu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.workers.Go(run)
	return true
}

// Close stops it, once its connections are closed. It is safe to repeat.
func (s *Service) Close() {
	s.spawnMu.Lock()
	s.stop()
	s.spawnMu.Unlock()
	s.workers.Wait()
}

func (s *Service) otherNodes() (others []uint64) {
	for _, node := range s.catalog.Layout().Nodes {
		if node.Id != s.cluster.NodeID() {
			others = append(others, node.Id)
		}
	}
	return others
}

// sync is for a call that is about to judge by the definitions, and perhaps to change them.
func (s *Service) sync(ctx context.Context) error {
	if _, err := s.awaitFeeds(ctx); err != nil {
		return err
	}
	return s.cluster.Sync(ctx)
}

// refresh returns once this node knows every declare and bind that has been answered. That
// costs nothing while it follows the feeds of all others.
func (s *Service) refresh(ctx context.Context) error {
	if all, err := s.awaitFeeds(ctx); all || err != nil {
		return err
	}
	return s.cluster.Sync(ctx)
}

// spread returns once every node routes by what this one's catalog shows.
func (s *Service) spread(ctx context.Context) error {
	revision := s.catalog.Revision()
	if revision == s.spreadRevision.Load() {
		return nil
	}
	err := s.feed.announce(nil).wait(ctx)
	if err == nil {
		s.spreadRevision.Store(revision)
	}
	return err
}

// errOvertaken means that another change came first, and the call should look again.
var errOvertaken = errors.New("the definitions have changed meanwhile")

// changePatience is how long a change is tried again while the cluster has no leader for it. A client
// would lose its connection over the error.
const changePatience = 10 * time.Second

// change runs an attempt, which must be safe to repeat, and then makes the outcome known to every node.
func (s *Service) change(ctx context.Context, attempt func() error) error {
	for deadline := time.Now().Add(changePatience); ctx.Err() == nil; {
		err := s.sync(ctx)
		if err == nil {
			err = attempt()
		}
		switch {
		case err == nil:
			return s.spread(ctx)
		case errors.Is(err, errOvertaken):
		case !unavailable(err) || errors.Is(err, broker.ErrDiskFull) || time.Now().After(deadline) || !pause(s.ctx, retryInterval):
			return err
		}
	}
	return ctx.Err()
}

func (s *Service) add(ctx context.Context, route *catalogpb.Route) error {
	err := s.cluster.ChangeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_AddRoute{AddRoute: route}})
	if errors.Is(err, catalog.ErrExists) || errors.Is(err, catalog.ErrNotFound) {
		return errOvertaken
	} else if _, limited := errors.AsType[catalog.Refusal](err); limited {
		return refuse(ErrPrecondition, "%s", err)
	}
	return err
}

// remove is content if the definition is gone already.
func (s *Service) remove(ctx context.Context, command *catalogpb.RemoveRoute) error {
	if err := s.session.RemoveRoute(ctx, command); !errors.Is(err, catalog.ErrNotFound) {
		return err
	}
	return nil
}

// look reads both kinds of definition as they are at one moment.
func (s *Service) look(read func(*catalog.Routes, *exclusives)) {
	s.catalog.Routes(func(routes *catalog.Routes) {
		s.exclusives.mu.RLock()
		defer s.exclusives.mu.RUnlock()
		read(routes, &s.exclusives)
	})
}

// complain logs what may happen to very many messages or queues.
func (s *Service) complain(what string, attributes ...any) {
	if s.ctx.Err() == nil {
		s.complaints.Do(func() { s.logger.Warn(what, attributes...) })
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
