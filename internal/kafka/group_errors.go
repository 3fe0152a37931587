package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/group"
)

// Whether a call was refused or its outcome is unknown, a client must find the
// coordinator and ask again. Java has no case for a timeout in these APIs.
var groupCodes = errorCodes{
	{deniedOn(auth.GroupKind), kerr.GroupAuthorizationFailed},
	{broker.ErrOutcomeUnknown, kerr.CoordinatorNotAvailable},
	{group.ErrNotCoordinator, kerr.NotCoordinator},
	{broker.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{context.DeadlineExceeded, kerr.CoordinatorNotAvailable},
	{context.Canceled, kerr.NotCoordinator},
	{broker.ErrNoGroup, kerr.GroupIDNotFound},
	{broker.ErrInvalid, kerr.InvalidGroupID},
	{broker.ErrDenied, kerr.PolicyViolation},
	{broker.ErrSubscribed, kerr.GroupSubscribedToTopic},
	{group.ErrUnknownMember, kerr.UnknownMemberID},
	{group.ErrMemberIDRequired, kerr.MemberIDRequired},
	{group.ErrWrongGeneration, kerr.IllegalGeneration},
	{group.ErrRebalancing, kerr.RebalanceInProgress},
	{group.ErrFencedInstance, kerr.FencedInstanceID},
	{group.ErrUnreleasedInstance, kerr.UnreleasedInstanceID},
	{group.ErrFencedEpoch, kerr.FencedMemberEpoch},
	{group.ErrStaleEpoch, kerr.StaleMemberEpoch},
	{group.ErrProtocol, kerr.InconsistentGroupProtocol},
	{group.ErrShareGroup, kerr.GroupIDNotFound},
	{group.ErrNotShareGroup, kerr.GroupIDNotFound},
	{group.ErrSessionTimeout, kerr.InvalidSessionTimeout},
	{group.ErrAssignor, kerr.UnsupportedAssignor},
	{group.ErrPattern, kerr.InvalidRegularExpression},
	{group.ErrInvalid, kerr.InvalidRequest},
	{group.ErrFull, kerr.GroupMaxSizeReached},
	{group.ErrNotEmpty, kerr.NonEmptyGroup},
}

var (
	// A member of a group that was deleted starts again.
	memberCodes = slices.Concat(errorCodes{{broker.ErrNoGroup, kerr.UnknownMemberID}}, groupCodes)
	beatCodes   = slices.Concat(errorCodes{{group.ErrProtocol, kerr.GroupIDNotFound}}, memberCodes)
	commitCodes = slices.Concat(errorCodes{{broker.ErrTooLarge, kerr.OffsetMetadataTooLarge}}, memberCodes)
	// Given COORDINATOR_NOT_AVAILABLE for an OffsetFetch, Java 2.8 to 3.6 throws from poll.
	offsetFetchCodes = memberCodes.replacing(kerr.CoordinatorNotAvailable, kerr.NotCoordinator)
)

func (codes errorCodes) replacing(old, replacement *kerr.Error) errorCodes {
	codes = slices.Clone(codes)
	for i := range codes {
		if codes[i].code.Code == old.Code {
			codes[i].code = replacement
		}
	}
	return codes
}

// explainedCode logs the reasons that a code alone does not give, for the APIs whose
// answers have no room for a message.
func (c *conn) explainedCode(codes errorCodes, name string, err error) int16 {
	if err == nil {
		return 0
	}
	code := codes.find(err)
	switch s := c.server; code {
	case kerr.InvalidGroupID, kerr.GroupIDNotFound, kerr.PolicyViolation, kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout,
		kerr.InvalidRequest, kerr.GroupMaxSizeReached, kerr.OffsetMetadataTooLarge, kerr.UnknownServerError:
		s.complaints.Do(func() {
			s.options.Logger.Warn("refused a Kafka group's request", "group", name[:min(len(name), 300)], "client", c.remote.String(), "reason", err)
		})
	}
	return c.loggedCode(code.Code, err)
}
