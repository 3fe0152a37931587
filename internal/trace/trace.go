// Package trace tells the story of a message: it joins its records and the nodes' histories into one
// timeline, and says where it stands and what is missing. It may import broker, exchange, presence
// and api, and reads only through a broker.Session, which decides what the caller may see.
package trace

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// An answer has no more messages once it has so many steps.
const maxSteps = 20_000

// Sources are where a trace looks.
type Sources struct {
	Session  *broker.Session
	Presence *presence.Registry
	Routing  *exchange.Service
	Now      time.Time
	Describe func(broker.Sample) *pb.Sample
}

// Request is a broker's, with a topic or AMQP queue by name. That may be empty.
type Request struct {
	broker.TraceRequest
	Topic string
}

// teller is the state of one answer.
type teller struct {
	Sources
	*broker.Trace
	ctx         context.Context
	memberships map[*catalog.Group]*group.Description // nil if its coordinator did not answer
}

// Run returns the timeline of the newest messages that a request names.
func Run(ctx context.Context, from Sources, request Request) (*pb.TraceResponse, error) {
	t := &teller{Sources: from, ctx: ctx, memberships: map[*catalog.Group]*group.Description{}}
	if request.Topic != "" {
		request.Topics = func(topic *catalog.Topic) bool { return t.isNamed(topic, request.Topic) }
		if !slices.ContainsFunc(from.Session.Topics(), request.Topics) {
			if _, err := from.Session.Topic(request.Topic); err != nil {
				return nil, err
			}
		}
	}
	var err error
	if t.Trace, err = from.Session.Trace(ctx, request.TraceRequest); err != nil {
		return nil, err
	}
	defer t.Close()
	journeys := slices.DeleteFunc(t.journeys(), func(j *journey) bool { return !t.wants(j, request.Topic) })
	answer := &pb.TraceResponse{Truncated: t.More || len(journeys) > t.MaxCount}
	journeys = journeys[max(len(journeys)-t.MaxCount, 0):]
	var stops []*broker.Sighting
	for _, j := range journeys {
		stops = append(stops, j.stops...)
	}
	if err := t.Follow(ctx, stops); err != nil {
		return nil, err
	}
	t.tell(journeys, answer)
	t.addNotes(answer)
	return answer, nil
}

func (t *teller) isNamed(topic *catalog.Topic, name string) bool {
	owner := t.Routing.OwnerOf(topic)
	return topic.Name == name || owner != nil && owner.Queue == name
}

func (t *teller) tell(journeys []*journey, answer *pb.TraceResponse) {
	var stories []*story
	for i, count := len(journeys)-1, 0; i >= 0; i-- {
		if count > maxSteps {
			answer.Truncated = true
			break
		}
		stories = append(stories, t.storyOf(journeys[i]))
		count += len(stories[len(stories)-1].steps)
	}
	var steps []step
	for _, s := range slices.Backward(stories) {
		answer.Messages = append(answer.Messages, s.message)
		s.message.Number = int32(len(answer.Messages))
		for _, one := range s.steps {
			one.Message = s.message.Number
		}
		steps = append(steps, s.steps...)
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.orderMs, b.orderMs) })
	for _, one := range steps {
		answer.Steps = append(answer.Steps, one.TraceStep)
	}
}

// membership returns nil if it is not known.
func (t *teller) membership(g *catalog.Group) *group.Description {
	known, asked := t.memberships[g]
	if !asked && len(t.memberships) < 2*broker.MaxTracedGroups {
		ctx, cancel := context.WithTimeout(t.ctx, time.Second)
		defer cancel()
		if described, err := t.Session.Membership(ctx, g); err == nil {
			known = &described
		}
		t.memberships[g] = known
	}
	return known
}

// timestamp returns nil for a time that the API cannot express.
func timestamp(ms int64) *timestamppb.Timestamp {
	if at := timestamppb.New(time.UnixMilli(ms)); ms > 0 && at.IsValid() {
		return at
	}
	return nil
}

func clock(ms int64) string { return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z") }

func length(ms int64) string { return (time.Duration(ms) * time.Millisecond).String() }

func count[N int | int64 | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
