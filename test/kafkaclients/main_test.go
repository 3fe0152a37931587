package kafkaclients

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) { plaittest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// numbered returns values that sort in their own order.
func numbered(prefix string, count int) []string {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprintf("%s-%04d", prefix, i)
	}
	return values
}

func securedNode(t *testing.T) *plaittest.Node {
	t.Helper()
	node := plaittest.StartWithApp(t, "read,write topic app*", "read group app*")
	node.CreateTopic("hidden", 1)
	return node
}
