package diagnose

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/cluster"
)

const (
	methodCheckup = "Checkup"
	// A node names so many of its worst of each kind, and the doctor looks into as many.
	maxNamed = 20
)

// Self is what a node says of how it was started.
type Self struct {
	Version string
	// Settings has those that should be the same on every node.
	Settings map[string]string
	// Exposed means that it listens beyond loopback.
	Exposed, RequiresLogin bool
	// TLS is "required", "optional" or "off".
	TLS                string
	CertificateExpires time.Time
	// CertificateStale means that the files of a newer one are unusable.
	CertificateStale bool
}

// checkup is a node's own account of itself, and of the shards that it leads.
type checkup struct {
	Self
	Unreached     []string
	BehindEntries uint64
	DamageFound   uint64
	Repairs       uint64
	ParkedHalves  int64
	// Lagging is oldest first, and DeadLetters most first.
	Lagging, DeadLetters []named
	// Behind counts all that are so by more than the patience, named or not.
	Behind int

	node broker.Node
	err  error
}

// named is a group, or with a VirtualHost a queue.
type named struct {
	queueName
	broker.Lag
}

func (s *Service) serveCheckups() { cluster.Handle(s.Broker.Cluster(), methodCheckup, s.checkSelf) }

func (s *Service) checkSelf(ctx context.Context, patience *time.Duration) *checkup {
	c := &checkup{BehindEntries: s.Broker.Cluster().MostBehind(), ParkedHalves: s.Broker.LedHolds()[broker.Parked]}
	if c.DamageFound, c.Repairs = s.Broker.Cluster().Damage(); s.Self != nil {
		c.Self = s.Self()
	}
	for _, node := range s.Broker.Nodes() {
		if !node.Up {
			c.Unreached = append(c.Unreached, node.Address)
		}
	}
	found := s.surveyLags(ctx)
	for name, lag := range found.groups {
		c.Lagging = append(c.Lagging, named{queueName{Name: name}, lag})
	}
	for name, lag := range found.queues {
		c.Lagging = append(c.Lagging, named{name, lag})
	}
	for name, messages := range s.Broker.PendingDeadLetters() {
		c.DeadLetters = append(c.DeadLetters, named{queueName{Name: name}, broker.Lag{Messages: messages}})
	}
	for name, lag := range found.parked {
		c.DeadLetters = append(c.DeadLetters, named{name, lag})
	}
	beforeMs := s.Broker.Now().Add(-*patience).UnixMilli()
	c.Lagging = slices.DeleteFunc(c.Lagging, func(item named) bool { return item.OldestAtMs > beforeMs || item.OldestAtMs == 0 })
	c.Behind = len(c.Lagging)
	c.Lagging, c.DeadLetters = worst(c.Lagging, oldestFirst, 5*maxNamed), worst(c.DeadLetters, mostFirst, 5*maxNamed)
	return c
}

func oldestFirst(a, b named) int {
	return cmp.Or(cmp.Compare(a.OldestAtMs, b.OldestAtMs), cmp.Compare(a.Name, b.Name))
}

func mostFirst(a, b named) int {
	return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Name, b.Name))
}

func worst(all []named, order func(a, b named) int, most int) []named {
	slices.SortFunc(all, order)
	return all[:min(len(all), most)]
}

var errDown = errors.New("it is down")

// checkAll has an item for each node, by number.
func (s *Service) checkAll(ctx context.Context, patience time.Duration) []*checkup {
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	defer cancel()
	nodes := s.Broker.Nodes()
	all := make([]*checkup, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		calls.Go(func() {
			c := &checkup{err: errDown}
			if node.Self {
				c = s.checkSelf(ctx, &patience)
			} else if node.Up {
				c.err = s.Broker.Cluster().Call(ctx, node.ID, methodCheckup, &patience, c)
			}
			c.node, all[i] = node, c
		})
	}
	calls.Wait()
	return all
}

// merged sums what the nodes say of each name.
func merged(checkups []*checkup, of func(*checkup) []named) (all []named) {
	places := map[queueName]int{}
	for _, c := range checkups {
		for _, item := range of(c) {
			if at, seen := places[item.queueName]; seen {
				all[at].Add(item.Lag)
			} else {
				places[item.queueName], all = len(all), append(all, item)
			}
		}
	}
	return all
}
