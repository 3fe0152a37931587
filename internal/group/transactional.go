package group

import (
	"context"
	"errors"
)

// CheckInTransaction is CheckMember for a producer that commits offsets on a member's behalf.
// Producers from before Kafka 2.5 name no member, and rely on their transactional id alone.
func (g *Group) CheckInTransaction(ctx context.Context, who Caller) error {
	if who.Epoch < 0 && who.MemberID == "" && who.InstanceID == "" {
		return g.change(ctx, func() error {
			if g.share {
				return ErrShareGroup
			}
			return nil
		})
	}
	err := g.CheckMember(ctx, who)
	if errors.Is(err, ErrStaleEpoch) {
		return ErrWrongGeneration // the only one of the two that producers know
	}
	return err
}
