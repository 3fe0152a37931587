package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// ErrNoNode means that no node of the cluster has the address.
var ErrNoNode = errors.New("no such node")

// RemoveNode has a node's replicas moved elsewhere, after which it is no member.
// The address may leave the port out. It returns once the decision is stored.
func (c *Cluster) RemoveNode(ctx context.Context, address string) error {
	return c.setState(ctx, address, catalogpb.Node_REMOVING)
}

// DrainNode moves leadership off a node, and its replicas too where others can take them.
func (c *Cluster) DrainNode(ctx context.Context, address string) error {
	return c.setState(ctx, address, catalogpb.Node_DRAINING)
}

// ResumeNode undoes a drain, or a removal that has not finished.
func (c *Cluster) ResumeNode(ctx context.Context, address string) error {
	return c.setState(ctx, address, catalogpb.Node_ACTIVE)
}

var errLeaderless = errors.New("has no leader, so its members cannot be changed; bring its nodes back first")

// CheckState returns why a node could not be put in a state now.
func (c *Cluster) CheckState(ctx context.Context, address string, state catalogpb.Node_State) error {
	if err := c.Sync(ctx); err != nil {
		return err
	}
	return c.putInState(proto.CloneOf(c.catalog.Layout()), address, state)
}

func (c *Cluster) putInState(layout *catalogpb.Layout, address string, state catalogpb.Node_State) error {
	node, err := nodeAt(layout, address)
	if err != nil {
		return err
	}
	if node.State = state; state == catalogpb.Node_ACTIVE {
		return nil
	}
	return c.checkWithout(proto.CloneOf(layout), node)
}

// setState waits out an election or a hand-over.
func (c *Cluster) setState(ctx context.Context, address string, state catalogpb.Node_State) error {
	edit := func(layout *catalogpb.Layout) error { return c.putInState(layout, address, state) }
	for deadline := time.Now().Add(2 * hold); ; {
		if err := c.changeLayout(ctx, edit); !errors.Is(err, errLeaderless) || time.Now().After(deadline) || !c.sleep(pingInterval/4, nil) {
			return err
		}
	}
}

// nodeAt prefers a node that has taken an address over to the one that it replaces.
func nodeAt(layout *catalogpb.Layout, address string) (found *catalogpb.Node, err error) {
	for _, node := range layout.Nodes {
		if host, _, _ := net.SplitHostPort(node.Address); node.Address != address && host != address {
			continue
		}
		if found != nil && found.Address != node.Address {
			return nil, fmt.Errorf("%w: both %s and %s are at %s; give the port too", ErrRefused, found.Address, node.Address, address)
		}
		found = node
	}
	if found == nil {
		return nil, fmt.Errorf("%w: %.100q; see `plaitmq node list`", ErrNoNode, address)
	}
	return found, nil
}

// checkWithout refuses to let a node go unless every group has a majority now, to
// carry the change out, and would have one without the node afterwards.
func (c *Cluster) checkWithout(trial *catalogpb.Layout, going *catalogpb.Node) error {
	p, shards := c.planner(trial), len(trial.Shards)
	if len(p.available()) == 0 {
		return fmt.Errorf("%w: no other node that is up and active could take over from %s", ErrRefused, going.Address)
	}
	p.plan()
	for group := catalogGroup; int(group) < shards; group++ {
		if p.members(group) == nil {
			return fmt.Errorf("%w: %s %w", ErrRefused, group, errLeaderless)
		}
		voters := placementOf(trial, group).Voters
		if stays := func(id uint64) bool { return id != going.Id && c.isUp(id) }; !hasMajority(voters, stays) {
			var absent []string
			for _, id := range slices.DeleteFunc(slices.Clone(voters), stays) {
				absent = append(absent, c.addressOf(id))
			}
			return fmt.Errorf("%w: without %s, %s would lose its quorum: of its %d voters, %v would be away; bring a node back or add one first",
				ErrRefused, going.Address, group, len(voters), absent)
		}
	}
	return nil
}

// AddShards adds shards, which take new queues. They cannot be removed.
func (c *Cluster) AddShards(ctx context.Context, count int) error {
	return c.changeLayout(ctx, func(layout *catalogpb.Layout) error {
		if count < 1 || count > MaxShards-len(layout.Shards) {
			return fmt.Errorf("%w: the cluster has %d shards, so 1 to %d can be added", ErrRefused, len(layout.Shards), MaxShards-len(layout.Shards))
		}
		for range count {
			if !c.planner(layout).addShard() {
				return fmt.Errorf("%w: too few nodes are up to hold a new shard's replicas", ErrRefused)
			}
		}
		return nil
	})
}

// AcceptLoss lets the groups that have no leader, because replicas doubt their logs
// and another voter is silent, elect the best log that is there. It returns their names.
func (c *Cluster) AcceptLoss(ctx context.Context) ([]string, error) {
	groups := c.serveAcceptLoss(ctx, nil)
	for _, node := range c.Peers() {
		var theirs []string
		if err := c.Call(ctx, node, methodAcceptLoss, struct{}{}, &theirs); err != nil {
			return nil, unavailable(err)
		}
		*groups = append(*groups, theirs...)
	}
	slices.Sort(*groups)
	return slices.Compact(*groups), nil
}

func (c *Cluster) serveAcceptLoss(ctx context.Context, _ *struct{}) *[]string {
	var groups []string
	for group, m := range c.members() {
		if status := m.Status(); status.Doubtful && status.Leader == 0 && m.AcceptLoss(ctx) == nil {
			c.opts.Logger.Warn("an operator has accepted the loss of what only the silent voters hold", "replica", group.String())
			groups = append(groups, group.String())
		}
	}
	return &groups
}
