package kafka

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func (w *wire) setQuota(entity string, name *string, op kmsg.AlterClientQuotasRequestEntryOp) int16 {
	return ask[*kmsg.AlterClientQuotasResponse](w, &kmsg.AlterClientQuotasRequest{Version: 1, Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: entity, Name: name}}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{op},
	}}}).Entries[0].ErrorCode
}

type quota = kmsg.AlterClientQuotasRequestEntryOp

func TestAQuotaThrottlesAndMutesUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.createTopic("t", 1)
	w, admin := s.dial(), s.dial()
	expectCode(t, "an address", admin.setQuota("ip", nil, quota{Key: "producer_byte_rate", Value: 1}), kerr.InvalidRequest)
	expectCode(t, "another key", admin.setQuota("client-id", nil, quota{Key: "request_percentage", Value: 1}), kerr.InvalidRequest)
	expectCode(t, "zero", admin.setQuota("client-id", nil, quota{Key: "producer_byte_rate"}), kerr.InvalidRequest)
	expectCode(t, "by name", admin.setQuota("client-id", new("test"), quota{Key: "producer_byte_rate", Value: 100}), nil)
	expectCode(t, "the default", admin.setQuota("client-id", nil, quota{Key: "consumer_byte_rate", Value: 100}), nil)
	for match, want := range map[kmsg.QuotasMatchType]int{kmsg.QuotasMatchTypeDefault: 1, kmsg.QuotasMatchTypeAny: 2} {
		got := ask[*kmsg.DescribeClientQuotasResponse](admin, &kmsg.DescribeClientQuotasRequest{
			Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "client-id", MatchType: match}},
		}).Entries
		if len(got) != want || got[0].Entity[0].Name != nil || got[0].Values[0].Key != "consumer_byte_rate" || got[0].Values[0].Value != 100 {
			t.Errorf("match type %d found %+v", match, got)
		}
	}

	large := sealed(newBatch(strings.Repeat("x", 10_000)))
	if got := ask[*kmsg.ProduceResponse](w, produceRequest("t", large)); got.ThrottleMillis < 10_000 || got.Topics[0].Partitions[0].ErrorCode != 0 {
		t.Fatalf("the produce got %+v", got)
	}
	w.send(produceRequest("t", large))
	time.Sleep(100 * time.Millisecond)
	reader := s.dial()
	fetched := ask[*kmsg.FetchResponse](reader, fetchRequest("t", 0))
	if p := fetched.Topics[0].Partitions[0]; fetched.ThrottleMillis < 10_000 || p.HighWatermark != 1 || len(recordsIn(t, p, 0)) != 1 {
		t.Fatalf("the fetch is throttled for %d ms, and the partition ends at %d", fetched.ThrottleMillis, p.HighWatermark)
	}
	if again := ask[*kmsg.FetchResponse](reader, fetchRequest("t", 0)); again.ThrottleMillis == 0 || len(again.Topics[0].Partitions[0].RecordBatches) > 0 {
		t.Fatalf("a muted fetch got %+v", again)
	}
	admin.setQuota("client-id", new("test"), quota{Key: "producer_byte_rate", Remove: true})
	if got := w.receive().(*kmsg.ProduceResponse); got.ThrottleMillis != 0 || got.Topics[0].Partitions[0].BaseOffset != 1 {
		t.Fatalf("the muted produce got %+v", got)
	}
}

func TestALimitedTopicHoldsUpNoOtherInAFetch(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w := s.dial()
	for _, topic := range []string{"logs", "orders"} {
		s.createTopic(topic, 1)
		for range 3 {
			w.produce(topic, sealed(newBatch(strings.Repeat("x", 10_000))))
		}
	}
	limit := func(rate int64) {
		subject := broker.Subject{Kind: catalog.TopicSubject, Name: "logs"}
		if _, _, err := s.session.EditLimit(t.Context(), subject, broker.LimitEdit{catalog.ReadBytes: rate}, false); err != nil {
			t.Error(err)
		}
	}
	fetch := func(logsAt, ordersAt int64, wantLogs, wantOrders int) {
		t.Helper()
		request := fetchRequest("logs", logsAt)
		request.MinBytes, request.MaxWaitMillis, request.Topics = 1, 20_000, append(request.Topics, fetchRequest("orders", ordersAt).Topics...)
		got := ask[*kmsg.FetchResponse](w, request)
		logs, orders := got.Topics[0].Partitions[0], got.Topics[1].Partitions[0]
		if l, o := len(recordsIn(t, logs, logsAt)), len(recordsIn(t, orders, ordersAt)); l != wantLogs || o != wantOrders || logs.HighWatermark != 3 || got.ThrottleMillis != 0 {
			t.Fatalf("got %d logs of %d and %d orders, throttled for %d ms", l, logs.HighWatermark, o, got.ThrottleMillis)
		}
	}
	limit(100)
	fetch(0, 0, 1, 3)
	fetch(1, 1, 0, 2)
	defer time.AfterFunc(50*time.Millisecond, func() { limit(0) }).Stop()
	fetch(1, 3, 2, 0)
}
