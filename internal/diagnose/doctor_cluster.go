package diagnose

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
)

const (
	// An entry holds all that arrived during one commit, so this is a second or more of any real load.
	maxBehindEntries = 1000
	// Past the second, nodes stop trusting a clock.
	clockWarning, clockProblem = time.Second, 10 * time.Second
	diskWarningTime            = 24 * time.Hour
	certificateWarningTime     = 21 * 24 * time.Hour
)

func (e *examination) nodes() check {
	c := newCheck("nodes", "%d of %d answer", len(e.checkups), len(e.checkups)+len(e.silent))
	for _, silent := range e.silent {
		if address := silent.node.Address; errors.Is(silent.err, errDown) {
			c.find(Problem, sayf("node %s is down", address), advise("start it again"),
				run(Command("node replace", []string{address, "SUCCESSOR"}), "if it is gone for good: moves its replicas to a new node"))
		} else {
			c.find(Warning, sayf("node %s did not answer, so it is not checked: %v", address, silent.err), advise("run the doctor again, and see that node's log"))
		}
	}
	for _, from := range e.checkups {
		for _, to := range e.checkups {
			if slices.Contains(from.Unreached, to.node.Address) && !slices.ContainsFunc(e.silent, func(old *checkup) bool { return old.node.Address == to.node.Address }) {
				c.find(Problem, sayf("node %s cannot reach node %s, which is up", from.node.Address, to.node.Address), advise("open the peer port between them, both ways"))
			}
		}
	}
	for _, node := range e.status.Nodes {
		if node.State != "active" {
			c.find(Warning, sayf("node %s is %s", node.Address, node.State), run(Command("node resume", []string{node.Address}), "puts it back into service"))
		}
	}
	return c
}

func (e *examination) groups(test func(broker.GroupStatus) bool) (names []string) {
	for _, g := range e.status.Groups {
		if test(g) {
			names = append(names, g.Name)
		}
	}
	return names
}

func (e *examination) quorum() check {
	tolerates := slices.MinFunc(e.status.Groups, func(a, b broker.GroupStatus) int { return a.Tolerates - b.Tolerates }).Tolerates
	c := newCheck("quorum", "the catalog and %s can take %s", count(len(e.status.Groups)-1, "shard"), count(tolerates, "more failure"))
	switch stopped := e.groups(func(g broker.GroupStatus) bool { return g.Leader == "" }); {
	case len(stopped) > 0:
		c.Summary = sayf("%d of %d Raft groups have a leader", len(e.status.Groups)-len(stopped), len(e.status.Groups))
		c.find(Problem, sayf("there is no leader for %s", some(stopped)), advise("bring back a majority of the nodes; if this node is cut off, ask another"),
			look("cluster accept-loss", "if a node will never return: says whether going on without it would help, and what that loses"))
	case tolerates == 0 && len(e.status.Nodes) == 2:
		c.find(Warning, "a cluster of two stops when either node does", advise("start a third node with --peers"))
	case tolerates == 0 && len(e.status.Nodes) > 2:
		c.find(Warning, sayf("one more failure would stop %s", some(e.groups(func(g broker.GroupStatus) bool { return g.Tolerates == 0 }))),
			look("cluster status", "shows which replicas are missing; stop no node until they are back"))
	}
	return c
}

func (e *examination) replicas() check {
	c := newCheck("replicas", "those of %d of %d Raft groups are at one checkpoint, and agree", len(e.groups(func(g broker.GroupStatus) bool { return g.Agreed })), len(e.status.Groups))
	status := look("cluster status", "shows each replica's position and progress")
	for _, g := range e.status.Groups {
		if g.Diverged {
			c.find(Problem, sayf("the replicas of %s differ at one checkpoint", g.Name), look("cluster status --json", "shows each one's hash"),
				advise("keep a copy of the odd node's data directory for a bug report, and start that node with an empty one"))
		}
		for _, r := range g.Replicas {
			switch {
			case r.Copying != nil:
				c.find(Warning, sayf("%s is being copied to %s: %d of %s", g.Name, r.Address, r.Copying.Done, count(r.Copying.Total, "segment")), status)
			case r.Doubtful:
				c.find(Warning, sayf("%s on %s has no vote until it has caught up", g.Name, r.Address), status)
			case !r.Up && slices.ContainsFunc(e.status.Nodes, func(n broker.NodeStatus) bool { return n.Address == r.Address && n.Up }):
				c.find(Warning, sayf("%s is not running on %s", g.Name, r.Address), advise("unless that node has just started, see its log"))
			}
		}
	}
	for _, node := range e.checkups {
		if node.BehindEntries > maxBehindEntries {
			c.find(Warning, sayf("a replica on %s is %d log entries behind", node.node.Address, node.BehindEntries), status,
				advise("unless it is catching up after a start, look at its disk (plaitmq_log_sync_seconds) and its network"))
		}
		if node.DamageFound > 0 {
			c.find(Warning, sayf("node %s has found damaged data %s since it started, and made %s", node.node.Address, count(int64(node.DamageFound), "time"), count(int64(node.Repairs), "repair")),
				advise("see its log for the files, and check its disk"))
		}
	}
	return c
}

