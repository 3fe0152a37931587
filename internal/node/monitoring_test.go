package node

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
)

var (
	metricName = regexp.MustCompile(`plaitmq_\w+`)
	groupedBy  = regexp.MustCompile(`by \(([^)]*)\)`)
)

// checkMonitoring takes each line that names metrics for one query. It must also group them only by labels that they have.
func checkMonitoring(t *testing.T, families []*dto.MetricFamily) {
	served := map[string][]string{}
	for _, family := range families {
		name, labels := family.GetName(), []string{"job", "instance"}
		for _, label := range family.Metric[0].Label {
			labels = append(labels, label.GetName())
		}
		if family.GetType() == dto.MetricType_HISTOGRAM {
			name, labels = name+"_bucket", append(labels, "le")
		}
		served[name] = labels
	}
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		content, err := os.ReadFile("../../deploy/monitoring/" + file)
		if err != nil || !metricName.Match(content) || strings.HasSuffix(file, ".json") && !json.Valid(content) {
			t.Fatalf("%s is unreadable, malformed or empty: %v", file, err)
		}
		for line := range strings.Lines(string(content)) {
			for _, name := range metricName.FindAllString(line, -1) {
				if served[name] == nil {
					t.Errorf("%s names %s, which is not served", file, name)
				}
				for _, by := range groupedBy.FindAllStringSubmatch(line, -1) {
					for label := range strings.SplitSeq(by[1], ", ") {
						if !slices.Contains(served[name], label) {
							t.Errorf("%s groups %s by %s, which it lacks", file, name, label)
						}
					}
				}
			}
		}
	}
}
