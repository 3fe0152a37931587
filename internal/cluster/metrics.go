package cluster

import (
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/metric"
)

type counters struct {
	leaderChanges, forwardedCommands, forwardedQueries atomic.Uint64
	copiedBytes, damageFound, repairs                  atomic.Uint64
	repackWritten, repackFreed                         atomic.Uint64
	repackPending                                      atomic.Int64
}

// Collectors returns the cluster's metrics.
func (c *Cluster) Collectors() []prometheus.Collector {
	groups := func(counts func(GroupStatus) bool) func() int {
		return func() (count int) {
			for _, group := range c.Status().Groups {
				if counts(group) {
					count++
				}
			}
			return count
		}
	}
	return []prometheus.Collector{
		metric.Counter("plaitmq_cluster_leader_changes_total", "Times that this node saw a shard get a leader.", c.counters.leaderChanges.Load),
		metric.Counter("plaitmq_cluster_forwarded_commands_total", "Commands sent to a leader on another node.", c.counters.forwardedCommands.Load),
		metric.Counter("plaitmq_cluster_forwarded_queries_total", "Queries sent to a leader on another node.", c.counters.forwardedQueries.Load),
		metric.Counter("plaitmq_cluster_copied_bytes_total", "Bytes received for snapshots and repairs.", c.counters.copiedBytes.Load),
		metric.Counter("plaitmq_damage_found_total", "Times that a read or the scrub found damaged data on this node.", c.counters.damageFound.Load),
		metric.Counter("plaitmq_repairs_total", "Repairs of this node's data from other replicas.", c.counters.repairs.Load),
		metric.Counter("plaitmq_repack_written_bytes_total", "Bytes of packs that this node wrote.", c.counters.repackWritten.Load),
		metric.Counter("plaitmq_repack_freed_bytes_total", "Estimate of the space that repacking gave back.", c.counters.repackFreed.Load),
		metric.Gauge("plaitmq_repack_pending_bytes", "Live bytes in files that are due for a repack, or may be.", func() int { return int(c.counters.repackPending.Load()) }),
		metric.Gauge("plaitmq_cluster_nodes", "Nodes in the cluster.", func() int { return len(c.catalog.Layout().Nodes) }),
		metric.Gauge("plaitmq_cluster_nodes_up", "Nodes that this one reaches, itself included.", func() int { return 1 + len(c.Peers()) }),
		metric.Gauge("plaitmq_cluster_groups_leaderless", "Raft groups without a leader.", groups(func(g GroupStatus) bool { return g.Leader == "" })),
		metric.Gauge("plaitmq_cluster_groups_unsettled", "Raft groups with a replica that is down, catching up or moving.",
			groups(func(g GroupStatus) bool { return !g.Settled })),
		metric.Gauge("plaitmq_cluster_groups_diverged", "Raft groups whose replicas differ at one checkpoint. Alert on any.",
			groups(func(g GroupStatus) bool { return g.Diverged })),
		metric.Gauge("plaitmq_cluster_failures_tolerated", "How many more nodes can fail without stopping a Raft group; -1 if one is stopped.", func() int {
			return slices.MinFunc(c.Status().Groups, func(a, b GroupStatus) int { return a.Tolerates - b.Tolerates }).Tolerates
		}),
		metric.Gauge("plaitmq_cluster_behind_entries", "The most log entries by which a replica on this node is behind another of its Raft group.", c.MostBehind),
		metric.Gauge("plaitmq_cluster_clock_offset_seconds", "The largest difference between this node's clock and another's.", func() (most float64) {
			for _, node := range c.Status().Nodes {
				most = max(most, node.ClockOffset.Abs().Seconds())
			}
			return most
		}),
	}
}

// Damage counts, since this node started, the times that it found some and its repairs.
func (c *Cluster) Damage() (found, repairs uint64) {
	return c.counters.damageFound.Load(), c.counters.repairs.Load()
}

// MostBehind is in log entries, over this node's replicas. It compares with what the others said
// a moment ago, so a replica that keeps up reads 0 under any load.
func (c *Cluster) MostBehind() (most uint64) {
	for group, member := range c.members() {
		own := member.Position().Applied
		for _, view := range c.views(group) {
			most = max(most, max(view.Applied, own)-own)
		}
	}
	return most
}