func (e *examination) volumes() check {
	var fullest float64
	c, report := newCheck("disks", ""), look("disk", "says who fills it, and what each remedy would free or lose")
	pinning := map[string]bool{}
	for i := range e.disks.Nodes {
		n := &e.disks.Nodes[i]
		if n.TotalBytes == 0 {
			continue
		}
		used := 100 * (1 - float64(n.FreeBytes)/float64(n.TotalBytes))
		fullest = max(fullest, used)
		if left, fills := n.TimeLeft(); n.Full {
			c.find(Problem, sayf("the disk of %s is full, and sends are refused", n.Address), report)
		} else if fills && (left < time.Hour || left < diskWarningTime && used > 50) { // a burst says little of an empty disk's day
			c.find(Warning, sayf("the disk of %s will be full in %s, at the pace of the last minutes", n.Address, span(left)), report)
		} else if used > 90 {
			c.find(Warning, sayf("the disk of %s is %.0f%% full", n.Address, used), report)
		}
		for _, alert := range n.Alerts {
			if !pinning[alert.Group] && len(pinning) < maxNamed {
				pinning[alert.Group] = true
				c.find(Warning, sayf("group %q keeps space from being freed, most of all in topic %q", alert.Group, alert.Topic), report)
			}
		}
	}
	c.Summary = sayf("the fullest is %.0f%% full", fullest)
	return c
}

func (e *examination) clocks() check {
	var earliest, latest broker.NodeStatus
	for _, n := range e.status.Nodes {
		if n.Up && (earliest.Address == "" || n.ClockOffset < earliest.ClockOffset) {
			earliest = n
		}
		if n.Up && (latest.Address == "" || n.ClockOffset > latest.ClockOffset) {
			latest = n
		}
	}
	apart := latest.ClockOffset - earliest.ClockOffset
	c := newCheck("clocks", "they are within %s", span(apart+time.Millisecond))
	if apart >= clockWarning {
		c.find(map[bool]string{false: Warning, true: Problem}[apart >= clockProblem],
			sayf("the clocks of %s and %s are %s apart, which shifts timers, leases and retention", earliest.Address, latest.Address, span(apart)),
			advise("run NTP on every node"))
	}
	return c
}

// differences says which nodes have which value, unless they agree.
func (e *examination) differences(value func(*checkup) string) string {
	nodes := map[string][]string{}
	for _, c := range e.checkups {
		nodes[value(c)] = append(nodes[value(c)], c.node.Address)
	}
	if len(nodes) < 2 {
		return ""
	}
	var parts []string
	for _, v := range slices.Sorted(maps.Keys(nodes)) {
		parts = append(parts, sayf("%q on %s", v, some(nodes[v])))
	}
	return strings.Join(parts, "; ")
}

func (e *examination) versions() check {
	c := newCheck("versions", "the cluster is at version %d", e.status.Version)
	if differences := e.differences(func(c *checkup) string { return c.Version }); differences != "" {
		c.find(Warning, "the nodes run different releases: "+differences, advise("finish the upgrade, one node at a time"))
	} else if len(e.checkups) > 0 {
		c.Summary = sayf("every node that answers runs %s", e.checkups[0].Version)
	}
	return c
}

func (e *examination) settings() check {
	names := map[string]string{}
	for _, node := range e.checkups {
		maps.Copy(names, node.Settings)
	}
	c := newCheck("settings", "%d should be the same on every node", len(names))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if differences := e.differences(func(c *checkup) string { return c.Settings[name] }); differences != "" {
			c.find(Warning, sayf("--%s is %s, so what a client gets depends on the node", name, differences), advise("restart the odd nodes with the others' value, one at a time"))
		}
	}
	return c
}

func (e *examination) security() check {
	c := newCheck("security", "no node listens beyond loopback")
	secured := slices.ContainsFunc(e.checkups, func(node *checkup) bool { return node.RequiresLogin })
	if secured {
		c.Summary = "clients must log in"
	} else if slices.ContainsFunc(e.checkups, func(node *checkup) bool { return node.Exposed }) {
		c.Summary = "clients need no login"
	}
	for _, node := range e.checkups {
		switch address := node.node.Address; {
		case !node.RequiresLogin && secured:
			c.find(Problem, sayf("node %s lets anyone in, although others require a login", address), advise("restart it with --auth on"))
		case !node.RequiresLogin && node.Exposed:
			c.find(Warning, sayf("anyone who reaches node %s can read, send and delete messages", address), advise("restart it with --auth on, and without --insecure"))
		case node.Exposed && node.TLS != "required":
			c.find(Warning, sayf("node %s takes passwords and messages without TLS", address), advise("once its clients use TLS, restart it with --tls required"))
		}
		e.certificate(c, node)
	}
	return c
}

func (e *examination) certificate(c check, node *checkup) {
	renew := advise("replace the files of --tls-cert and --tls-key; the node takes them up by itself")
	if node.CertificateStale {
		c.find(Warning, sayf("node %s cannot use its new certificate, and shows the earlier one; its log says why", node.node.Address), renew)
	}
	switch left := node.CertificateExpires.Sub(e.now); {
	case node.CertificateExpires.IsZero() || node.TLS == "off":
	case left <= 0:
		c.find(Problem, sayf("the certificate of node %s expired %s ago", node.node.Address, span(-left)), renew)
	case left < certificateWarningTime:
		c.find(Warning, sayf("the certificate of node %s expires in %s", node.node.Address, span(left)), renew)
	}
}
