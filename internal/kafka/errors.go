package kafka

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/txn"
)

// errorCodes maps classes of error to what an API answers; the first match counts. Each
// API has its own, because clients handle only the codes that Kafka gives for it.
type errorCodes []struct {
	class error
	code  *kerr.Error
}

var commonCodes = errorCodes{
	{broker.ErrNoTopic, kerr.UnknownTopicOrPartition},
	{broker.ErrNoQueue, kerr.UnknownTopicOrPartition},
	{broker.ErrDenied, kerr.TopicAuthorizationFailed},
	{broker.ErrInvalid, kerr.InvalidRequest},
	{deniedOn(auth.ClusterKind), kerr.ClusterAuthorizationFailed},
	{deniedOn(auth.TransactionKind), kerr.TransactionalIDAuthorizationFailed},
	{deniedOn(auth.TopicKind), kerr.TopicAuthorizationFailed},
	// A topic may follow any of these.
	{deniedOn(auth.GroupKind), kerr.TopicAuthorizationFailed},
	{deniedOn(auth.QueueKind), kerr.TopicAuthorizationFailed},
	{deniedOn(auth.ExchangeKind), kerr.TopicAuthorizationFailed},
	{deniedOn(0), kerr.ClusterAuthorizationFailed}, // the login has just ended
}

// NOT_LEADER_OR_FOLLOWER tells a producer that nothing was stored.
var produceCodes = errorCodes{
	{broker.ErrOutcomeUnknown, kerr.RequestTimedOut},
	{broker.ErrUnavailable, kerr.NotLeaderForPartition},
	{broker.ErrDiskFull, kerr.KafkaStorageError},
	{broker.ErrQueueFull, kerr.PolicyViolation},
	{broker.ErrOutOfSequence, kerr.OutOfOrderSequenceNumber},
	{broker.ErrStaleEpoch, kerr.InvalidProducerEpoch},
	{broker.ErrTooLarge, kerr.MessageTooLarge},
	{format.ErrTooLarge, kerr.MessageTooLarge},
	{broker.ErrNoKey, kerr.InvalidRecord},
	{format.ErrCorrupt, kerr.CorruptMessage},
	{format.ErrInvalid, kerr.InvalidRecord},
	{format.ErrTimestamp, kerr.InvalidTimestamp},
	{format.ErrSchedule, kerr.InvalidRecord},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{context.Canceled, kerr.RequestTimedOut},
	{txn.ErrFenced, kerr.InvalidProducerEpoch},
	{txn.ErrUnknownProducer, kerr.InvalidProducerIDMapping},
	{txn.ErrNotOpen, kerr.InvalidTxnState},
	{txn.ErrInvalidID, kerr.InvalidTxnState},
	{txn.ErrUnfinished, kerr.NotEnoughReplicas}, // which every client retries
	{txn.ErrFull, kerr.PolicyViolation},
}

// A Java consumer throws on a timeout or LEADER_NOT_AVAILABLE in a fetch.
var readCodes = errorCodes{
	{broker.ErrUnavailable, kerr.NotLeaderForPartition},
	{context.DeadlineExceeded, kerr.NotLeaderForPartition},
	{context.Canceled, kerr.NotLeaderForPartition},
	{broker.ErrDamaged, kerr.KafkaStorageError},
}

// find takes an error that wraps one of kerr's as that one.
func (codes errorCodes) find(err error) *kerr.Error {
	if own, ok := errors.AsType[*kerr.Error](err); ok {
		return own
	} else if denied, ok := errors.AsType[*broker.DeniedError](err); ok {
		err = deniedOn(denied.Resource.Kind)
	}
	for _, list := range []errorCodes{codes, commonCodes} {
		for _, row := range list {
			if errors.Is(err, row.class) {
				return row.code
			}
		}
	}
	return kerr.UnknownServerError
}

// of returns 0 for nil.
func (codes errorCodes) of(err error) int16 {
	if err == nil {
		return 0
	}
	return codes.find(err).Code
}

// countedCode is for a partition of a Produce or a Fetch.
func (c *conn) countedCode(codes errorCodes, err error) int16 {
	if err == nil {
		return 0
	}
	s, code := c.server, codes.find(err)
	s.metrics.errors.WithLabelValues(code.Message).Inc()
	if code == kerr.UnknownServerError || code == kerr.KafkaStorageError && !errors.Is(err, broker.ErrDiskFull) {
		s.complaints.Do(func() { s.options.Logger.Error("a Kafka request failed", "client", c.remote.String(), "error", err) })
	}
	return c.loggedCode(code.Code, err)
}

// messageOf returns nil for nil.
func messageOf(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	return new(strings.ToValidUTF8(text[:min(len(text), 1024)], ""))
}
