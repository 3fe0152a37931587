package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/metric"
	"github.com/plaitmq/plaitmq/internal/shard"
)

const (
	methodDescribeGroup = "DescribeGroup"
	methodProbe         = "Probe"
	probeTimeout        = time.Second
	// takeOverInterval is how soon a new leader starts the sessions of members that do not call it.
	takeOverInterval = time.Second
)

// Coordinated is a group on its coordinator, good for the calls of one request.
type Coordinated struct {
	*group.Group
	// Member is what traces call the client that commits.
	Member  string
	session *Session
	record  *catalog.Group
	term    uint64
}

// CoordinatorOf says which node coordinates a group, or would. It creates nothing.
func (s *Session) CoordinatorOf(name string) (Leadership, error) {
	if err := s.May(auth.See, auth.Group(name)); err != nil {
		return Leadership{}, err
	}
	if err := checkGroupName(name); err != nil {
		return Leadership{}, err
	}
	return s.b.cluster.Shard(s.b.catalog.GroupShard(name)).Leadership(), nil
}

// Probe returns an error unless a node answers now. A node that has died still counts
// as up for a second or so.
func (b *Broker) Probe(ctx context.Context, node uint64) error {
	if node == b.cluster.NodeID() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := b.cluster.Call(ctx, node, methodProbe, struct{}{}, &struct{}{}); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return nil
}

func (b *Broker) serveCoordination() {
	cluster.Handle(b.cluster, methodDescribeGroup, b.serveDescribe)
	cluster.Handle(b.cluster, methodProbe, func(_ context.Context, nothing *struct{}) *struct{} { return nothing })
}

func (s *Session) checkCoordinates(name string) error {
	leadership, err := s.CoordinatorOf(name)
	if err == nil && !leadership.Here {
		return group.ErrNotCoordinator
	}
	return err
}

// Coordinate returns a group that exists, and that this node coordinates.
func (s *Session) Coordinate(name string) (*Coordinated, error) {
	if err := s.May(auth.Read|auth.Manage, auth.Group(name)); err != nil {
		return nil, err
	}
	if err := s.checkCoordinates(name); err != nil {
		return nil, err
	}
	g, err := s.Group(name)
	if err != nil {
		return nil, err
	}
	return s.coordinate(g)
}

// CoordinateOrCreate is Coordinate for a call that creates the group if there is none.
func (s *Session) CoordinateOrCreate(ctx context.Context, name string) (*Coordinated, error) {
	if err := s.May(auth.Read|auth.Manage, auth.Group(name)); err != nil {
		return nil, err
	}
	if err := s.checkCoordinates(name); err != nil {
		return nil, err
	}
	g, err := s.EnsureGroup(ctx, name)
	if err != nil {
		return nil, err
	}
	return s.coordinate(g)
}

func (s *Session) coordinate(g *catalog.Group) (*Coordinated, error) {
	opened, term, err := s.b.openGroup(g)
	if err != nil {
		return nil, err
	}
	return &Coordinated{Group: opened, session: s, record: g, term: term}, nil
}

// openGroup returns a term that is no later than the one that the group was loaded in.
func (b *Broker) openGroup(g *catalog.Group) (opened *group.Group, term uint64, err error) {
	in := b.cluster.Shard(g.Shard)
	leadership := in.Leadership()
	if !leadership.Here {
		return nil, 0, group.ErrNotCoordinator
	}
	opened, err = b.coordinator.Open(g.ID, g.Name, func() group.Home {
		return &groupHome{b: b, id: g.ID, name: g.Name, shard: in, term: leadership.Term}
	})
	return opened, leadership.Term, err
}

// Delete removes the group, unless it has members.
func (c *Coordinated) Delete(ctx context.Context) error {
	if err := c.session.mayChange("group deleted", auth.Manage, auth.Group(c.record.Name)); err != nil {
		return err
	}
	return c.WhileEmpty(ctx, func() error { return c.session.DeleteGroup(ctx, c.record.Name) })
}

// summaries is for one group, or for all of a shard's if id is 0. The records other
// than the header are the members.
func summaries(ctx context.Context, in *cluster.Shard, id message.GroupID) (map[message.GroupID]shard.GroupSummary, error) {
	query := shard.GroupSummaries{Group: id, Key: group.HeaderKey}
	err := in.Query(ctx, &query)
	return query.Summaries, err
}

// Membership describes the members that a group's coordinator knows, from any node.
func (s *Session) Membership(ctx context.Context, g *catalog.Group) (group.Description, error) {
	if err := s.MayOnGroup(auth.See, g); err != nil {
		return group.Description{}, err
	}
	in := s.b.cluster.Shard(g.Shard)
	stored, err := summaries(ctx, in, g.ID)
	if err != nil {
		return group.Description{}, err
	}
	leadership := in.Leadership()
	if leadership.Here || stored[g.ID].Others == 0 {
		return s.b.describeHere(ctx, g, stored[g.ID])
	}
	var reply describeReply
	if err = s.b.cluster.Call(ctx, in.Leader(), methodDescribeGroup, g.Name, &reply); err == nil && reply.Failure != "" {
		err = errors.New(reply.Failure)
	}
	if err != nil {
		return group.Description{}, fmt.Errorf("%w: the coordinator of group %q did not answer: %w", ErrUnavailable, g.Name, err)
	}
	return reply.Description, nil
}

