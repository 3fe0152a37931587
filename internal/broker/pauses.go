package broker

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

const (
	maxReasonBytes = 1024
	maxCallerBytes = 255
)

// Pause says who stopped delivery to a group, why, and until when. It is never modified.
type Pause = catalogpb.Pause

// PauseOf returns the pause that is in force now, or nil.
func (s *Session) PauseOf(g *catalog.Group) *Pause { return s.b.pauseOf(g) }

// pauseOf compares times, so that a pause lapses on every node with no write and no quorum.
func (b *Broker) pauseOf(g *catalog.Group) *Pause {
	if g == nil || g.PauseAt(0) == nil { // spares every read the clock
		return nil
	}
	return g.PauseAt(b.Now().UnixMilli())
}

// MayRead returns an error unless a group's members may be given messages now.
func (s *Session) MayRead(g *catalog.Group) error {
	if err := s.MayOnGroup(auth.Read, g); err != nil {
		return err
	}
	return s.checkNotPaused(g)
}

func (s *Session) checkNotPaused(g *catalog.Group) error {
	pause := s.PauseOf(g)
	if pause == nil {
		return nil
	}
	var details string
	if pause.By != "" {
		details += fmt.Sprintf(" by %q", pause.By)
	}
	if pause.UntilMs != 0 {
		details += " until " + time.UnixMilli(pause.UntilMs).UTC().Format(time.RFC3339)
	}
	if pause.Reason != "" {
		details += fmt.Sprintf(": %q", pause.Reason)
	}
	return fmt.Errorf("%w: group %q is paused%s", ErrDenied, g.Name, details)
}

// PauseRequest asks for a pause.
type PauseRequest struct {
	// Caller is what the caller calls itself. Its address is recorded too.
	Caller, Reason string
	// For is 0 for a pause that lasts until it is ended.
	For time.Duration
	// CheckOnly changes nothing, and returns the pause that would begin.
	CheckOnly bool
}

func (r PauseRequest) check() error {
	switch {
	case len(r.Reason) > maxReasonBytes || !utf8.ValidString(r.Reason):
		return fmt.Errorf("%w reason: give up to %d bytes of text", ErrInvalid, maxReasonBytes)
	case len(r.Caller) > maxCallerBytes || !utf8.ValidString(r.Caller):
		return fmt.Errorf("%w name of the caller: give up to %d bytes of text", ErrInvalid, maxCallerBytes)
	case r.For < 0 || r.For > MaxDelay:
		return fmt.Errorf("%w length of a pause: give up to %d days, or none for one that does not lapse", ErrInvalid, MaxDelay/(24*time.Hour))
	}
	return nil
}

// PauseGroup stops delivery to a group's members. It replaces an earlier pause.
func (s *Session) PauseGroup(ctx context.Context, g *catalog.Group, request PauseRequest) (*Pause, error) {
	if err := s.mayChange("group paused", auth.Manage, auth.Group(g.Name)); err != nil {
		return nil, err
	} else if err := request.check(); err != nil {
		return nil, err
	}
	pause := s.newPause(request)
	if request.CheckOnly {
		return pause, nil
	}
	err := s.editGroup(ctx, g, &catalogpb.EditGroup{Pausing: &catalogpb.EditGroup_Pause{Pause: pause}})
	return pause, s.Audited(err, "group paused", "group", g.Name, "caller", request.Caller, "reason", request.Reason, "for", request.For)
}

// ResumeGroup ends a pause, if there is one.
func (s *Session) ResumeGroup(ctx context.Context, g *catalog.Group) error {
	if err := s.mayChange("group resumed", auth.Manage, auth.Group(g.Name)); err != nil {
		return err
	}
	return s.Audited(s.editGroup(ctx, g, &catalogpb.EditGroup{Pausing: &catalogpb.EditGroup_Resume{Resume: true}}), "group resumed", "group", g.Name)
}

func (s *Session) newPause(request PauseRequest) *Pause {
	pause := &Pause{By: s.principal.Remote, Reason: request.Reason, SinceMs: s.b.Now().UnixMilli()}
	if caller := cmp.Or(s.user(), request.Caller); caller != "" {
		pause.By = caller + " at " + pause.By
	}
	if request.For > 0 {
		pause.UntilMs = s.b.msAfter(request.For)
	}
	return pause
}

// plainPause is for a caller that can only say "paused". It keeps a pause that is in force. g may be nil.
func (s *Session) plainPause(g *catalog.Group) *Pause {
	if pause := s.PauseOf(g); pause != nil {
		return pause
	}
	return s.newPause(PauseRequest{})
}
