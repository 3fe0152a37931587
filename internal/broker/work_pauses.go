package broker

import (
	"context"
	"maps"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// A work queue has no group, so its pause is in its topic's attributes.
const (
	pauseByAttribute     = "pause.by"
	pauseReasonAttribute = "pause.reason"
	pauseSinceAttribute  = "pause.since.ms"
	pauseUntilAttribute  = "pause.until.ms"
)

// PauseOfReader returns the pause that is in force now, or nil. It goes by this node's latest word of the reader.
func (b *Broker) PauseOfReader(r Reader) *Pause {
	if r.Group != nil {
		return b.pauseOf(b.catalog.Group(r.Group.Name))
	}
	topic := b.catalog.Topic(r.Work.Name)
	if topic == nil || len(topic.Attributes) == 0 || topic.Queues[0] != r.Work.Queues[0] {
		return nil
	}
	sinceMs, err := strconv.ParseInt(topic.Attributes[pauseSinceAttribute], 10, 64)
	untilMs, _ := strconv.ParseInt(topic.Attributes[pauseUntilAttribute], 10, 64) // without one it does not lapse
	if err != nil || untilMs != 0 && untilMs <= b.Now().UnixMilli() {
		return nil
	}
	return &Pause{By: topic.Attributes[pauseByAttribute], Reason: topic.Attributes[pauseReasonAttribute], SinceMs: sinceMs, UntilMs: untilMs}
}

func (source Source) reader() Reader {
	if source.Group != nil {
		return Reader{Group: source.Group}
	}
	return Reader{Work: source.Topic}
}

// PauseReader is PauseGroup for a work queue too.
func (s *Session) PauseReader(ctx context.Context, r Reader, request PauseRequest) (*Pause, error) {
	if r.Group != nil {
		return s.PauseGroup(ctx, r.Group, request)
	} else if err := s.mayChange("queue paused", auth.Manage, r.resource()); err != nil {
		return nil, err
	} else if err := request.check(); err != nil {
		return nil, err
	}
	pause := s.newPause(request)
	if request.CheckOnly {
		return pause, nil
	}
	err := s.setWorkPause(ctx, r.Work, map[string]string{
		pauseByAttribute: pause.By, pauseReasonAttribute: pause.Reason,
		pauseSinceAttribute: strconv.FormatInt(pause.SinceMs, 10), pauseUntilAttribute: strconv.FormatInt(pause.UntilMs, 10),
	})
	return pause, s.Audited(err, "queue paused", "topic", r.Work.Name, "caller", request.Caller, "reason", request.Reason, "for", request.For)
}

// ResumeReader is ResumeGroup for a work queue too.
func (s *Session) ResumeReader(ctx context.Context, r Reader) error {
	if r.Group != nil {
		return s.ResumeGroup(ctx, r.Group)
	} else if err := s.mayChange("queue resumed", auth.Manage, r.resource()); err != nil {
		return err
	}
	return s.Audited(s.setWorkPause(ctx, r.Work, nil), "queue resumed", "topic", r.Work.Name)
}

func (s *Session) setWorkPause(ctx context.Context, work *catalog.Topic, pause map[string]string) error {
	_, err := s.ChangeTopic(ctx, work.Name, func(spec *TopicSpec) error {
		attributes := map[string]string{}
		maps.Copy(attributes, spec.Attributes)
		for _, name := range []string{pauseByAttribute, pauseReasonAttribute, pauseSinceAttribute, pauseUntilAttribute} {
			delete(attributes, name)
		}
		maps.Copy(attributes, pause)
		spec.Attributes = attributes
		return nil
	})
	return err
}
