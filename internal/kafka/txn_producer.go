package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/txn"
)

// The first versions that have something. Those that imply are the newer protocol's, which
// a client uses once ApiVersions has told it of transactionFeature.
const (
	initWithFenced  = 4
	otherWithFenced = 2 // AddPartitionsToTxn, AddOffsetsToTxn and EndTxn

	produceThatImplies      = 12
	offsetCommitThatImplies = 5
	endThatImplies          = 5

	txnOffsetsByTopicID = 6
)

const (
	transactionFeature = "transaction.version"
	transactionVersion = 2
)

// Whether a call was refused or its outcome is unknown, a producer asks again.
var txnCodes = errorCodes{
	{deniedOn(auth.GroupKind), kerr.GroupAuthorizationFailed},
	{broker.ErrOutcomeUnknown, kerr.CoordinatorNotAvailable},
	{txn.ErrNotCoordinator, kerr.NotCoordinator},
	{broker.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{context.DeadlineExceeded, kerr.CoordinatorNotAvailable},
	{context.Canceled, kerr.NotCoordinator},
	{txn.ErrInvalidID, kerr.InvalidRequest},
	{txn.ErrTimeout, kerr.InvalidTransactionTimeout},
	{txn.ErrUnknownID, kerr.TransactionalIDNotFound},
	{txn.ErrUnknownProducer, kerr.InvalidProducerIDMapping},
	{txn.ErrFenced, kerr.InvalidProducerEpoch},
	{txn.ErrNotOpen, kerr.InvalidTxnState},
	{txn.ErrUnfinished, kerr.ConcurrentTransactions},
	{txn.ErrFull, kerr.PolicyViolation},
}

var txnCommitCodes = slices.Concat(txnCodes, commitCodes)

// txnCode logs the reasons that a code alone does not give, as these answers have no room for a message.
func (c *conn) txnCode(id string, withFenced int16, err error) int16 {
	switch s := c.server; {
	case errors.Is(err, txn.ErrFenced) && c.header.version >= withFenced:
		return kerr.ProducerFenced.Code
	case errors.Is(err, txn.ErrFull), errors.Is(err, txn.ErrInvalidID), errors.Is(err, broker.ErrInvalid), err != nil && txnCodes.find(err) == kerr.UnknownServerError:
		s.complaints.Do(func() {
			s.options.Logger.Warn("refused a Kafka producer's request", "transactional_id", id[:min(len(id), 300)], "client", c.remote.String(), "reason", err)
		})
	}
	return c.loggedCode(txnCodes.of(err), err)
}

func txnCaller(id string, producer int64, epoch int16, implicit bool) txn.Caller {
	return txn.Caller{ID: id, Producer: txn.Producer{ID: producer, Epoch: epoch}, Implicit: implicit}
}

func (c *conn) initTransactions(ctx context.Context, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	var held *txn.Producer
	if (request.ProducerID < 0) != (request.ProducerEpoch < 0) {
		return &kmsg.InitProducerIDResponse{ErrorCode: kerr.InvalidRequest.Code, ProducerID: -1, ProducerEpoch: -1}
	} else if request.ProducerID >= 0 {
		held = &txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
	}
	id := *request.TransactionalID
	producer, err := c.session.InitTransactions(ctx, id, time.Duration(request.TransactionTimeoutMillis)*time.Millisecond, held)
	if err != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: c.txnCode(id, initWithFenced, err), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: producer.ID, ProducerEpoch: producer.Epoch}
}

// addPartitionsToTxn adds all of them or none.
func (c *conn) addPartitionsToTxn(ctx context.Context, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	var queues []broker.Queue
	var failures []error
	var err error
	for _, listed := range request.Topics {
		topic, topicErr := c.topicNamed(listed.Topic)
		for _, number := range listed.Partitions {
			o := c.offsetIn(topic, topicErr, number)
			if queues, failures = append(queues, o.Queue), append(failures, o.Err); errors.Is(o.Err, broker.ErrUnavailable) {
				err = o.Err
			} else if o.Err != nil {
				err = cmp.Or(err, error(kerr.OperationNotAttempted))
			}
		}
	}
	if denied := c.session.May(auth.Write, auth.Transaction(request.TransactionalID)); denied != nil {
		clear(failures)
		err = denied
	} else if err == nil && len(queues) > 0 {
		err = c.session.AddToTransaction(ctx, txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, false), queues)
	}
	response, code := kmsg.NewPtrAddPartitionsToTxnResponse(), c.txnCode(request.TransactionalID, otherWithFenced, err)
	for _, listed := range request.Topics {
		answered := kmsg.AddPartitionsToTxnResponseTopic{Topic: listed.Topic}
		for i, number := range listed.Partitions {
			answered.Partitions = append(answered.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{
				Partition: number, ErrorCode: cmp.Or(txnCodes.of(failures[i]), code),
			})
		}
		failures, response.Topics = failures[len(listed.Partitions):], append(response.Topics, answered)
	}
	return response
}

func (c *conn) addOffsetsToTxn(ctx context.Context, request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	err := c.session.AddGroupToTransaction(ctx, txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, false), request.Group)
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.txnCode(request.TransactionalID, otherWithFenced, err)}
}

func (c *conn) endTxn(ctx context.Context, request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	who := txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Version >= endThatImplies)
	producer, err := c.session.EndTransaction(ctx, who, request.Commit)
	if err != nil {
		return &kmsg.EndTxnResponse{ErrorCode: c.txnCode(who.ID, otherWithFenced, err), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.EndTxnResponse{ProducerID: producer.ID, ProducerEpoch: producer.Epoch}
}

func (c *conn) txnOffsetCommit(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	var offsets []*broker.Offset
	for _, listed := range request.Topics {
		topic, err := c.topicNamedOrWithID(request.Version >= txnOffsetsByTopicID, listed.Topic, listed.TopicID)
		for _, p := range listed.Partitions {
			offset := c.offsetIn(topic, err, p.Partition)
			offset.Committed = broker.Committed{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: orEmpty(p.Metadata)}
			offsets = append(offsets, offset)
		}
	}
	member := callerOf(request.MemberID, request.InstanceID, request.Generation)
	var g *broker.Coordinated
	err := refuseAll(offsets, c.session.May(auth.Write, auth.Transaction(request.TransactionalID)))
	if err == nil {
		g, err = c.groupToCommit(ctx, request.Group, member, offsets)
	}
	if g != nil {
		producer := txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Version >= offsetCommitThatImplies)
		err = g.StageOffsets(ctx, producer, member, offsets)
	}
	response := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, listed := range request.Topics {
		answered := kmsg.TxnOffsetCommitResponseTopic{Topic: listed.Topic, TopicID: listed.TopicID}
		for i, p := range listed.Partitions {
			code := c.explainedCode(txnCommitCodes, request.Group, cmp.Or(offsets[i].Err, err))
			if code == kerr.ConcurrentTransactions.Code { // which older clients do not expect here
				code = kerr.CoordinatorLoadInProgress.Code
			}
			answered.Partitions = append(answered.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		offsets, response.Topics = offsets[len(listed.Partitions):], append(response.Topics, answered)
	}
	return response
}
