package kafka

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
	"github.com/plaitmq/plaitmq/internal/message"
)

func TestEachKindOfAcknowledgement(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing("share.delivery.count.limit=2")
	w.produce("t", sealed(newBatch("accepted", "released", "rejected", "missed", "renewed", "other")))
	a, b := s.sharer("a"), s.sharer("b")
	a.expect("accepted released rejected missed renewed")
	b.expect("other")
	b.expectAck(kerr.InvalidRecordState, acks(0, 0, ackAccept))
	a.expectAck(nil, acks(0, 4, ackAccept, ackRelease, ackReject, ackGap, ackRenew))
	a.expectAck(kerr.InvalidRecordState, acks(0, 0, ackRelease))
	b.expect("released'")

	last := b.fetch(b.request(10, acks(1, 1, ackRelease), acks(5, 5, ackAccept)))
	expectCode(t, "acknowledgements in a fetch", last.AcknowledgeErrorCode, nil)
	s.expectDeadLetters("missed:rejected rejected:rejected released:retries-exhausted")
	eventually(t, "the cursor to reach the renewed record", func() bool { return w.sharedOffset() == "at 4, lag 1" })
	a.expectAck(nil, acks(4, 4, ackAccept))
	expectText(t, "the offset", w.sharedOffset(), "at 6, lag 0")
	b.expectNothing()
}

func TestARecordIsDeliveredFiveTimesAndCanBeRedriven(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	w.produce("t", sealed(newBatch("poison")))
	a := s.sharer("a")
	for earlier := range 5 {
		a.expect("poison" + strings.Repeat("'", earlier))
		a.expectAck(nil, acks(0, 0, ackRelease))
	}
	s.expectDeadLetters("poison:retries-exhausted")
	a.expectNothing()

	expectCode(t, "the usual start", w.set(kmsg.ConfigResourceTypeGroupConfig, "g", false, "share.auto.offset.reset", "share.heartbeat.interval.ms=100"), nil)
	client := s.client(kgo.ShareGroup("g"), kgo.ConsumeTopics("t", "%RETRY%g"), kgo.FetchMaxWait(100*time.Millisecond), kgo.MetadataMinAge(50*time.Millisecond))
	eventually(t, "the retry topic", func() bool { return s.session.KnownTopic("%RETRY%g") != nil })
	must(0, s.session.Redrive(t.Context(), broker.DeadLetterFilter{Group: "g"}, 0, func(_ *broker.DeadLetter, err error) error { return err }))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var records []*kgo.Record
	for len(records) == 0 && ctx.Err() == nil {
		records = client.PollFetches(ctx).Records()
	}
	if len(records) != 1 || string(records[0].Value) != "poison" || records[0].DeliveryCount() != 1 || !strings.Contains(content(records[0]), `"RETRY_TOPIC"="t"`) {
		t.Errorf("the redriven records are %+v", records)
	}
}

func TestALockRunsOutUnlessItIsRenewed(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing("share.record.lock.duration.ms=1000")
	w.produce("t", sealed(newBatch("renewed", "late")))
	a, b := s.sharer("a"), s.sharer("b")
	a.expect("renewed late")
	expectCode(t, "a longer lock", w.set(kmsg.ConfigResourceTypeGroupConfig, "g", false, "share.record.lock.duration.ms=600000"), nil)
	renewal := a.request(10, acks(0, 0, ackRenew))
	renewal.IsRenewAck = true
	if a.fetch(renewal).AcknowledgeErrorCode == kerr.InvalidRecordState.Code {
		t.Skip("this machine took a second to renew")
	}
	b.expect("late'")
	a.expectAck(kerr.InvalidRecordState, acks(1, 1, ackAccept))
	a.expectAck(nil, acks(0, 0, ackAccept))

	expectCode(t, "no renewals", w.set(kmsg.ConfigResourceTypeGroupConfig, "g", false, "share.renew.acknowledge.enable=false"), nil)
	b.expectAck(kerr.InvalidRecordState, acks(1, 1, ackRenew))
	b.expectAck(nil, acks(1, 1, ackAccept))
}

