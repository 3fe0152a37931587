package kafka

import (
	"bytes"
	"fmt"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func may(actions auth.Action, on auth.Resource) auth.Grant {
	return auth.Grant{Actions: actions, On: on}
}

func operationNames(bits int32) (names []kmsg.ACLOperation) {
	for operation := range kmsg.ACLOperation(16) {
		if bits&(1<<operation) != 0 {
			names = append(names, operation)
		}
	}
	return names
}

func TestMetadataShowsWhatTheUserMaySee(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.createTopic("in", 1)
	hidden := s.topicID(s.createTopic("hidden", 1))
	w := s.asUser("ann", may(auth.Read, auth.Topic("in*")), may(auth.Write, auth.Topic("out")), may(auth.Read, auth.Group("g")))
	metadata := func(topics ...kmsg.MetadataRequestTopic) []kmsg.MetadataResponseTopic {
		return ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12, Topics: topics, AllowAutoTopicCreation: true, IncludeTopicAuthorizedOperations: true}).Topics
	}
	for name, want := range map[string]*kerr.Error{
		"hidden": kerr.TopicAuthorizationFailed, "missing": kerr.TopicAuthorizationFailed, "__consumer_offsets": kerr.TopicAuthorizationFailed,
		"%DLQ%other": kerr.TopicAuthorizationFailed, "%DLQ%g": kerr.UnknownTopicOrPartition, "input": kerr.UnknownTopicOrPartition, "out": nil,
	} {
		expectCode(t, name, metadata(kmsg.MetadataRequestTopic{Topic: &name})[0].ErrorCode, want)
	}
	expectCode(t, "a hidden topic's id", metadata(kmsg.MetadataRequestTopic{TopicID: hidden})[0].ErrorCode, kerr.UnknownTopicID)
	var listed string
	for _, topic := range metadata() {
		listed += fmt.Sprint(*topic.Topic, operationNames(topic.AuthorizedOperations))
	}
	expectText(t, "topics", listed, "in[READ DESCRIBE DESCRIBE_CONFIGS]out[WRITE DESCRIBE DESCRIBE_CONFIGS]")

	for want, w := range map[string]*wire{
		"[IDEMPOTENT_WRITE]":                           w,
		"[DESCRIBE DESCRIBE_CONFIGS IDEMPOTENT_WRITE]": s.asUser("monitor", may(auth.Read, auth.Cluster)),
		"[CREATE ALTER DESCRIBE CLUSTER_ACTION DESCRIBE_CONFIGS ALTER_CONFIGS IDEMPOTENT_WRITE]": s.asAdmin(),
	} {
		cluster := ask[*kmsg.DescribeClusterResponse](w, &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: true, EndpointType: 1})
		expectText(t, "on the cluster", fmt.Sprint(operationNames(cluster.ClusterAuthorizedOperations)), want)
	}

	request := produceRequest("hidden", sealed(newBatch("a")))
	request.Version, request.Topics[0].TopicID = 13, hidden
	part := ask[*kmsg.ProduceResponse](w, request).Topics[0].Partitions[0]
	if expectCode(t, "a send to its id", part.ErrorCode, kerr.TopicAuthorizationFailed); bytes.Contains([]byte(*part.ErrorMessage), []byte("hidden")) {
		t.Errorf("the refusal names it: %s", *part.ErrorMessage)
	}
}

func TestEachTopicOfARequestHasItsOwnOutcome(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	w := s.asUser("ann", may(auth.Read, auth.Topic("in")), may(auth.Write, auth.Topic("out")), may(auth.Read, auth.Group("g")))
	produce, fetch, commit := produceRequest(""), fetchRequest(""), &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1}
	produce.Topics, fetch.Topics = nil, nil
	for _, name := range []string{"in", "out"} {
		s.createTopic(name, 1)
		produce.Topics = append(produce.Topics, produceRequest(name, sealed(newBatch("a"))).Topics...)
		fetch.Topics = append(fetch.Topics, fetchRequest(name, 0).Topics...)
		commit.Topics = append(commit.Topics, kmsg.OffsetCommitRequestTopic{Topic: name, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)})
	}
	sent, read, stored := ask[*kmsg.ProduceResponse](w, produce), ask[*kmsg.FetchResponse](w, fetch), ask[*kmsg.OffsetCommitResponse](w, commit)
	want := []*kerr.Error{nil, kerr.TopicAuthorizationFailed}
	for i := range want {
		expectCode(t, "send", sent.Topics[i].Partitions[0].ErrorCode, want[1-i])
		expectCode(t, "fetch", read.Topics[i].Partitions[0].ErrorCode, want[i])
		expectCode(t, "commit", stored.Topics[i].Partitions[0].ErrorCode, want[i])
	}
	produce.TransactionID = new("another's")
	expectCode(t, "a send in a transaction", ask[*kmsg.ProduceResponse](w, produce).Topics[1].Partitions[0].ErrorCode, kerr.TransactionalIDAuthorizationFailed)
}

