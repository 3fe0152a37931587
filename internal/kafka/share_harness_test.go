package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
)

// sharer is a member of the share group "g" that speaks by hand, about partition 0 of the topic "t".
type sharer struct {
	*wire
	id      string
	topicID [16]byte
	epoch   int32 // of its session
}

// startSharing has a topic "t" of one partition, which the group "g" reads from its start.
func (s *testServer) startSharing(settings ...string) (*wire, broker.Queue) {
	w := s.dial()
	settings = append(settings, "share.auto.offset.reset=earliest")
	expectCode(s.t, "settings", w.set(kmsg.ConfigResourceTypeGroupConfig, "g", false, settings...), nil)
	return w, broker.Queue{Topic: s.createTopic("t", 1)}
}

func (w *wire) shareBeat(name, member string, epoch int32) *kmsg.ShareGroupHeartbeatResponse {
	return ask[*kmsg.ShareGroupHeartbeatResponse](w, &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: name, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: []string{"t"},
	})
}

func (s *testServer) sharer(id string) *sharer {
	m := &sharer{wire: s.dial(), id: id}
	joined := m.shareBeat("g", id, 0)
	expectCode(s.t, "join", joined.ErrorCode, nil)
	m.topicID = joined.Assignment.TopicPartitions[0].TopicID
	return m
}

func (m *sharer) leave() {
	m.epoch = sessionCloses
	expectCode(m.t, "close", m.acknowledge(), nil)
	expectCode(m.t, "leave", m.shareBeat("g", m.id, -1).ErrorCode, nil)
}

func acks(first, last int64, types ...int8) ackBatch {
	return ackBatch{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
}

// request takes the session's next epoch, and does not wait.
func (m *sharer) request(count int32, batches ...ackBatch) *kmsg.ShareFetchRequest {
	m.epoch++
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new("g"), MemberID: &m.id, ShareSessionEpoch: m.epoch - 1, MaxBytes: 1 << 20, MaxRecords: count, ShareAcquireMode: 1,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{AcknowledgementBatches: batches}}}},
	}
}

func (m *sharer) fetch(request *kmsg.ShareFetchRequest) kmsg.ShareFetchResponseTopicPartition {
	m.t.Helper()
	m.send(request)
	return m.fetched()
}

func (m *sharer) fetched() kmsg.ShareFetchResponseTopicPartition {
	m.t.Helper()
	response := m.receive().(*kmsg.ShareFetchResponse)
	if expectCode(m.t, "the fetch", response.ErrorCode, nil); len(response.Topics) == 0 {
		return kmsg.ShareFetchResponseTopicPartition{}
	}
	return response.Topics[0].Partitions[0]
}

// expect waits for as many records as it wants. Each is its value, with a mark for each earlier delivery.
func (m *sharer) expect(want string) {
	m.t.Helper()
	var got []string
	eventually(m.t, want, func() bool {
		request := m.request(int32(len(strings.Fields(want)) - len(got)))
		request.MaxWaitMillis = 1000
		got = append(got, m.valuesIn(m.fetch(request))...)
		return len(got) >= len(strings.Fields(want))
	})
	expectText(m.t, m.id+"'s records", strings.Join(got, " "), want)
}

func (m *sharer) expectNothing() {
	m.t.Helper()
	expectText(m.t, m.id+"'s records", m.valuesIn(m.fetch(m.request(100))), "[]")
}

func (m *sharer) valuesIn(p kmsg.ShareFetchResponseTopicPartition) (values []string) {
	m.t.Helper()
	expectCode(m.t, "the partition", p.ErrorCode, nil)
	records := recordsIn(m.t, kmsg.FetchResponseTopicPartition{RecordBatches: p.Records}, 0)
	for _, run := range p.AcquiredRecords {
		for offset := run.FirstOffset; offset <= run.LastOffset; offset++ {
			value := fmt.Sprint("gap@", offset)
			if at := slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Offset == offset }); at >= 0 {
				value = string(records[at].Value)
			}
			values = append(values, value+strings.Repeat("'", int(run.DeliveryCount)-1))
		}
	}
	return values
}

// acknowledge returns the code of the request, or else of its partition.
func (m *sharer) acknowledge(batches ...ackBatch) int16 {
	request := &kmsg.ShareAcknowledgeRequest{Version: 2, GroupID: new("g"), MemberID: &m.id, ShareSessionEpoch: m.epoch}
	var p kmsg.ShareAcknowledgeRequestTopicPartition
	for _, batch := range batches {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(batch))
		request.IsRenewAck = request.IsRenewAck || slices.Contains(batch.AcknowledgeTypes, ackRenew)
	}
	request.Topics = []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{p}}}
	response := ask[*kmsg.ShareAcknowledgeResponse](m.wire, request)
	if response.ErrorCode != 0 {
		return response.ErrorCode
	}
	m.epoch++
	return response.Topics[0].Partitions[0].ErrorCode
}

func (m *sharer) expectAck(want *kerr.Error, batches ...ackBatch) {
	m.t.Helper()
	expectCode(m.t, fmt.Sprint(m.id, " acknowledges ", batches), m.acknowledge(batches...), want)
}

// sharedOffset returns the start offset and the lag.
func (w *wire) sharedOffset() string {
	described := ask[*kmsg.DescribeShareGroupOffsetsResponse](w, &kmsg.DescribeShareGroupOffsetsRequest{Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{
		{GroupID: "g", Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: "t", Partitions: []int32{0}}}},
	}}).Groups[0]
	expectCode(w.t, "describe offsets", described.ErrorCode, nil)
	p := described.Topics[0].Partitions[0]
	return fmt.Sprintf("at %d, lag %d", p.StartOffset, p.Lag)
}

func (s *testServer) expectDeadLetters(want string) {
	s.t.Helper()
	var got []string
	eventually(s.t, "dead letters", func() bool {
		got = nil
		err := s.session.DeadLetters(s.t.Context(), broker.DeadLetterFilter{Group: "g"}, func(d *broker.DeadLetter) error {
			got = append(got, string(d.Message.Body)+":"+d.Reason)
			return nil
		})
		return err == nil && len(got) >= len(strings.Fields(want))
	})
	slices.Sort(got)
	expectText(s.t, "dead letters", strings.Join(got, " "), want)
}
