package broker

import (
	"slices"
	"testing"
)

func TestHistoriesAreSummedAtTheirNewestSteps(t *testing.T) {
	t.Parallel()
	restarted := []Throughput{{MessagesIn: 100, BytesOut: 7}}
	older := []Throughput{{MessagesIn: 1}, {MessagesIn: 2}, {MessagesIn: 3, BytesOut: 1}}
	want := []Throughput{{MessagesIn: 1}, {MessagesIn: 2}, {MessagesIn: 103, BytesOut: 8}}
	if got := sumHistories([][]Throughput{restarted, nil, older}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
