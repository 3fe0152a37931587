package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

var deleteRecordsCodes = errorCodes{
	{broker.ErrOutOfRange, kerr.OffsetOutOfRange},
	{broker.ErrDenied, kerr.PolicyViolation},
	{broker.ErrOutcomeUnknown, kerr.RequestTimedOut},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{broker.ErrUnavailable, kerr.NotLeaderForPartition},
}

func (c *conn) deleteRecords(ctx context.Context, request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	const anyEpoch = -1
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, asked := range request.Topics {
		topic, topicErr := c.topicNamed(asked.Topic)
		topicErr = cmp.Or(c.mayManage("messages deleted", auth.Topic(asked.Topic)), topicErr)
		answer := kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			result := kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition}
			q, _, err := c.ledQueue(topic, topicErr, p.Partition, anyEpoch)
			if err == nil {
				result.LowWatermark, err = c.session.DeleteBefore(ctx, q, p.Offset)
			}
			if err != nil {
				result.LowWatermark, result.ErrorCode = -1, deleteRecordsCodes.of(err)
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
