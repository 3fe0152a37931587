package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
)

const (
	methodDisk  = "Disk"
	diskTimeout = 10 * time.Second
	// Of each node's clients, so many of the busiest are reported.
	maxDiskClients = 100
)

// DiskReport says what fills the cluster's disks. It needs no quorum.
type DiskReport struct {
	Nodes   []NodeDisk
	Topics  []TopicUsage   // largest first
	Clients []ClientGrowth // fastest first
	Pins    []Pin          // worst first
	// Problems says what the report lacks.
	Problems []string
}

// NodeDisk is one node's volume.
type NodeDisk struct {
	Address  string
	Answered bool
	cluster.Space
	LogBytes int64
	// BytesPerSecond is how fast the free space has shrunk in the last minutes.
	BytesPerSecond float64
	Alerts         []Alert
}

// TimeLeft is until sends are refused. It is unknown while the volume does not fill, or would take ten years.
func (n *NodeDisk) TimeLeft() (left time.Duration, known bool) {
	const horizon = 10 * 365 * 24 * time.Hour
	if n.Full {
		return 0, true
	}
	seconds := float64(max(n.FreeBytes-n.ReserveBytes, 0)) / n.BytesPerSecond
	if n.BytesPerSecond <= 0 || seconds > horizon.Seconds() {
		return 0, false
	}
	return time.Duration(seconds * float64(time.Second)), true
}

// ClientGrowth is how fast a client has been sending.
type ClientGrowth struct {
	Name           string
	BytesPerSecond float64
	Slowed         bool
}

type diskReply struct {
	Node    NodeDisk
	Shards  map[catalog.ShardID][]TopicUsage
	Leads   []catalog.ShardID
	Clients []ClientGrowth
	Problem string
}

func (b *Broker) serveDisk(ctx context.Context, _ *struct{}) *diskReply {
	reply := &diskReply{Node: NodeDisk{Answered: true, Space: b.cluster.Space()}}
	s := &b.surveyor
	s.mu.Lock()
	shards, err := b.survey(ctx, false)
	if len(s.samples) > 0 && s.samples[0].freeBytes > 0 {
		reply.Node.BytesPerSecond = perSecond(s.samples[0].freeBytes-reply.Node.FreeBytes, s.samples[0].at)
	}
	s.mu.Unlock()
	usage, usageErr := b.usage()
	if err = cmp.Or(err, usageErr); err != nil {
		reply.Problem = err.Error()
	}
	reply.Shards, reply.Node.LogBytes, reply.Node.Alerts = shards, usage.LogBytes, b.Alerts()
	for id := range shards {
		if b.cluster.Shard(id).Leadership().Here {
			reply.Leads = append(reply.Leads, id)
		}
	}
	for _, rate := range b.ClientRates() {
		if rate.Send.BytesPerSecond > 0 {
			reply.Clients = append(reply.Clients, ClientGrowth{rate.Name, rate.Send.BytesPerSecond, rate.Send.Slowed})
		}
	}
	sortClients(reply.Clients)
	reply.Clients = reply.Clients[:min(len(reply.Clients), maxDiskClients)]
	return reply
}

// Disk asks every node. A shard is described by its leader, or else by any of its replicas.
func (s *Session) Disk(ctx context.Context) *DiskReport {
	if err := s.May(auth.Read, auth.Cluster); err != nil {
		return &DiskReport{Problems: []string{err.Error()}}
	}
	b, nodes := s.b, s.b.cluster.Nodes()
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	replies := make([]*diskReply, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		calls.Go(func() {
			if replies[i] = (&diskReply{}); node.Self {
				replies[i] = b.serveDisk(ctx, nil)
			} else if !node.Up {
				replies[i].Problem = "it is down"
			} else if err := b.cluster.Call(ctx, node.ID, methodDisk, struct{}{}, replies[i]); err != nil {
				replies[i] = &diskReply{Problem: err.Error()}
			}
		})
	}
	calls.Wait()

	report, shards := &DiskReport{}, map[catalog.ShardID][]TopicUsage{}
	clients := map[string]ClientGrowth{}
	for i, reply := range replies {
		reply.Node.Address = nodes[i].Address
		if report.Nodes = append(report.Nodes, reply.Node); reply.Problem != "" {
			report.Problems = append(report.Problems, fmt.Sprintf("node %s: %s", nodes[i].Address, reply.Problem))
		}
		for id, topics := range reply.Shards {
			if _, known := shards[id]; !known || slices.Contains(reply.Leads, id) {
				shards[id] = topics
			}
		}
		for _, client := range reply.Clients {
			sum := clients[client.Name]
			clients[client.Name] = ClientGrowth{client.Name, sum.BytesPerSecond + client.BytesPerSecond, sum.Slowed || client.Slowed}
		}
	}
	for id := range catalog.ShardID(len(b.cluster.Shards())) {
		if _, known := shards[id]; !known {
			report.Problems = append(report.Problems, fmt.Sprintf("no replica of shard %d has answered, so its queues are not counted", id))
		}
	}
	report.Topics, report.Clients = sumTopics(shards), slices.Collect(maps.Values(clients))
	for i := range report.Topics {
		report.Pins = append(report.Pins, report.Topics[i].pins()...)
	}
	sortClients(report.Clients)
	sortPins(report.Pins)
	return report
}

func sortClients(clients []ClientGrowth) {
	slices.SortFunc(clients, func(a, b ClientGrowth) int {
		return cmp.Or(cmp.Compare(b.BytesPerSecond, a.BytesPerSecond), cmp.Compare(a.Name, b.Name))
	})
}

func sumTopics(shards map[catalog.ShardID][]TopicUsage) (sums []TopicUsage) {
	places := map[string]int{}
	for _, topics := range shards {
		for _, part := range topics {
			if at, seen := places[part.Name]; seen {
				sums[at].add(&part)
			} else {
				places[part.Name], sums = len(sums), append(sums, part)
			}
		}
	}
	slices.SortFunc(sums, func(a, b TopicUsage) int {
		return cmp.Or(cmp.Compare(b.StoredBytes(), a.StoredBytes()), cmp.Compare(a.Name, b.Name))
	})
	return sums
}

func (u *TopicUsage) add(part *TopicUsage) {
	u.Add(part.Holding)
	u.Unread, u.BytesPerSecond = shard.AddBacklogs(u.Unread, part.Unread), u.BytesPerSecond+part.BytesPerSecond
}