func (b *Broker) describeHere(ctx context.Context, g *catalog.Group, stored shard.GroupSummary) (group.Description, error) {
	if stored.Others == 0 {
		return group.DescribeEmpty(stored.Record)
	}
	return b.describeLoaded(ctx, g)
}

func (b *Broker) describeLoaded(ctx context.Context, g *catalog.Group) (group.Description, error) {
	var description group.Description
	opened, _, err := b.openGroup(g)
	if err == nil {
		description, err = opened.Describe(ctx)
	}
	if err != nil {
		return description, fmt.Errorf("%w: group %q: %w", ErrUnavailable, g.Name, err)
	}
	return description, nil
}

type describeReply struct {
	Description group.Description
	Failure     string
}

func (b *Broker) serveDescribe(ctx context.Context, name *string) *describeReply {
	var reply describeReply
	g, err := lookUp(b, ErrNoGroup, *name, (*catalog.Catalog).Group)
	if err == nil {
		reply.Description, err = b.describeLoaded(ctx, g)
	}
	if err != nil {
		reply.Failure = err.Error()
	}
	return &reply
}

// CoordinatedGroups calls each with every group that this node coordinates, by name.
// While a shard has no leader it fails, since no node would list that shard's groups.
func (s *Session) CoordinatedGroups(ctx context.Context, each func(name string, d group.Description)) error {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	led := map[catalog.ShardID]map[message.GroupID]shard.GroupSummary{}
	for id, in := range s.b.cluster.Shards() {
		if leadership := in.Leadership(); leadership.Leader == 0 {
			return fmt.Errorf("%w: shard %d has no leader", ErrUnavailable, id)
		} else if leadership.Here {
			stored, err := summaries(ctx, in, 0)
			if err != nil {
				return err
			}
			led[catalog.ShardID(id)] = stored
		}
	}
	for _, g := range s.Groups() {
		if stored, here := led[g.Shard]; here {
			description, err := s.b.describeHere(ctx, g, stored[g.ID])
			if err != nil {
				return err
			}
			each(g.Name, description)
		}
	}
	return nil
}

// checkNoMembers guards a move of cursors: a consumer group's members cannot be told of one.
func (b *Broker) checkNoMembers(ctx context.Context, g *catalog.Group, consequence string) error {
	stored, err := summaries(ctx, b.cluster.Shard(g.Shard), g.ID)
	if err != nil || stored[g.ID].Others == 0 {
		return err
	}
	d, err := group.DescribeEmpty(stored[g.ID].Record)
	if err == nil && !d.Share {
		return fmt.Errorf("%w: group %q has Kafka members (%d), which keep their own positions, so %s; stop them and try again",
			ErrRefused, g.Name, stored[g.ID].Others, consequence)
	}
	return err
}

// runTakeOvers loads the groups that have members in the shards that this node leads.
// Otherwise a group whose members all died with its last coordinator would keep them, as
// would one that was dropped from memory after a failed write.
func (b *Broker) runTakeOvers(ctx context.Context) {
	ticker := time.NewTicker(takeOverInterval)
	defer ticker.Stop()
	terms, failures := map[*cluster.Shard]uint64{}, uint64(0)
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if now := b.coordinator.Stats().Failures; now != failures {
			failures = now
			clear(terms)
		}
		for _, in := range b.cluster.Shards() {
			if leadership := in.Leadership(); leadership.Here && leadership.Term != terms[in] && b.takeOver(ctx, in) == nil {
				terms[in] = leadership.Term
			}
		}
	}
}

func (b *Broker) takeOver(ctx context.Context, in *cluster.Shard) error {
	stored, err := summaries(ctx, in, 0)
	if err != nil || len(stored) == 0 {
		return err
	}
	if err := b.cluster.Sync(ctx); err != nil {
		return err
	}
	for _, g := range b.catalog.Groups() {
		if summary := stored[g.ID]; summary.Others > 0 || group.StillReading(summary.Record) {
			if _, err := b.describeLoaded(ctx, g); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Broker) coordinatorCollectors() []prometheus.Collector {
	return []prometheus.Collector{
		metric.Gauge("plaitmq_coordinator_groups", "Groups with members that this node coordinates.", func() int64 { return b.coordinator.Stats().Groups }),
		metric.Gauge("plaitmq_coordinator_members", "Members of those groups.", func() int64 { return b.coordinator.Stats().Members }),
		metric.Gauge("plaitmq_coordinator_bytes", "Memory that those members take.", func() int64 { return b.coordinator.Stats().Bytes }),
		metric.Counter("plaitmq_coordinator_rebalances_total", "Rebalances begun.", func() uint64 { return b.coordinator.Stats().Rebalances }),
		metric.Counter("plaitmq_coordinator_evictions_total", "Members removed for missing a deadline.", func() uint64 { return b.coordinator.Stats().Evictions }),
	}
}
