package access

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafkaScene has a topic of one partition. Its methods take the steps that come before a row's request.
type kafkaScene struct {
	*scene
	topicID [16]byte
}

func newKafkaScene(s *scene) *kafkaScene {
	created := asKafkaAdmin[*kmsg.CreateTopicsResponse](s, createTopic(s.name))
	return &kafkaScene{s, created.Topics[0].TopicID}
}

func createTopic(name string) kmsg.Request {
	return &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: -1}}}
}

func (s *kafkaScene) after(requests ...kmsg.Request) *kafkaScene {
	s.t.Helper()
	for _, request := range requests {
		asKafkaAdmin[kmsg.Response](s.scene, request)
	}
	return s
}

// produce is in the scene's transaction, unless producer is nil.
func (s *kafkaScene) produce(version int16, producer *kmsg.InitProducerIDResponse) kmsg.Request {
	record := kmsg.Record{}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil)}
	request := &kmsg.ProduceRequest{Version: version, Acks: -1}
	if producer != nil {
		const transactional = 0x10
		batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence, batch.Attributes, request.TransactionID = producer.ProducerID, producer.ProducerEpoch, 0, transactional, &s.name
	}
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli)))
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: s.name, TopicID: s.topicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: encoded}}}}
	return request
}

func (s *kafkaScene) fetch(version int16) kmsg.Request {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.Topics = version, []kmsg.FetchRequestTopic{{
		Topic: s.name, TopicID: s.topicID, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()},
	}}
	return request
}

func (s *kafkaScene) commit() kmsg.Request {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: s.name, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: s.name, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)},
	}}
}

const aMinuteMs = 60_000

func (s *kafkaScene) join() kmsg.Request {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: s.name, SessionTimeoutMillis: aMinuteMs, RebalanceTimeoutMillis: aMinuteMs, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{s.name}}).AppendTo(nil)}},
	}
}

func (s *kafkaScene) sync() *kmsg.SyncGroupRequest {
	joined := asKafkaAdmin[*kmsg.JoinGroupResponse](s.scene, s.join())
	return &kmsg.SyncGroupRequest{Group: s.name, MemberID: joined.MemberID, Generation: joined.Generation}
}

func (s *kafkaScene) beat() kmsg.Request {
	return &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: s.name, MemberID: "m", RebalanceTimeoutMillis: aMinuteMs, SubscribedTopicNames: []string{s.name}}
}

func (s *kafkaScene) shareBeat() kmsg.Request {
	return &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: s.name, MemberID: "m", SubscribedTopicNames: []string{s.name}}
}

// moveShare makes a share group that reads from the start.
func (s *kafkaScene) moveShare() kmsg.Request {
	return &kmsg.AlterShareGroupOffsetsRequest{GroupID: s.name, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: s.name, Partitions: make([]kmsg.AlterShareGroupOffsetsRequestTopicPartition, 1)},
	}}
}

func (s *kafkaScene) shareFetch() kmsg.Request {
	return &kmsg.ShareFetchRequest{Version: 1, GroupID: &s.name, MemberID: new("m"), MaxRecords: 1, MaxBytes: 1 << 20, Topics: []kmsg.ShareFetchRequestTopic{
		{TopicID: s.topicID, Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)},
	}}
}

func (s *kafkaScene) initProducer() kmsg.Request {
	return &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &s.name, TransactionTimeoutMillis: aMinuteMs, ProducerID: -1, ProducerEpoch: -1}
}

func (s *kafkaScene) producer() *kmsg.InitProducerIDResponse {
	return asKafkaAdmin[*kmsg.InitProducerIDResponse](s.scene, s.initProducer())
}

// openProducer has a transaction with a record.
func (s *kafkaScene) openProducer() *kmsg.InitProducerIDResponse {
	producer := s.producer()
	s.after(s.produce(12, producer))
	return producer
}

func describeConfigs(kind kmsg.ConfigResourceType, name string) kmsg.Request {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
}

func alterConfigs(kind kmsg.ConfigResourceType, name string) kmsg.Request {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
}
