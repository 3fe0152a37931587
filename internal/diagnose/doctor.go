package diagnose

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// The states of a finding, a check and a cluster. A warning needs a look, and a problem needs mending now.
const (
	OK      = "ok"
	Warning = "warning"
	Problem = "problem"
)

func worse(a, b string) string {
	order := []string{OK, Warning, Problem}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// check gathers the findings of one HealthCheck.
type check struct{ *pb.HealthCheck }

func newCheck(name, summary string, arguments ...any) check {
	return check{&pb.HealthCheck{Name: name, State: OK, Summary: sayf(summary, arguments...)}}
}

func (c check) find(state, sentence string, remedies ...*pb.Remedy) {
	c.State, c.Findings = worse(c.State, state), append(c.Findings, &pb.Finding{State: state, Sentence: sentence, Remedies: remedies})
}

// examination is what the checks go by.
type examination struct {
	status *broker.ClusterStatus
	// checkups are those of the nodes that answered, and silent those of the others.
	checkups, silent []*checkup
	disks            *broker.DiskReport
	now              time.Time
}

// Doctor checks the cluster, for one who may read it. The addresses in its answer are for a client that has reached this node as caller says.
func (s *Service) Doctor(ctx context.Context, caller Caller, patience time.Duration) *pb.DoctorResponse {
	e := &examination{status: s.session.ClusterStatus()}
	var asking sync.WaitGroup
	asking.Go(func() { e.disks = s.session.Disk(ctx) })
	for _, c := range s.checkAll(ctx, patience) {
		if c.err == nil {
			e.checkups = append(e.checkups, c)
		} else {
			e.silent = append(e.silent, c)
		}
	}
	asking.Wait()
	e.now = s.Broker.Now()
	response := &pb.DoctorResponse{State: OK, Addresses: s.addresses(caller, e.checkups)}
	for _, c := range []check{
		e.nodes(), e.quorum(), e.replicas(), e.volumes(), e.clocks(), e.versions(), e.settings(), e.security(),
		s.transactions(ctx, e, patience), e.deadLetters(), s.readers(ctx, e, patience),
	} {
		response.State, response.Checks = worse(response.State, c.State), append(response.Checks, c.HealthCheck)
	}
	return response
}

func (e *examination) hasQuorum() bool {
	return !slices.ContainsFunc(e.status.Groups, func(g broker.GroupStatus) bool { return g.Leader == "" })
}