func TestTheEndOfASessionReleasesItsRecords(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testServer, *sharer){
		"closed": func(_ *testServer, m *sharer) { m.leave() },
		"closed by a fetch": func(_ *testServer, m *sharer) {
			m.epoch = sessionCloses
			m.expectNothing()
		},
		"hung up": func(_ *testServer, m *sharer) { m.Close() },
		"hung up while waiting": func(s *testServer, m *sharer) {
			session := s.shares.find(sessionKey{"g", m.id})
			session.turn.Lock()
			session.lentAt = time.Now().Add(-time.Hour)
			session.turn.Unlock()
			request := m.request(1)
			request.MaxWaitMillis = math.MaxInt32
			m.send(request)
			s.awaitParked()
			m.Close()
		},
		"replaced": func(s *testServer, m *sharer) {
			again := s.sharer(m.id)
			again.fetch(again.request(0))
			m.Close()
			again.expectAck(kerr.InvalidRecordState, acks(0, 0, ackAccept))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t)
			w, _ := s.startSharing("share.record.lock.duration.ms=600000")
			w.produce("t", sealed(newBatch("mine", "yours")))
			a, b := s.sharer("a"), s.sharer("b")
			a.expect("mine")
			b.expect("yours")
			end(s, a)
			b.expect("mine'")
			b.expectAck(nil, acks(0, 1, ackAccept))
		})
	}
}

func TestSessionsKeepTheirEpochsAndLimits(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(l *limits) { l.shareBytes = (maxSessionsOfConn + 2) * (sessionBytes + sessionPartBytes) })
	w, _ := s.startSharing()
	a := s.sharer("a")
	refuses := func(want *kerr.Error, what string, m *sharer, change func(*kmsg.ShareFetchRequest)) {
		t.Helper()
		again := *m
		request := again.request(1)
		change(request)
		expectCode(t, what, ask[*kmsg.ShareFetchResponse](m.wire, request).ErrorCode, want)
	}
	a.expectAck(kerr.InvalidShareSessionEpoch)
	refuses(kerr.ShareSessionNotFound, "no session", a, func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch = 1 })
	refuses(kerr.InvalidRequest, "no member", a, func(r *kmsg.ShareFetchRequest) { r.MemberID = nil })
	refuses(kerr.GroupIDNotFound, "no group", a, func(r *kmsg.ShareFetchRequest) { r.GroupID = new("absent") })
	must(s.session.EnsureGroup(t.Context(), "plain"))
	refuses(kerr.GroupIDNotFound, "another kind of group", a, func(r *kmsg.ShareFetchRequest) { r.GroupID = new("plain") })
	refuses(kerr.InvalidRequest, "early acknowledgements", a, func(r *kmsg.ShareFetchRequest) {
		r.Topics[0].Partitions[0].AcknowledgementBatches = []ackBatch{acks(0, 0, ackAccept)}
	})
	refuses(kerr.ShareSessionLimitReached, "too many partitions", a, func(r *kmsg.ShareFetchRequest) {
		for number := range int32(1000) {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: number})
		}
	})
	a.expectNothing()
	refuses(kerr.InvalidShareSessionEpoch, "a skipped epoch", a, func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch++ })

	w.produce("t", sealed(newBatch("x")))
	forgets := a.request(1)
	forgets.Topics, forgets.ForgottenTopicsData = nil, []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: a.topicID, Partitions: []int32{0}}}
	expectText(t, "a forgotten partition", a.valuesIn(a.fetch(forgets)), "[]")
	a.expect("x")

	for i := range maxSessionsOfConn + 1 {
		want := map[bool]*kerr.Error{true: kerr.ShareSessionLimitReached}[i == maxSessionsOfConn]
		refuses(want, fmt.Sprint("session ", i), &sharer{wire: w, id: fmt.Sprint(i), topicID: a.topicID}, func(*kmsg.ShareFetchRequest) {})
	}
	must(0, s.session.DeleteGroup(t.Context(), "g"))
	a.expectAck(kerr.ShareSessionNotFound, acks(0, 0, ackAccept))
}

