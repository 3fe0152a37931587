package admin

import (
	"cmp"
	"context"
	"strconv"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/trace"
)

const defaultTraced, maxTraced = 20, 100

func (s *service) Trace(ctx context.Context, request *pb.TraceRequest) (*pb.TraceResponse, error) {
	asked := broker.TraceRequest{Name: request.GetName(), Group: request.GetGroup(), Locator: locatorOf(request.GetName())}
	var problems [3]error
	asked.MaxCount, problems[0] = messageLimit(cmp.Or(request.GetMaxMessages(), defaultTraced), maxTraced)
	asked.FromMs, problems[1] = milliseconds(request.GetSince())
	asked.ToMs, problems[2] = milliseconds(request.GetUntil())
	switch err := cmp.Or(problems[:]...); {
	case err != nil:
		return nil, err
	case asked.Name == "" || len(asked.Name) > maxNameBytes:
		return nil, invalid("an id or key has 1 to %d bytes, not %d", maxNameBytes, len(asked.Name))
	case asked.ToMs != 0 && asked.ToMs < asked.FromMs:
		return nil, invalid("until is before since")
	}
	from := trace.Sources{Session: sessionOf(ctx), Presence: s.presence, Routing: s.routing, Now: s.broker.Now(), Describe: describeSample}
	response, err := trace.Run(ctx, from, trace.Request{TraceRequest: asked, Topic: request.GetTopic()})
	if err != nil {
		return nil, err
	}
	return response, callOf(ctx).hold(response)
}

// locatorOf returns 0 unless a name could be an offset message id or a hold's id. Any other number is only a key.
func locatorOf(name string) int64 {
	if locator, valid := parseOffsetMessageID(name); valid {
		return locator
	} else if locator, err := strconv.ParseInt(name, 10, 64); err == nil && broker.IsOfHold(locator) {
		return locator
	}
	return 0
}
