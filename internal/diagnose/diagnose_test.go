package diagnose

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/metric"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/replica"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// withLaggingGroups has groups that have each left one message unread in every queue of a topic of their own.
func withLaggingGroups(t testing.TB, groups, queues int) *Service {
	b, logger := brokertest.Open(t), slog.New(slog.DiscardHandler)
	routing, s := exchange.New(b, logger), brokertest.Itself(b)
	t.Cleanup(routing.Close)
	var calls errgroup.Group
	calls.SetLimit(64)
	for i := range groups {
		calls.Go(func() error {
			name := fmt.Sprint("g", i)
			topic := must(s.TopicForSend(t.Context(), name, queues))
			must(s.Subscribe(t.Context(), name, name))
			var batch broker.Batch
			var record message.Record
			err := (&rocketmq.Sent{Body: []byte("unread")}).Fill(&record)
			for number := 0; number < queues && err == nil; number++ {
				err = s.Add(&batch, broker.Queue{Topic: topic, Number: number}, &record)
			}
			must(s.SendAndWait(t.Context(), &batch))
			return err
		})
	}
	must(0, calls.Wait())
	return New(Options{Broker: b, Presence: presence.New(), Routing: routing, Logger: logger})
}

func TestManyLaggingGroupsMakeAShortScrapeAndAShortReport(t *testing.T) {
	const groups = 3 * metric.MaxSeries
	s, registry := withLaggingGroups(t, groups, 2), prometheus.NewRegistry()
	registry.MustRegister(s)
	var series, messages int
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			if series++; family.GetName() == "plaitmq_group_lag_messages" {
				messages += int(m.GetGauge().GetValue())
			}
		}
	}
	if series != 2*metric.MaxSeries+5 || messages != 2*groups {
		t.Errorf("%d series, which add up to %d messages", series, messages)
	}
	time.Sleep(2 * time.Millisecond) // ages are counted in milliseconds
	checks := s.Doctor(t.Context(), Caller{}, time.Nanosecond).GetChecks()
	findings := checks[len(checks)-1].GetFindings()
	if len(findings) != maxNamed+1 || findings[maxNamed].GetSentence() != fmt.Sprint(groups-maxNamed, " more are behind") {
		t.Errorf("the findings are %v", findings)
	}
}

func BenchmarkSurveyOfTenThousandGroups(b *testing.B) {
	s := withLaggingGroups(b, 10_000, 4)
	for b.Loop() {
		s.lags.freshUntil = time.Time{}
		s.surveyLags(b.Context())
	}
}

func TestABannedGroupIsToldHowToReadAgain(t *testing.T) {
	s, who := withLaggingGroups(t, 1, 1), auth.Itself("a test")
	must(s.session.SetBan(t.Context(), s.session.KnownGroup("g0"), "g0", true))
	cause := must(s.Why(t.Context(), who, must(s.Find(t.Context(), who, "g0", "")), time.Hour)).GetCauses()[0]
	if got := fmt.Sprintln(cause.GetKind(), cause.GetStalls(), cause.GetRemedies()[0].GetCommand()); got != "banned true [group update g0 --unban g0]\n" {
		t.Error(got)
	}
}

func TestFindingsAboutNodes(t *testing.T) {
	now := time.Now()
	for want, change := range map[string]func(e *examination, odd *checkup){
		"":                                      func(*examination, *checkup) {},
		"warning: the clocks of a and c are 2s": func(e *examination, _ *checkup) { e.status.Nodes[2].ClockOffset = 2 * time.Second },
		"problem: the clocks of c and a are 1m": func(e *examination, _ *checkup) { e.status.Nodes[2].ClockOffset = -time.Minute },
		"problem: node c cannot reach node a":   func(_ *examination, odd *checkup) { odd.Unreached = []string{"a"} },
		"problem: the replicas of catalog diff": func(e *examination, _ *checkup) { e.status.Groups[0].Diverged = true },
		"warning: catalog is being copied to c": func(e *examination, _ *checkup) {
			e.status.Groups[0].Replicas = []cluster.ReplicaStatus{{Address: "c", Position: replica.Position{Copying: &replica.Copying{Total: 9}}}}
		},
		"warning: a replica on c is 5000 log":   func(_ *examination, odd *checkup) { odd.BehindEntries = 5000 },
		"warning: node c has found damaged":     func(_ *examination, odd *checkup) { odd.DamageFound = 1 },
		"problem: the disk of c is full":        func(e *examination, _ *checkup) { e.disks.Nodes[0].Full = true },
		"warning: the disk of c will be full":   func(e *examination, _ *checkup) { e.disks.Nodes[0].BytesPerSecond = 1 },
		"warning: the disk of c is 95% full":    func(e *examination, _ *checkup) { e.disks.Nodes[0].FreeBytes = 5 },
		"warning: the nodes run different":      func(_ *examination, odd *checkup) { odd.Version = "v2" },
		"problem: node c lets anyone in":        func(_ *examination, odd *checkup) { odd.RequiresLogin = false },
		"warning: node c takes passwords":       func(_ *examination, odd *checkup) { odd.TLS = "optional" },
		"warning: node c cannot use its new":    func(_ *examination, odd *checkup) { odd.CertificateStale = true },
		"warning: the certificate of node c ex": func(_ *examination, odd *checkup) { odd.CertificateExpires = now.Add(time.Hour) },
		"problem: the certificate of node c ex": func(_ *examination, odd *checkup) { odd.CertificateExpires = now.Add(-time.Hour) },
	} {
		e := &examination{
			now: now, status: &broker.ClusterStatus{Groups: []broker.GroupStatus{{Name: "catalog", Leader: "a", Tolerates: 1}}},
			disks: &broker.DiskReport{Nodes: []broker.NodeDisk{{Address: "c", Space: cluster.Space{TotalBytes: 100, FreeBytes: 80}}}},
		}
		for _, address := range []string{"a", "b", "c"} {
			e.status.Nodes = append(e.status.Nodes, broker.NodeStatus{Address: address, State: "active", Up: true})
			self := Self{Version: "v1", Exposed: true, RequiresLogin: true, TLS: "required", CertificateExpires: now.AddDate(0, 2, 0)}
			e.checkups = append(e.checkups, &checkup{Self: self, node: broker.Node{Address: address}})
		}
		change(e, e.checkups[2])
		var found []string
		for _, c := range []check{e.nodes(), e.quorum(), e.replicas(), e.volumes(), e.clocks(), e.versions(), e.security()} {
			for _, finding := range c.Findings {
				if found = append(found, finding.GetState()+": "+finding.GetSentence()); len(finding.GetRemedies()) == 0 {
					t.Errorf("%q has no remedy", finding.GetSentence())
				}
			}
		}
		if len(found) != min(len(want), 1) || !strings.HasPrefix(strings.Join(found, ""), want) {
			t.Errorf("found %q, want only %q", found, want)
		}
	}
}