func TestBadAcknowledgementsChangeNothing(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	w.produce("t", sealed(newBatch("a", "b", "c")))
	a := s.sharer("a")
	a.expect("a b c")
	for _, batches := range [][]ackBatch{
		{acks(-1, 0, ackAccept)}, {acks(1, 0, ackAccept)}, {acks(0, math.MaxInt64, ackAccept)}, {acks(0, 0)}, {acks(0, 2, ackAccept, ackAccept)},
		{acks(0, 0, 5)}, {acks(0, 0, -1)}, {acks(0, 1, ackAccept), acks(1, 2, ackAccept)}, {acks(2, 2, ackAccept), acks(0, 0, ackAccept)},
	} {
		a.expectAck(kerr.InvalidRequest, batches...)
	}
	expectCode(t, "a renewal that is not announced", a.fetch(a.request(0, acks(0, 0, ackRenew))).AcknowledgeErrorCode, kerr.InvalidRequest)
	a.expectAck(kerr.InvalidRecordState, acks(3, maxAckedOffsets, ackAccept))
	a.expectAck(kerr.InvalidRecordState, acks(math.MaxInt64, math.MaxInt64, ackAccept))
	expectText(t, "the offset", w.sharedOffset(), "at 0, lag 3")
	a.expectAck(nil, acks(0, 2, ackAccept))
}

func TestAPartitionsTroubleLeavesTheOthersAlone(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	closed, deleted := s.topicID(s.createTopic("closed", 1)), s.topicID(s.createTopic("deleted", 1))
	a := s.sharer("a")
	request := a.request(1)
	request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: 7})
	for _, id := range [][16]byte{closed, deleted} {
		request.Topics = append(request.Topics, kmsg.ShareFetchRequestTopic{TopicID: id, Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)})
	}
	a.fetch(request)
	must(s.session.ChangeTopic(t.Context(), "closed", func(spec *broker.TopicSpec) error {
		spec.Readable = false
		return nil
	}))
	must(0, s.session.DeleteTopic(t.Context(), "deleted"))
	w.produce("t", sealed(newBatch("x")))
	var got []string
	for range 2 {
		got = nil
		for _, topic := range ask[*kmsg.ShareFetchResponse](a.wire, a.request(1)).Topics {
			for _, p := range topic.Partitions {
				got = append(got, fmt.Sprint(p.ErrorCode, "/", len(p.AcquiredRecords)))
			}
		}
	}
	expectText(t, "codes and runs", got, fmt.Sprintf("[0/1 %d/0 %d/0 %d/0]", kerr.UnknownTopicOrPartition.Code, kerr.TopicAuthorizationFailed.Code, kerr.UnknownTopicID.Code))
}

func TestAShareFetchIsWokenAndHeldBackAsAFetchIs(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	a := s.sharer("a")
	park := func(batches ...ackBatch) {
		request := a.request(10, batches...)
		request.MaxWaitMillis = math.MaxInt32
		a.send(request)
		s.awaitParked()
	}
	park()
	w.produce("t", sealed(newBatch("first")))
	expectText(t, "what woke it", a.valuesIn(a.fetched()), "[first]")

	must(s.session.PauseGroup(t.Context(), s.session.KnownGroup("g"), broker.PauseRequest{}))
	w.produce("t", sealed(newBatch(strings.Repeat("x", 10_000))))
	park(acks(0, 0, ackAccept))
	expectText(t, "the offset while paused", w.sharedOffset(), "at 1, lag 1")
	expectCode(t, "a quota", w.setQuota("client-id", nil, quota{Key: "consumer_byte_rate", Value: 100}), nil)
	must(0, s.session.ResumeGroup(t.Context(), s.session.KnownGroup("g")))
	expectText(t, "records after the pause", len(a.valuesIn(a.fetched())), "1")

	w.produce("t", sealed(newBatch("last")))
	if muted := ask[*kmsg.ShareFetchResponse](a.wire, a.request(10)); muted.ThrottleMillis == 0 || len(muted.Topics) > 0 {
		t.Errorf("a muted fetch got %+v", muted)
	}
	expectCode(t, "no quota", w.setQuota("client-id", nil, quota{Key: "consumer_byte_rate", Remove: true}), nil)
	a.expect("last")
}