func TestAWaitingFetchHearsOfAChangeToItsUser(t *testing.T) {
	t.Parallel()
	s, grant := startSecured(t), may(auth.Read, auth.Topic("t"))
	s.createTopic("t", 1)
	request := fetchRequest("t", 0)
	request.MinBytes, request.MaxWaitMillis = 1, 60_000
	ann, bob := s.asUser("ann", grant), s.asUser("bob", grant)
	ann.send(request)
	bob.send(request)
	brokertest.Eventually(t, "both to wait", func() bool {
		var m dto.Metric
		return s.metrics.parked.Write(&m) == nil && m.GetGauge().GetValue() == 2
	})
	must(s.session.Revoke(t.Context(), "ann", grant))
	expectCode(t, "without the grant", ann.receive().(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	if err := s.session.DeleteUser(t.Context(), "bob"); err != nil {
		t.Fatal(err)
	}
	bob.expectClosed()
}

func TestGroupsKeepToTheTopicsOfTheirUsers(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.createTopic("hidden", 1)
	own := s.topicID(s.createTopic("own", 1))
	w := s.asUser("ann", may(auth.Read, auth.Topic("own")), may(auth.Read, auth.Group("*")))
	subscriptions := func(name string) (topics []string) {
		brokertest.Eventually(t, "a subscription", func() bool { return len(s.session.KnownGroup(name).Subscriptions) > 0 })
		for topic := range s.session.KnownGroup(name).Subscriptions {
			topics = append(topics, topic)
		}
		return topics
	}

	beat := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "pattern", MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: []string{"hidden"}}
	expectCode(t, "a hidden topic by name", ask[*kmsg.ConsumerGroupHeartbeatResponse](w, beat).ErrorCode, kerr.TopicAuthorizationFailed)
	beat.SubscribedTopicNames, beat.SubscribedTopicRegex = nil, new(".*")
	brokertest.Eventually(t, "the pattern's one topic", func() bool {
		answer := ask[*kmsg.ConsumerGroupHeartbeatResponse](w, beat)
		beat.MemberEpoch = answer.MemberEpoch
		return answer.Assignment != nil && len(answer.Assignment.Topics) == 1 && answer.Assignment.Topics[0].TopicID == own
	})
	expectText(t, "what retention waits for the pattern in", fmt.Sprint(subscriptions("pattern")), "[own]")

	joined := ask[*kmsg.JoinGroupResponse](w, &kmsg.JoinGroupRequest{
		Version: 3, Group: "classic", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"hidden", "own"}}).AppendTo(nil)}},
	})
	both := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "hidden", Partitions: []int32{0}}, {Topic: "own", Partitions: []int32{0}}}}
	expectCode(t, "sync", ask[*kmsg.SyncGroupResponse](w, &kmsg.SyncGroupRequest{
		Group: "classic", MemberID: joined.MemberID, Generation: joined.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: both.AppendTo(nil)}},
	}).ErrorCode, nil)
	expectText(t, "what it waits for a leader's own choice in", fmt.Sprint(subscriptions("classic")), "[own]")
	described := ask[*kmsg.DescribeGroupsResponse](w, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"classic"}, IncludeAuthorizedOperations: true})
	if text := described.AppendTo(nil); bytes.Contains(text, []byte("hidden")) || bytes.Count(text, []byte("own")) != 2 {
		t.Errorf("the group is described as %q", text)
	}
	expectText(t, "operations", fmt.Sprint(operationNames(described.Groups[0].AuthorizedOperations)), "[READ DESCRIBE DESCRIBE_CONFIGS]")
}

func TestAUserHasAQuota(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	w := s.asAdmin()
	expectCode(t, "alter", ask[*kmsg.AlterClientQuotasResponse](w, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("root")}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 1000}},
	}}}).Entries[0].ErrorCode, nil)
	expectText(t, "the limit", fmt.Sprint(s.session.Limits()[broker.Subject{Kind: catalog.UserSubject, Name: "root"}][catalog.SentBytes]), "1000")
	for entity, want := range map[string]int{"user": 1, "client-id": 0} {
		request := &kmsg.DescribeClientQuotasRequest{Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: entity, MatchType: kmsg.QuotasMatchTypeAny}}}
		if got := ask[*kmsg.DescribeClientQuotasResponse](w, request).Entries; len(got) != want {
			t.Errorf("the quotas of type %s are %+v", entity, got)
		}
	}
}
