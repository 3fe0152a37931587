package kafka

import (
	"hash/crc32"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/presence"
)

const patience = 30 * time.Second

// testServer is a front end on loopback, over a real broker on an in-memory disk.
type testServer struct {
	*Server
	t       testing.TB
	session *broker.Session
	address string
}

func startServer(t testing.TB, adjust ...func(*limits)) *testServer {
	t.Helper()
	return serveBroker(t, brokertest.Open(t), adjust...)
}

func serveBroker(t testing.TB, b *broker.Broker, adjust ...func(*limits)) *testServer {
	t.Helper()
	l := defaultLimits
	for _, change := range adjust {
		change(&l)
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := must(start(Options{
		Broker: b, Presence: presence.New(), Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
		Listener: listener, DefaultPartitions: 1,
	}, l))
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
		if b := s.budgets; b.reads.Used()+b.requests.Used()+b.decodes.Used()+b.fetches.Used()+b.replies.Used()+b.shares.Used() != 0 {
			t.Errorf("budgets still hold %d, %d, %d, %d and %d bytes", b.reads.Used(), b.requests.Used(), b.decodes.Used(), b.replies.Used(), b.shares.Used())
		}
	})
	return &testServer{Server: s, t: t, session: brokertest.Itself(b), address: listener.Addr().String()}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *testServer) createTopic(name string, partitions int) *catalog.Topic {
	return must(s.session.CreateTopic(s.t.Context(), broker.NewTopicSpec(name, partitions)))
}

func (s *testServer) client(options ...kgo.Opt) *kgo.Client {
	client := must(kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(s.address), kgo.ProducerLinger(0)}, options...)...))
	s.t.Cleanup(client.Close)
	return client
}

// wire is a connection that sends exactly what it is given.
type wire struct {
	net.Conn
	t        testing.TB
	sent     []kmsg.Request // and not yet answered
	answered int32
}

func (s *testServer) dial() *wire {
	socket := must(net.Dial("tcp", s.address))
	s.t.Cleanup(func() { socket.Close() })
	if err := socket.SetDeadline(time.Now().Add(patience)); err != nil {
		s.t.Fatal(err)
	}
	return &wire{Conn: socket, t: s.t}
}

func frameOf(request kmsg.Request, correlation int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, correlation)
}

func (w *wire) send(request kmsg.Request) {
	must(w.Write(frameOf(request, w.answered+int32(len(w.sent)))))
	w.sent = append(w.sent, request)
}

func (w *wire) receiveFrame() []byte {
	w.t.Helper()
	length := make([]byte, 4)
	if _, err := io.ReadFull(w, length); err != nil {
		w.t.Fatal(err)
	}
	frame := make([]byte, be.Uint32(length))
	must(io.ReadFull(w, frame))
	return frame
}

func (w *wire) receive() kmsg.Response {
	w.t.Helper()
	frame, response := w.receiveFrame(), w.sent[0].ResponseKind()
	if got := int32(be.Uint32(frame)); got != w.answered {
		w.t.Fatalf("reply %d came in place of %d", got, w.answered)
	}
	w.sent, w.answered, frame = w.sent[1:], w.answered+1, frame[4:]
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		frame = frame[1:]
	}
	if err := response.ReadFrom(frame); err != nil {
		w.t.Fatal(err)
	} else if again := response.AppendTo(nil); len(again) != len(frame) {
		w.t.Fatalf("a reply of %d bytes holds %d", len(frame), len(again))
	}
	return response
}

func ask[Response kmsg.Response](w *wire, request kmsg.Request) Response {
	w.t.Helper()
	w.send(request)
	return w.receive().(Response)
}

func (w *wire) expectClosed() {
	w.t.Helper()
	n, err := io.Copy(io.Discard, w)
	if timeout, ok := err.(net.Error); n > 0 || ok && timeout.Timeout() { //nolint:errorlint // Copy does not wrap
		w.t.Fatalf("the connection gave %d bytes and %v, and should have been closed", n, err)
	}
}

func expectCode(t testing.TB, what string, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Errorf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

// newBatch is unnumbered, and has each value a millisecond after the one before.
func newBatch(values ...string) *kmsg.RecordBatch {
	var records []kmsg.Record
	for i, value := range values {
		records = append(records, kmsg.Record{TimestampDelta64: int64(i), Value: []byte(value)})
	}
	return batchOf(records...)
}

func batchOf(records ...kmsg.Record) *kmsg.RecordBatch {
	b := &kmsg.RecordBatch{
		Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, FirstTimestamp: 1000, MaxTimestamp: -1,
		NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
	}
	for i, record := range records {
		record.OffsetDelta = int32(i)
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		b.Records = record.AppendTo(b.Records)
	}
	return b
}

// sealed encodes a batch with the right length and checksum.
func sealed(b *kmsg.RecordBatch) []byte {
	encoded := b.AppendTo(nil)
	be.PutUint32(encoded[8:], uint32(len(encoded)-12))
	be.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}

// produceRequest has a batch for each partition from 0.
func produceRequest(topic string, batches ...[]byte) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: 12, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: topic}}}
	for i, batch := range batches {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: batch})
	}
	return request
}

func (w *wire) produce(topic string, batch []byte) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	return ask[*kmsg.ProduceResponse](w, produceRequest(topic, batch)).Topics[0].Partitions[0]
}

// fetchRequest has an offset for each partition from 0, and does not wait.
func fetchRequest(topic string, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

// recordsIn has the client library check and unpack a partition's batches.
func recordsIn(t testing.TB, p kmsg.FetchResponseTopicPartition, from int64) []*kgo.Record {
	t.Helper()
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from}, &p, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		t.Fatal(fetched.Err)
	}
	return fetched.Records
}

func (w *wire) fetchAll(topic string) (records []*kgo.Record) {
	w.t.Helper()
	for {
		p := ask[*kmsg.FetchResponse](w, fetchRequest(topic, int64(len(records)))).Topics[0].Partitions[0]
		more := recordsIn(w.t, p, int64(len(records)))
		if records = append(records, more...); int64(len(records)) == p.HighWatermark {
			return records
		} else if len(more) == 0 {
			w.t.Fatalf("a fetch at %d of %d found nothing", len(records), p.HighWatermark)
		}
	}
}