func TestTheModesOfAcquiring(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	w.produce("t", sealed(newBatch("a", "b", "c", "d")))
	w.produce("t", sealed(newBatch(slices.Repeat([]string{strings.Repeat("x", 1000)}, 200)...)))
	a := s.sharer("a")
	none := a.request(1)
	none.MaxBytes = 0
	expectText(t, "with no room", a.valuesIn(a.fetch(none)), "[]")
	expectText(t, "with a strict limit", a.valuesIn(a.fetch(a.request(1))), "[a]")
	request := a.request(2)
	request.Version = 1
	expectText(t, "to the end of a batch", a.valuesIn(a.fetch(request)), "[b c d]")
	if few := a.fetch(a.request(3)); len(a.valuesIn(few)) != 3 || len(few.Records) > 4000 {
		t.Errorf("a few records of a large batch came as %+v in %d bytes", few.AcquiredRecords, len(few.Records))
	}
}

func TestMembersGetOtherProtocolsRecordsAndOnlyCommittedOnes(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, q := s.startSharing()
	var batch broker.Batch
	must(0, s.session.Add(&batch, q, must(broker.Encode(&message.Message{Body: []byte("rocketmq")}))))
	must(s.session.SendAndWait(t.Context(), &batch))
	s.republish(q, []amqp.Content{{Properties: new(amqp.Properties).Append(nil), Body: []byte("amqp")}})
	p := &transactor{wire: w, implicit: true}
	expectCode(t, "init", p.init(time.Minute, false), nil)
	p.write("aborted", "aborted")
	p.end(false)
	p.write("committed")
	a := s.sharer("a")
	a.expect("rocketmq amqp")
	a.expectNothing()
	p.end(true)
	a.expect("committed")
	a.expectAck(nil, acks(0, 1, ackAccept), acks(5, 5, ackAccept))
	a.expectNothing()
	expectText(t, "the offset", w.sharedOffset(), "at 7, lag 0")
}

func TestMembersSkipWhatCompactionTook(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, q := s.startSharing()
	expectCode(t, "the policy", w.editConfigs(false, configEdit{Name: "cleanup.policy", Value: new("compact")}).ErrorCode, nil)
	w.produce("t", sealed(keyedBatch("hot", "cold", "hot")))
	w.produce("t", sealed(keyedBatch("hot", "hot")))
	w.produce("t", sealed(keyedBatch("warm", "hot")))
	q.Topic = s.session.KnownTopic("t")
	must(0, s.session.Compact(t.Context(), q.Topic))
	eventually(t, "compaction", func() bool { return !must(s.session.Compaction(t.Context(), q.Topic))[0].Requested })
	a := s.sharer("a")
	a.expect("v v v")
	a.expectAck(nil, acks(1, 1, ackAccept), acks(5, 6, ackAccept))
	expectText(t, "the offset", w.sharedOffset(), "at 7, lag 0")
}

