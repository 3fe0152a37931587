package plaittest

import (
	"net"
	"slices"
	"strings"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

// StartCluster returns three nodes that are ready for clients. flagsOf may be nil.
func StartCluster(t testing.TB, flagsOf func(host string) []string) []*Node {
	t.Helper()
	nodes := LaunchCluster(t, flagsOf)
	Eventually(t, "each node to lead a shard, and all to know", func() bool {
		return !slices.ContainsFunc(nodes, func(n *Node) bool { return len(n.shardLeaders()) != len(nodes) })
	})
	return nodes
}

// LaunchCluster is StartCluster without the wait for leaders to be spread.
func LaunchCluster(t testing.TB, flagsOf func(host string) []string) []*Node {
	t.Helper()
	hosts := []string{"127.0.0.11", "127.0.0.12", "127.0.0.13"}
	var ports, peers []string
	for i, host := range hosts {
		if err := probe(host + ":0"); err != nil {
			t.Skipf("this machine lacks the loopback address %s: %v", host, err)
		}
		ports = append(ports, FreePort(t, host))
		peers = append(peers, net.JoinHostPort(host, ports[i]))
	}
	var nodes []*Node
	for i, host := range hosts {
		flags := []string{"--peer-port", ports[i], "--peers", strings.Join(peers, ",")}
		if flagsOf != nil {
			flags = append(flags, flagsOf(host)...)
		}
		nodes = append(nodes, New(t, host, flags...))
		nodes[i].Launch()
	}
	for _, node := range nodes {
		node.AwaitReady()
	}
	return nodes
}

func (n *Node) shardLeaders() map[string]bool {
	leaders := map[string]bool{}
	status, _ := api.NewClusterServiceClient(n.web, "http://"+n.HTTP).GetClusterStatus(n.t.Context(), &pb.GetClusterStatusRequest{}) // none then
	for i, group := range status.GetGroups() {
		if i > 0 && group.GetLeader() != "" {
			leaders[group.GetLeader()] = true
		}
	}
	return leaders
}
