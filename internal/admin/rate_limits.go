package admin

import (
	"context"
	"maps"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const maxListedClients = 1000

func parseSubject(kind, name string) (broker.Subject, error) {
	for _, known := range []catalog.SubjectKind{catalog.TopicSubject, catalog.ClientSubject, catalog.UserSubject} {
		if kind == known.String() {
			return broker.Subject{Kind: known, Name: name}, nil
		}
	}
	return broker.Subject{}, invalid("a limit is on a topic, a client or a user, not on %.100q", kind)
}

func (*service) SetLimit(ctx context.Context, request *pb.SetLimitRequest) (*pb.ChangeLimitResponse, error) {
	edit := broker.LimitEdit{}
	if rates := request.GetRates(); rates != nil {
		for measure, rate := range map[catalog.Measure]*int64{
			catalog.SentBytes: rates.SendBytes, catalog.SentMessages: rates.SendMessages,
			catalog.ReadBytes: rates.ReadBytes, catalog.ReadMessages: rates.ReadMessages,
		} {
			if rate != nil {
				edit[measure] = *rate
			}
		}
	}
	if len(edit) == 0 {
		return nil, invalid("give at least one rate")
	}
	return changeLimit(ctx, request.GetKind(), request.GetName(), edit, request.GetPreview())
}

func (*service) RemoveLimit(ctx context.Context, request *pb.RemoveLimitRequest) (*pb.ChangeLimitResponse, error) {
	edit := broker.LimitEdit{}
	for measure := range catalog.Measures {
		edit[measure] = 0
	}
	return changeLimit(ctx, request.GetKind(), request.GetName(), edit, request.GetPreview())
}

func changeLimit(ctx context.Context, kind, name string, edit broker.LimitEdit, preview bool) (*pb.ChangeLimitResponse, error) {
	subject, err := parseSubject(kind, name)
	if err != nil {
		return nil, err
	}
	before, after, err := sessionOf(ctx).EditLimit(ctx, subject, edit, preview)
	return &pb.ChangeLimitResponse{Before: describeRates(before), After: describeRates(after), Applied: !preview}, err
}

func (*service) ListLimits(ctx context.Context, _ *pb.ListLimitsRequest) (*pb.ListLimitsResponse, error) {
	session := sessionOf(ctx)
	if err := session.Sync(ctx); err != nil {
		return nil, err
	}
	response, limits := &pb.ListLimitsResponse{}, session.Limits()
	traffic := map[broker.Subject]*pb.Traffic{}
	var slowed, others []*pb.ClientTraffic
	for _, r := range session.Rates(ctx) {
		traffic[r.Subject] = &pb.Traffic{Send: describeFlow(r.Send), Read: describeFlow(r.Read)}
		if client := (&pb.ClientTraffic{Name: r.Name, Traffic: traffic[r.Subject]}); r.Kind != catalog.ClientSubject {
			continue
		} else if r.Send.Slowed || r.Read.Slowed {
			slowed = append(slowed, client)
		} else {
			others = append(others, client)
		}
	}
	response.Clients = append(slowed, others...)[:min(len(slowed)+len(others), maxListedClients)]
	for _, subject := range slices.SortedFunc(maps.Keys(limits), broker.Subject.Compare) {
		response.Limits = append(response.Limits, &pb.Limit{
			Kind: subject.Kind.String(), Name: subject.Name, Rates: describeRates(limits[subject]), Traffic: traffic[subject],
		})
	}
	return response, nil
}

func describeRates(limit catalog.Limit) *pb.Rates {
	rate := func(measure catalog.Measure) *int64 {
		if limit[measure] == 0 {
			return nil
		}
		return &limit[measure]
	}
	return &pb.Rates{
		SendBytes: rate(catalog.SentBytes), SendMessages: rate(catalog.SentMessages),
		ReadBytes: rate(catalog.ReadBytes), ReadMessages: rate(catalog.ReadMessages),
	}
}

func describeFlow(flow broker.Flow) *pb.Flow {
	return &pb.Flow{BytesPerSecond: int64(flow.BytesPerSecond + 0.5), MessagesPerSecond: int64(flow.MessagesPerSecond + 0.5), Slowed: flow.Slowed}
}