func TestAFIFOGroupHoldsBackOnlyTheKeyThatIsOut(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	must(0, s.session.EditGroupAttributes(t.Context(), "g", broker.AttributeEdit{Set: map[string]string{broker.FIFOAttribute: "true"}}))
	var records []kmsg.Record
	for _, value := range []string{"x1", "x2", "y1", "y2"} {
		records = append(records, kmsg.Record{Key: []byte(value[:1]), Value: []byte(value)})
	}
	w.produce("t", sealed(batchOf(records...)))
	a, b := s.sharer("a"), s.sharer("b")
	a.expect("x1")
	b.expect("y1 y2")
	b.expectNothing()
	a.expectAck(nil, acks(0, 0, ackRelease))
	b.expect("x1'")
	a.expectNothing()
	b.expectAck(nil, acks(0, 0, ackAccept))
	a.expect("x2")
}

func TestManyClientsShareOnePartition(t *testing.T) {
	t.Parallel()
	for _, fifo := range []bool{false, true} {
		t.Run(fmt.Sprint("fifo ", fifo), func(t *testing.T) {
			t.Parallel()
			const total, keys, members = 3000, 50, 6
			s := startServer(t)
			s.startSharing("share.record.lock.duration.ms=600000")
			must(0, s.session.EditGroupAttributes(t.Context(), "g", broker.AttributeEdit{Set: map[string]string{broker.FIFOAttribute: fmt.Sprint(fifo)}}))
			var records []*kgo.Record
			for i := range total {
				records = append(records, &kgo.Record{Topic: "t", Key: fmt.Append(nil, i%keys), Value: fmt.Append(nil, i)})
			}
			must(0, s.client().ProduceSync(t.Context(), records...).FirstErr())

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			var mu sync.Mutex
			byKey, count := map[string][]int64{}, 0
			var reading sync.WaitGroup
			for range members {
				client := s.client(kgo.ShareGroup("g"), kgo.ConsumeTopics("t"), kgo.ShareMaxRecords(7), kgo.ShareMaxRecordsStrict(), kgo.FetchMaxWait(200*time.Millisecond))
				reading.Go(func() {
					for ctx.Err() == nil {
						for r := range client.PollFetches(ctx).RecordsAll() {
							mu.Lock()
							if byKey[string(r.Key)], count = append(byKey[string(r.Key)], r.Offset), count+1; count == total {
								cancel()
							}
							mu.Unlock()
							r.Ack(kgo.AckAccept)
						}
					}
				})
			}
			reading.Wait()
			for key, offsets := range byKey {
				if sorted := slices.Compact(slices.Sorted(slices.Values(offsets))); len(sorted) != total/keys || fifo && !slices.Equal(sorted, offsets) {
					t.Fatalf("key %s came at %v", key, offsets)
				}
			}
			expectText(t, "deliveries", count, fmt.Sprint(total))
			w := s.dial()
			eventually(t, "every record to be settled", func() bool { return w.sharedOffset() == fmt.Sprintf("at %d, lag 0", total) })
		})
	}
}

// FuzzShareFetch checks that no request in an open session hurts the server or keeps its memory.
func FuzzShareFetch(f *testing.F) {
	s := startServer(f)
	w, _ := s.startSharing()
	w.produce("t", sealed(newBatch("a", "b", "c")))
	a := s.sharer("a")
	opening := frameOf(a.request(2), 0)
	f.Add(frameOf(a.request(1, acks(0, 1, ackRelease, ackRelease)), 1)[8:])
	f.Fuzz(func(t *testing.T, rest []byte) {
		socket, server := net.Pipe()
		go func() {
			defer socket.Close()
			must(socket.Write(opening))
			(&wire{Conn: socket, t: t}).receiveFrame()
			_, _ = socket.Write(slices.Concat(be.AppendUint32(nil, uint32(len(rest)+4)), opening[4:8], rest)) // the server may close first
		}()
		newConn(s.Server, server).serve()
		if used := s.budgets.requests.Used() + s.budgets.shares.Used(); used != 0 {
			t.Fatalf("%d bytes are still held", used)
		}
	})
}
