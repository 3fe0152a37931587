package broker

import (
	"github.com/plaitmq/plaitmq/internal/auth"
)

// Volume is where this node keeps its data.
type Volume struct {
	Dir                   string
	TotalBytes, FreeBytes int64
}

// Volume describes the file system that has the data directory.
func (s *Session) Volume() (Volume, error) {
	if err := s.May(auth.Read, auth.Cluster); err != nil {
		return Volume{}, err
	}
	usage, err := s.b.cluster.DiskUsage()
	return Volume{s.b.cluster.Dir(), int64(usage.TotalBytes), int64(usage.AvailBytes)}, err
}

// LocalBytes is what a queue's records take on this node, if it has a replica of them.
func (s *Session) LocalBytes(q Queue) (bytes int64, held bool, err error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return 0, false, err
	}
	if err := q.check(); err != nil {
		return 0, false, err
	}
	local := s.b.shardOf(q).Local()
	if local == nil {
		return 0, false, nil
	}
	bytes, err = local.QueueBytes(q.ID())
	return bytes, true, err
}

// PlannedVoters is the nodes that should hold a queue, which must exist. They differ
// from its Leadership's while it is being moved. The result must not be modified.
func (b *Broker) PlannedVoters(q Queue) []uint64 { return b.catalog.Layout().Shards[q.shard()].Voters }
