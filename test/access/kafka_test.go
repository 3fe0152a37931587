package access

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestKafka(t *testing.T) {
	t.Parallel()
	node := startSecured(t)
	var rows []row
	// Every row's login takes the first two, and the third comes before one.
	tried := map[kmsg.Key]bool{kmsg.SASLHandshake: true, kmsg.SASLAuthenticate: true, kmsg.ApiVersions: true}
	for _, k := range slices.Concat(kafkaRecordRows, kafkaGroupRows, kafkaAdminRows) {
		rows, tried[k.key] = append(rows, k.row()), true
	}
	s := newScene(t, node)
	served, err := s.askKafka(user{}, &kmsg.ApiVersionsRequest{})
	s.check(err)
	for _, api := range served.(*kmsg.ApiVersionsResponse).ApiKeys {
		if !tried[kmsg.Key(api.ApiKey)] {
			t.Errorf("%s is served, and has no row", kmsg.NameForKey(api.ApiKey))
		}
	}
	runRows(t, node, rows)
}

var kafkaRecordRows = []kafkaRow{
	{key: kmsg.Produce, needs: []string{"write topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.produce(12, nil) }},
	{key: kmsg.Produce, variant: " by id", needs: []string{"write topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.produce(13, nil) }},
	{key: kmsg.Produce, variant: " in a transaction", needs: []string{"write transaction $", "write topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.produce(12, s.producer()) }},
	{key: kmsg.Fetch, needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.fetch(12) }},
	{key: kmsg.Fetch, variant: " by id", needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.fetch(13) }},
	{key: kmsg.ListOffsets, needs: []string{"write topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.ListOffsetsRequest{Version: 1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: s.name, Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 1)}}}
	}},
	{key: kmsg.OffsetForLeaderEpoch, needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.OffsetForLeaderEpochRequest{Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: s.name, Partitions: make([]kmsg.OffsetForLeaderEpochRequestTopicPartition, 1)}}}
	}},
	{key: kmsg.Metadata, needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &s.name}}}
	}},
	{key: kmsg.Metadata, variant: " of all", listing: true, needs: []string{"write topic $"}, request: func(*kafkaScene) kmsg.Request { return &kmsg.MetadataRequest{Version: 12} }},
	{key: kmsg.InitProducerID, request: func(*kafkaScene) kmsg.Request { return &kmsg.InitProducerIDRequest{} }},
	{key: kmsg.InitProducerID, variant: " for transactions", needs: []string{"write transaction $"}, request: func(s *kafkaScene) kmsg.Request { return s.initProducer() }},
	{key: kmsg.AddPartitionsToTxn, needs: []string{"write transaction $", "write topic $"}, request: func(s *kafkaScene) kmsg.Request {
		p := s.producer()
		return &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: s.name, ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: s.name, Partitions: []int32{0}}},
		}
	}},
	{key: kmsg.AddOffsetsToTxn, needs: []string{"write transaction $", "read group $"}, request: func(s *kafkaScene) kmsg.Request {
		p := s.producer()
		return &kmsg.AddOffsetsToTxnRequest{TransactionalID: s.name, ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Group: s.name}
	}},
	{key: kmsg.TxnOffsetCommit, needs: []string{"write transaction $", "read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		p := s.producer()
		return &kmsg.TxnOffsetCommitRequest{
			Version: 5, TransactionalID: s.name, ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Group: s.name, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.name, Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)}},
		}
	}},
	{key: kmsg.EndTxn, needs: []string{"write transaction $"}, request: func(s *kafkaScene) kmsg.Request {
		p := s.openProducer()
		return &kmsg.EndTxnRequest{TransactionalID: s.name, ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Commit: true}
	}},
	{key: kmsg.ListTransactions, listing: true, needs: []string{"write transaction $"}, request: func(s *kafkaScene) kmsg.Request {
		s.producer()
		return &kmsg.ListTransactionsRequest{}
	}},
	{key: kmsg.DescribeTransactions, needs: []string{"write transaction $"}, request: func(s *kafkaScene) kmsg.Request {
		s.producer()
		return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.name}}
	}},
	{key: kmsg.DescribeProducers, needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.name, Partitions: []int32{0}}}}
	}},
	{key: kmsg.WriteTxnMarkers, needs: []string{"manage cluster"}, request: func(s *kafkaScene) kmsg.Request {
		p := s.openProducer()
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.name, Partitions: []int32{0}}},
		}}}
	}},
}

