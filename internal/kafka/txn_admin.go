package kafka

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/txn"
)

const (
	maxIDPatternBytes = 16 << 10
	// A request may name a partition or an id many times. This bounds the items that it is given.
	maxDescribedItems = 1 << 20
)

var errTooManyItems = &refusal{kerr.InvalidRequest, "the answer would have more than 1,048,576 items; ask for fewer at once"}

// The last two are Kafka's alone, and match nothing.
var transactionStates = []txn.State{
	txn.Empty, txn.Ongoing, txn.PrepareCommit, txn.PrepareAbort, txn.CompleteCommit, txn.CompleteAbort, "Dead", "PrepareEpochFence",
}

func (c *conn) listTransactions(ctx context.Context, request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	response, states, producers := kmsg.NewPtrListTransactionsResponse(), map[string]bool{}, map[int64]bool{}
	for _, state := range request.StateFilters {
		if states[state] = true; !slices.Contains(transactionStates, txn.State(state)) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	for _, id := range request.ProducerIDFilters {
		producers[id] = true
	}
	pattern, err := wholeMatch(cmp.Or(orEmpty(request.TransactionalIDPattern), "(?s).*"))
	var all []broker.KafkaTransaction
	if err == nil {
		all, err = c.session.CoordinatedTransactions(ctx)
	}
	response.ErrorCode = txnCodes.of(err)
	for _, t := range all {
		if (len(states) == 0 || states[t.State]) && (len(producers) == 0 || producers[t.ProducerID]) && pattern.MatchString(t.ID) &&
			(request.DurationFilterMillis < 0 || t.StartedAtMs != 0 && t.Age.Milliseconds() >= request.DurationFilterMillis) {
			response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: t.ID, ProducerID: t.ProducerID, TransactionState: t.State,
			})
		}
	}
	return response
}

func wholeMatch(expression string) (*regexp.Regexp, error) {
	if len(expression) <= maxIDPatternBytes {
		if _, err := regexp.Compile(expression); err == nil { // alone, lest it close the group around it
			if whole, err := regexp.Compile("^(?:" + expression + ")$"); err == nil {
				return whole, nil
			}
		}
	}
	return nil, kerr.InvalidRegularExpression
}

func (c *conn) describeTransactions(ctx context.Context, request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	response, items := kmsg.NewPtrDescribeTransactionsResponse(), 0
	for _, id := range request.TransactionalIDs {
		t, err := broker.KafkaTransaction{}, ctx.Err()
		if items > maxDescribedItems {
			err = errTooManyItems
		} else if err == nil {
			t, err = c.session.KafkaTransactionOf(ctx, id)
		}
		described := kmsg.DescribeTransactionsResponseTransactionState{
			ErrorCode: txnCodes.of(err), TransactionalID: id, State: t.State, TimeoutMillis: int32(t.Timeout.Milliseconds()),
			StartTimestamp: cmp.Or(t.StartedAtMs, -1), ProducerID: t.ProducerID, ProducerEpoch: t.Epoch,
		}
		for _, q := range t.Queues {
			if count := len(described.Topics); count == 0 || described.Topics[count-1].Topic != q.Topic.Name {
				described.Topics = append(described.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: q.Topic.Name})
			}
			last := &described.Topics[len(described.Topics)-1]
			last.Partitions = append(last.Partitions, int32(q.Number))
		}
		response.TransactionStates, items = append(response.TransactionStates, described), items+len(t.Queues)
	}
	return response
}

func (c *conn) describeProducers(ctx context.Context, request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	var queues []broker.Queue
	var failures []error
	for _, listed := range request.Topics {
		topic, topicErr := c.topicNamed(listed.Topic)
		for _, number := range listed.Partitions {
			q, _, err := c.ledQueue(topic, topicErr, number, anyEpoch)
			if failures = append(failures, err); err == nil {
				queues = append(queues, q)
			}
		}
	}
	producers, allErr := c.session.Producers(ctx, queues)
	response, items := kmsg.NewPtrDescribeProducersResponse(), 0
	for _, listed := range request.Topics {
		answered := kmsg.DescribeProducersResponseTopic{Topic: listed.Topic}
		for i, number := range listed.Partitions {
			err, result := cmp.Or(failures[i], allErr), kmsg.DescribeProducersResponseTopicPartition{Partition: number}
			if err == nil && items > maxDescribedItems {
				err = errTooManyItems
			} else if err == nil {
				result.ActiveProducers, queues = activeProducers(producers[queues[0].ID()]), queues[1:]
			}
			result.ErrorCode, result.ErrorMessage = readCodes.of(err), messageOf(err)
			answered.Partitions, items = append(answered.Partitions, result), items+len(result.ActiveProducers)
		}
		failures, response.Topics = failures[len(listed.Partitions):], append(response.Topics, answered)
	}
	return response
}

func activeProducers(producers []broker.ProducerStatus) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
	for _, p := range producers {
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.UsedAtMs, CurrentTxnStartOffset: p.OpenSince,
		})
	}
	return active
}

var markerCodes = slices.Concat(errorCodes{{broker.ErrOutcomeUnknown, kerr.NotLeaderForPartition}}, readCodes, txnCodes)

// writeTxnMarkers is how Kafka's tools abort a transaction in one partition. Here that aborts
// the whole of it, and only a transaction's own producer can commit.
func (c *conn) writeTxnMarkers(ctx context.Context, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	denied := c.mayManage("Kafka transaction aborted", auth.Cluster)
	for _, marker := range request.Markers {
		answer, aborted := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}, false
		for _, listed := range marker.Topics {
			topic, topicErr := c.topicNamed(listed.Topic)
			answered := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: listed.Topic}
			for _, number := range listed.Partitions {
				q, _, err := c.ledQueue(topic, cmp.Or(denied, topicErr), number, anyEpoch)
				if err == nil && marker.Committed {
					err = kerr.ClusterAuthorizationFailed
				} else if err == nil && !aborted {
					err = c.session.AbortKafkaTransactionIn(ctx, q, txn.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch})
					aborted = err == nil
				}
				answered.Partitions = append(answered.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: number, ErrorCode: markerCodes.of(err)})
			}
			answer.Topics = append(answer.Topics, answered)
		}
		response.Markers = append(response.Markers, answer)
	}
	return response
}
