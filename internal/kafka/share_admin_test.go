package kafka

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
)

func (w *wire) moveShare(name string, offset int64) (request, partition int16) {
	response := ask[*kmsg.AlterShareGroupOffsetsResponse](w, &kmsg.AlterShareGroupOffsetsRequest{GroupID: name, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: "t", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}}},
	}})
	if response.ErrorCode != 0 {
		return response.ErrorCode, 0
	}
	return 0, response.Topics[0].Partitions[0].ErrorCode
}

func (w *wire) expectMove(name string, offset int64, want *kerr.Error) {
	w.t.Helper()
	request, partition := w.moveShare(name, offset)
	expectCode(w.t, fmt.Sprint("move ", name, " to ", offset), request+partition, want)
}

func (w *wire) forgetShare(name string) int16 {
	request := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: name, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "t"}}}
	return ask[*kmsg.DeleteShareGroupOffsetsResponse](w, request).ErrorCode
}

func TestShareGroupsAndConsumerGroupsAreKeptApart(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing("share.heartbeat.interval.ms=700")
	a := s.sharer("a")
	expectText(t, "the interval", w.shareBeat("g", "a", 0).HeartbeatIntervalMillis, "700")
	consumerBeat := func(name string) int16 {
		return ask[*kmsg.ConsumerGroupHeartbeatResponse](w, &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: name, MemberID: "m", SubscribedTopicNames: []string{"t"}}).ErrorCode
	}
	expectCode(t, "a consumer group", consumerBeat("consumers"), nil)
	expectCode(t, "a share member in it", w.shareBeat("consumers", "a", 0).ErrorCode, kerr.GroupIDNotFound)
	w.expectMove("consumers", 0, kerr.GroupIDNotFound)
	expectCode(t, "deleting its share offsets", w.forgetShare("consumers"), kerr.GroupIDNotFound)
	expectCode(t, "a consumer in the share group", consumerBeat("g"), kerr.GroupIDNotFound)
	expectCode(t, "a classic one", ask[*kmsg.JoinGroupResponse](w, joinRequest("g")).ErrorCode, kerr.InconsistentGroupProtocol)
	expectCode(t, "a commit", w.commit(commitRequest("g", "t", kmsg.OffsetCommitRequestTopicPartition{})), kerr.GroupIDNotFound)
	expectCode(t, "DescribeGroups", w.describeGroup(6, "g").ErrorCode, kerr.GroupIDNotFound)

	listed := ask[*kmsg.ListGroupsResponse](w, &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{"Share"}}).Groups
	if len(listed) != 1 || fmt.Sprint([]string{listed[0].Group, listed[0].GroupType, listed[0].ProtocolType, listed[0].GroupState}) != "[g share share Stable]" {
		t.Errorf("the share groups are %+v", listed)
	}
	described := ask[*kmsg.ShareGroupDescribeResponse](w, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{"g", "consumers", "absent"}}).Groups
	m := described[0].Members[0]
	expectText(t, "the group", []any{described[0].GroupState, m.MemberID, m.ClientID, m.Assignment.TopicPartitions[0].Topic, m.Assignment.TopicPartitions[0].Partitions}, "[Stable a test t [0]]")
	expectCode(t, "describing a consumer group", described[1].ErrorCode, kerr.GroupIDNotFound)
	expectCode(t, "describing no group", described[2].ErrorCode, kerr.GroupIDNotFound)

	expectCode(t, "deleting it with a member", w.deleteGroup(2, "g"), kerr.NonEmptyGroup)
	a.expectNothing()
	a.leave()
	expectCode(t, "deleting it", w.deleteGroup(2, "g"), nil)
	expectCode(t, "a consumer of that name", consumerBeat("g"), nil)
}

func TestAShareGroupWithoutMembersCanBeMoved(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, _ := s.startSharing()
	w.produce("t", sealed(newBatch("a", "b", "c", "d")))
	expectText(t, "the offset at first", w.sharedOffset(), "at -1, lag -1")
	w.expectMove("g", -5, kerr.InvalidRequest)
	w.expectMove("g", 1, nil)
	a := s.sharer("a")
	a.expect("b c d")
	a.expectAck(nil, acks(2, 2, ackAccept))
	expectText(t, "the offset", w.sharedOffset(), "at 1, lag 2")
	w.expectMove("g", 0, kerr.NonEmptyGroup)
	expectCode(t, "deleting offsets with a member", w.forgetShare("g"), kerr.NonEmptyGroup)
	a.leave()

	for _, again := range []func(){
		func() { w.expectMove("g", 0, nil) },
		func() { w.expectMove("g", 0, nil) }, // which is where it is
		func() {
			expectCode(t, "deleting offsets", w.forgetShare("g"), nil)
			expectText(t, "the offset once deleted", w.sharedOffset(), "at -1, lag -1")
		},
	} {
		again()
		a = s.sharer("a")
		a.expect("a b c d")
		a.expectAck(nil, acks(2, 2, ackAccept))
		a.leave()
	}
}

func TestAnOperatorCanMoveAShareGroupThatHasMembers(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	w, q := s.startSharing()
	w.produce("t", sealed(newBatch("a", "b", "c")))
	a := s.sharer("a")
	a.expect("a b c")
	a.expectAck(nil, acks(0, 1, ackAccept))
	must(s.session.Seek(t.Context(), s.session.KnownGroup("g"), []broker.Position{{Queue: q, Offset: 1}}))
	a.expectAck(kerr.InvalidRecordState, acks(2, 2, ackAccept))
	a.expect("b c")
	a.expectAck(nil, acks(1, 2, ackAccept))
	expectText(t, "the offset", w.sharedOffset(), "at 3, lag 0")
}

func TestWhereAShareGroupBegins(t *testing.T) {
	t.Parallel()
	for start, want := range map[string]string{"latest": "new", "by_duration:PT1H": "recent new", "earliest": "old recent new"} {
		t.Run(start, func(t *testing.T) {
			t.Parallel()
			s := startServer(t)
			w, _ := s.startSharing()
			expectCode(t, start, w.set(kmsg.ConfigResourceTypeGroupConfig, "g", false, "share.auto.offset.reset="+start), nil)
			recent := newBatch("recent")
			recent.FirstTimestamp = time.Now().UnixMilli()
			w.produce("t", sealed(newBatch("old")))
			w.produce("t", sealed(recent))
			stored := time.Now()
			eventually(t, "the next millisecond", func() bool { return time.Since(stored) > 2*time.Millisecond })
			a := s.sharer("a")
			eventually(t, "the subscription", func() bool { return len(s.session.KnownGroup("g").Subscriptions) > 0 })
			w.produce("t", sealed(newBatch("new")))
			a.expect(want)
		})
	}
}

func TestShareStartsAreParsed(t *testing.T) {
	for text, want := range map[string]time.Duration{"P2D": 48 * time.Hour, "p1dt1h1m1.5s": 25*time.Hour + 61500*time.Millisecond, "PT0S": 0} {
		if got, valid := parseShareStart("by_duration:" + text); !valid || got != (broker.ShareStart{From: broker.FromLast, Within: want}) {
			t.Errorf("%s gave %v, %v", text, got, valid)
		}
	}
	for _, text := range []string{"", "none", "by_duration", "by_duration:P", "by_duration:PT", "by_duration:-PT1H", "by_duration:P1Y", "by_duration:1h"} {
		if _, valid := parseShareStart(text); valid {
			t.Errorf("%q was taken", text)
		}
	}
}