var kafkaGroupRows = []kafkaRow{
	{key: kmsg.FindCoordinator, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.FindCoordinatorRequest{CoordinatorKey: s.name}
	}},
	{key: kmsg.FindCoordinator, variant: " of a transaction", needs: []string{"write transaction $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 1, CoordinatorKeys: []string{s.name}}
	}},
	{key: kmsg.JoinGroup, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request { return s.join() }},
	{key: kmsg.SyncGroup, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request { return s.sync() }},
	{key: kmsg.Heartbeat, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		member := s.sync()
		s.after(member)
		return &kmsg.HeartbeatRequest{Group: s.name, MemberID: member.MemberID, Generation: member.Generation}
	}},
	{key: kmsg.LeaveGroup, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.LeaveGroupRequest{Group: s.name, MemberID: s.sync().MemberID}
	}},
	{key: kmsg.ConsumerGroupHeartbeat, needs: []string{"read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.beat() }},
	{key: kmsg.OffsetCommit, needs: []string{"read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.commit() }},
	{key: kmsg.OffsetFetch, needs: []string{"read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.OffsetFetchRequest{Version: 7, Group: s.name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: s.name, Partitions: []int32{0}}}}
	}},
	{key: kmsg.OffsetFetch, variant: " of all", listing: true, needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		request := s.commit().(*kmsg.OffsetCommitRequest)
		request.Group = "other-offsets"
		s.after(request)
		return &kmsg.OffsetFetchRequest{Version: 7, Group: request.Group}
	}},
	{key: kmsg.OffsetDelete, needs: []string{"manage group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.commit())
		return &kmsg.OffsetDeleteRequest{Group: s.name, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: s.name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}}}
	}},
	{key: kmsg.DescribeGroups, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.DescribeGroupsRequest{Groups: []string{s.name}}
	}},
	{key: kmsg.ConsumerGroupDescribe, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.beat())
		return &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.name}}
	}},
	{key: kmsg.ListGroups, listing: true, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.commit())
		return &kmsg.ListGroupsRequest{}
	}},
	{key: kmsg.DeleteGroups, needs: []string{"manage group $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.commit())
		return &kmsg.DeleteGroupsRequest{Groups: []string{s.name}}
	}},
	{key: kmsg.ShareGroupHeartbeat, needs: []string{"read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.shareBeat() }},
	{key: kmsg.ShareGroupDescribe, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.shareBeat())
		return &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{s.name}}
	}},
	{key: kmsg.ShareFetch, needs: []string{"read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return s.after(s.produce(12, nil), s.moveShare()).shareFetch()
	}},
	{key: kmsg.ShareAcknowledge, needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.produce(12, nil), s.moveShare(), s.shareFetch())
		return &kmsg.ShareAcknowledgeRequest{Version: 1, GroupID: &s.name, MemberID: new("m"), ShareSessionEpoch: -1}
	}},
	{key: kmsg.DescribeShareGroupOffsets, needs: []string{"read group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.moveShare())
		return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: s.name, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: s.name, Partitions: []int32{0}}},
		}}}
	}},
	{key: kmsg.AlterShareGroupOffsets, needs: []string{"manage group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request { return s.moveShare() }},
	{key: kmsg.DeleteShareGroupOffsets, needs: []string{"manage group $", "read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		s.after(s.moveShare())
		return &kmsg.DeleteShareGroupOffsetsRequest{GroupID: s.name, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: s.name}}}
	}},
}

