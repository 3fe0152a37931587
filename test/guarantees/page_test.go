package guarantees

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	plaittest.Main(m)
}

// recipes and protocols have the names that the page uses.
var (
	recipes = map[string]func(t *testing.T, protocol string){
		"At most once":         atMostOnce,
		"At least once":        atLeastOnce,
		"Exactly-once effects": exactlyOnceEffects,
		"Stored once":          storedOnce,
		"Order by key":         orderByKey,
		"Global order":         globalOrder,
		"Unique key":           uniqueKey,
		"Version check":        versionCheck,
		"Outbox":               throughTheOutbox,
		"Half message":         halfMessage,
		"Kafka transaction":    kafkaTransaction,
		"Write-ahead pair":     writeAheadPair,
	}
	protocols = map[string]protocol{
		"RocketMQ": remoting{}, "RocketMQ 5": rocketMQ5{}, "Kafka": kafka{}, "AMQP": rabbit{}, "Native API": native{}, "Go SDK": sdk{},
	}
)

// promises reads the page. A table that starts with Protocol has a column for each recipe, and one
// that starts with Recipe lists the protocols in its second column.
func promises(t *testing.T) (protocolsOf map[string][]string) {
	page, err := os.ReadFile("../../docs/guarantees.md")
	check(t, err)
	protocolsOf = map[string][]string{}
	var header []string
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		switch {
		case !strings.HasPrefix(line, "|"):
			header = nil
		case header == nil:
			header = cells
		case strings.HasPrefix(line, "|-"):
		case header[0] == "Protocol" && len(cells) == len(header):
			for _, recipe := range header[1:] {
				protocolsOf[recipe] = append(protocolsOf[recipe], cells[0])
			}
		case header[0] == "Recipe" && cells[1] == "all":
			protocolsOf[cells[0]] = slices.Sorted(maps.Keys(protocols))
		case header[0] == "Recipe":
			protocolsOf[cells[0]] = strings.Split(cells[1], ", ")
		default:
			t.Fatalf("no test would run this row of the page: %s", line)
		}
	}
	return protocolsOf
}

func TestRecipes(t *testing.T) {
	if spec := os.Getenv(doomedVariable); spec != "" {
		runDoomed(t, spec)
	}
	protocolsOf := promises(t)
	equal(t, "the page's recipes", slices.Sorted(maps.Keys(protocolsOf)), slices.Sorted(maps.Keys(recipes)))
	for recipe, names := range protocolsOf {
		for _, name := range names {
			if protocols[name] == nil {
				t.Fatalf("the page has %q for %q, which is not a protocol", recipe, name)
			}
			t.Run(recipe+"/"+name, func(t *testing.T) {
				t.Parallel()
				recipes[recipe](t, name)
			})
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
