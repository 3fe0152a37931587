package node

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/config"
)

var update = flag.Bool("update", false, "rewrite docs/metrics.md")

const metricsIntroduction = `# Metrics

Each node serves these at ` + "`/metrics`" + ` on its HTTP port, beside the usual ones of a Go process. They are about that
node, and count from its start. [On call](on-call.md#alerts-and-a-dashboard) has alert rules and a dashboard.
` + "`go test ./internal/node -update`" + ` makes this page.

A metric that is labelled by group, topic or queue names only the 100 largest. One more series, whose labels are empty, has the
sum of the rest, or for an age their maximum. Each shard is counted by its leader, so add a group's series up over the nodes.

| Name | Type | Labels | Meaning |
|---|---|---|---|
`

func TestTheMetricsPageIsCurrent(t *testing.T) {
	settings := config.Default()
	settings.Data, settings.NameServerPort, settings.RocketMQPort, settings.HTTPPort, settings.PeerPort, settings.KafkaPort = t.TempDir(), 0, 0, 0, 0, 0
	settings.AMQPPort, settings.GRPCPort = 0, 0
	n, err := Start(t.Context(), settings, Options{Logger: slog.New(slog.DiscardHandler), Listening: func([]Listener) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	families, err := n.metrics.Gather()
	if err != nil {
		t.Fatal(err)
	}
	t.Run("AlertsAndDashboardNameOnlyWhatIsServed", func(t *testing.T) { checkMonitoring(t, families) })
	var page strings.Builder
	page.WriteString(metricsIntroduction)
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "plaitmq_") {
			continue
		}
		var labels []string
		for _, label := range family.Metric[0].Label {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", family.GetName(), strings.ToLower(family.GetType().String()), strings.Join(labels, ", "), family.GetHelp())
	}

	const path = "../../docs/metrics.md"
	if *update {
		err = os.WriteFile(path, []byte(page.String()), 0o644)
	}
	if stored, _ := os.ReadFile(path); err != nil || string(stored) != page.String() {
		t.Fatalf("docs/metrics.md is stale (%v); run go test ./internal/node -update", err)
	}
}