var kafkaAdminRows = []kafkaRow{
	{key: kmsg.CreateTopics, needs: []string{"manage topic $-new"}, request: func(s *kafkaScene) kmsg.Request { return createTopic(s.name + "-new") }},
	{key: kmsg.DeleteTopics, needs: []string{"manage topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{TopicNames: []string{s.name}}
	}},
	{key: kmsg.DeleteRecords, needs: []string{"manage topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: s.name, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}}
	}},
	{key: kmsg.CreatePartitions, needs: []string{"manage topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: s.name, Count: 2}}}
	}},
	{key: kmsg.DescribeConfigs, needs: []string{"read topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return describeConfigs(kmsg.ConfigResourceTypeTopic, s.name)
	}},
	{key: kmsg.DescribeConfigs, variant: " of a group", needs: []string{"read group $"}, request: func(s *kafkaScene) kmsg.Request {
		return describeConfigs(kmsg.ConfigResourceTypeGroupConfig, s.name)
	}},
	{key: kmsg.DescribeConfigs, variant: " of brokers", needs: []string{"read cluster"}, request: func(*kafkaScene) kmsg.Request {
		return describeConfigs(kmsg.ConfigResourceTypeBroker, "")
	}},
	{key: kmsg.AlterConfigs, needs: []string{"manage topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.name}}}
	}},
	{key: kmsg.IncrementalAlterConfigs, needs: []string{"manage topic $"}, request: func(s *kafkaScene) kmsg.Request {
		return alterConfigs(kmsg.ConfigResourceTypeTopic, s.name)
	}},
	{key: kmsg.IncrementalAlterConfigs, variant: " of a group", needs: []string{"manage group $"}, request: func(s *kafkaScene) kmsg.Request {
		return alterConfigs(kmsg.ConfigResourceTypeGroupConfig, s.name)
	}},
	{key: kmsg.IncrementalAlterConfigs, variant: " of brokers", needs: []string{"manage cluster"}, request: func(*kafkaScene) kmsg.Request {
		return alterConfigs(kmsg.ConfigResourceTypeBroker, "")
	}},
	{key: kmsg.ListConfigResources, listing: true, needs: []string{"read topic $"}, request: func(*kafkaScene) kmsg.Request { return &kmsg.ListConfigResourcesRequest{Version: 1} }},
	{key: kmsg.DescribeCluster, request: func(*kafkaScene) kmsg.Request { return &kmsg.DescribeClusterRequest{} }},
	{key: kmsg.DescribeQuorum, needs: []string{"read cluster"}, request: func(*kafkaScene) kmsg.Request {
		return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}}
	}},
	{key: kmsg.DescribeLogDirs, needs: []string{"read cluster"}, request: func(*kafkaScene) kmsg.Request { return &kmsg.DescribeLogDirsRequest{Version: 4} }},
	{key: kmsg.ListPartitionReassignments, needs: []string{"read cluster"}, request: func(*kafkaScene) kmsg.Request { return &kmsg.ListPartitionReassignmentsRequest{} }},
	{key: kmsg.DescribeClientQuotas, needs: []string{"read cluster"}, request: func(*kafkaScene) kmsg.Request { return &kmsg.DescribeClientQuotasRequest{} }},
	{key: kmsg.AlterClientQuotas, needs: []string{"manage cluster"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: &s.name}},
		}}}
	}},
	{key: kmsg.DescribeACLs, needs: []string{"admin"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.DescribeACLsRequest{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: &s.name, Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
	}},
	{key: kmsg.CreateACLs, needs: []string{"admin"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
			Principal: "User:" + s.name, Host: "*",
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: s.name, Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		}}}
	}},
	{key: kmsg.DeleteACLs, needs: []string{"admin"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
			Principal:    new("User:" + s.name),
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: &s.name, Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		}}}
	}},
	{key: kmsg.DescribeUserSCRAMCredentials, needs: []string{"admin"}, request: func(*kafkaScene) kmsg.Request { return &kmsg.DescribeUserSCRAMCredentialsRequest{} }},
	{key: kmsg.AlterUserSCRAMCredentials, needs: []string{"admin"}, request: func(s *kafkaScene) kmsg.Request {
		return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: s.name, Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: make([]byte, 32)},
		}}
	}},
}
