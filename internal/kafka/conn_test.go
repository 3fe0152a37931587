package kafka

import (
	"math"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestANewerApiVersionsIsToldWhatToAsk(t *testing.T) {
	w := startServer(t).dial()
	must(w.Write(frameOf(&kmsg.ApiVersionsRequest{Version: 99}, 0)))
	var got kmsg.ApiVersionsResponse
	if err := got.ReadFrom(w.receiveFrame()[4:]); err != nil || len(got.ApiKeys) != 1 {
		t.Fatal(got, err)
	}
	expectCode(t, "version 99", got.ErrorCode, kerr.UnsupportedVersion)
	if again := ask[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{Version: got.ApiKeys[0].MaxVersion}); len(again.ApiKeys) != len(apisByKey) {
		t.Fatal(again)
	}
}

func withInt32(frame []byte, at int, value int32) []byte {
	be.PutUint32(frame[at:], uint32(value))
	return frame
}

func TestMalformedRequestsCloseTheConnectionInBoundedMemory(t *testing.T) {
	s := startServer(t)
	s.createTopic("t", 1)
	oldProduce := func() []byte {
		request := produceRequest("t", sealed(newBatch("a")))
		request.Version = 3
		return frameOf(request, 0)
	}
	const atBody = 18
	const atTopics, atPartitions, atBatchLength = atBody + 8, atBody + 15, atBody + 23
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for name, frame := range map[string][]byte{
		"HTTP":                []byte("GET / HTTP/1.1\r\n\r\n"),
		"a negative length":   withInt32(oldProduce(), 0, -5),
		"an empty request":    {0, 0, 0, 0},
		"an unknown key":      frameOf(&kmsg.VoteRequest{}, 0),
		"an unknown version":  frameOf(&kmsg.MetadataRequest{Version: 99}, 0),
		"an old version":      frameOf(&kmsg.FetchRequest{Version: 3}, 0),
		"a large Metadata":    withInt32(frameOf(&kmsg.MetadataRequest{}, 0), 0, maxProduceBytes),
		"a lying array":       withInt32(frameOf(&kmsg.MetadataRequest{}, 0), atBody, math.MaxInt32),
		"lying topics":        withInt32(oldProduce(), atTopics, math.MaxInt32),
		"lying partitions":    withInt32(withInt32(oldProduce(), atPartitions, 10_000_000), 0, maxProduceBytes),
		"a lying batch":       withInt32(oldProduce(), atBatchLength, 1<<20),
		"a lying large batch": withInt32(oldProduce(), atBatchLength, math.MaxInt32),
	} {
		t.Run(name, func(t *testing.T) {
			w := s.dial()
			w.t = t
			must(w.Write(frame))
			w.expectClosed()
		})
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 16<<20 {
		t.Errorf("they took %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	if stored := s.dial().fetchAll("t"); len(stored) > 0 {
		t.Errorf("%d records were stored", len(stored))
	}
}

func TestStalledClientsDoNotKeepTheMemory(t *testing.T) {
	s := startServer(t, func(l *limits) { l.requestBytes, l.replyBytes, l.stall = 4<<20, 8<<20, 200*time.Millisecond })
	s.createTopic("t", 1)
	batch := sealed(newBatch(strings.Repeat("x", 1000_000)))
	for range 4 { // with more, they would evict each other
		must(s.dial().Write(frameOf(produceRequest("t", batch), 0)[:1000]))
	}
	eventually(t, "a full budget", func() bool { return s.budgets.requests.Used() > 3<<20 })
	for range 8 {
		expectCode(t, "a healthy producer", s.dial().produce("t", batch).ErrorCode, nil)
	}

	request := fetchRequest("t", 0)
	request.Topics[0].Partitions[0].PartitionMaxBytes = math.MaxInt32
	for range 4 {
		must(s.dial().Write(slices.Repeat(frameOf(request, 0), 8)))
	}
	eventually(t, "a full budget", func() bool { return s.budgets.replies.Used() > 7<<20 })
	if got := s.dial().fetchAll("t"); len(got) != 8 {
		t.Fatalf("a healthy consumer got %d records", len(got))
	}
}

func TestCloseAnswersWhatIsInFlight(t *testing.T) {
	s := startServer(t)
	s.createTopic("t", 1)
	w, request := s.dial(), fetchRequest("t", 0)
	request.MinBytes, request.MaxWaitMillis = 1, math.MaxInt32
	w.send(request)
	s.awaitParked()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	w.receive()
	w.expectClosed()
}

func TestMetadataCreatesTopicsOnlyWhenAsked(t *testing.T) {
	s := startServer(t)
	s.createTopic("%RETRY%billing", 2)
	w := s.dial()
	for _, c := range []struct {
		name       string
		create     bool
		want       *kerr.Error
		partitions int
	}{
		{"orders", false, kerr.UnknownTopicOrPartition, 0},
		{"orders", true, nil, 1},
		{strings.Repeat("a", 249), true, nil, 1},
		{strings.Repeat("a", 250), true, kerr.InvalidTopicException, 0},
		{"..", true, kerr.InvalidTopicException, 0},
		{"a|b", true, kerr.InvalidTopicException, 0},
		{"__share_group_state", true, kerr.UnknownTopicOrPartition, 0},
		{"%DLQ%billing", true, kerr.UnknownTopicOrPartition, 0},
		{"%RETRY%billing", false, nil, 2},
	} {
		request := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: c.create, Topics: []kmsg.MetadataRequestTopic{{Topic: &c.name}}}
		got := ask[*kmsg.MetadataResponse](w, request).Topics[0]
		if expectCode(t, c.name, got.ErrorCode, c.want); len(got.Partitions) != c.partitions {
			t.Errorf("%s has %d partitions", c.name, len(got.Partitions))
		}
	}
	for version, want := range map[int16]int{0: 4, 1: 0} {
		if got := ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}}); len(got.Topics) != want {
			t.Errorf("an empty list in version %d gave %d topics", version, len(got.Topics))
		}
	}
}

// FuzzProduce checks that no request hurts the server or keeps its memory.
func FuzzProduce(f *testing.F) {
	for _, version := range []int16{2, 3, 9, 13} {
		request := produceRequest("t", sealed(newBatch("a", "b")), numbered(1, 0, 0, 2))
		request.Version = version
		f.Add(frameOf(request, 0)[6:])
	}
	s := startServer(f)
	s.createTopic("t", 2)
	f.Fuzz(func(t *testing.T, rest []byte) {
		socket, server := net.Pipe()
		go func() {
			defer socket.Close()
			_, _ = socket.Write(slices.Concat(be.AppendUint32(nil, uint32(len(rest)+2)), []byte{0, 0}, rest)) // the server may close first
		}()
		newConn(s.Server, server).serve()
		if used := s.budgets.requests.Used() + s.budgets.reads.Used(); used != 0 {
			t.Fatalf("%d bytes are still held", used)
		}
	})
}
