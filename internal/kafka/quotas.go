package kafka

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// quotaEntities names the kinds of subject that Kafka has too.
var quotaEntities = map[catalog.SubjectKind]string{catalog.ClientSubject: "client-id", catalog.UserSubject: "user"}

func subjectKindOf(entity string) (_ catalog.SubjectKind, known bool) {
	for kind, name := range quotaEntities {
		if name == entity {
			return kind, true
		}
	}
	return 0, false
}

var quotaMeasures = map[string]catalog.Measure{"producer_byte_rate": catalog.SentBytes, "consumer_byte_rate": catalog.ReadBytes}

func (c *conn) describeClientQuotas(ctx context.Context, request *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	matches, err := quotaFilter(request)
	if err = cmp.Or(c.mayMonitor(), err); err == nil {
		err = c.session.Sync(ctx)
	}
	if err != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: configCodes.of(err), ErrorMessage: messageOf(err)}
	}
	response, limits := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}, c.session.Limits()
	for _, subject := range slices.SortedFunc(maps.Keys(limits), broker.Subject.Compare) {
		entry := kmsg.DescribeClientQuotasResponseEntry{Entity: []kmsg.DescribeClientQuotasResponseEntryEntity{{Type: quotaEntities[subject.Kind]}}}
		if subject.Name != broker.AnyClient {
			entry.Entity[0].Name = &subject.Name
		}
		for _, key := range slices.Sorted(maps.Keys(quotaMeasures)) {
			if rate := limits[subject][quotaMeasures[key]]; rate > 0 {
				entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: float64(rate)})
			}
		}
		if on := entry.Entity[0]; on.Type != "" && len(entry.Values) > 0 && matches(on.Type, on.Name) {
			response.Entries = append(response.Entries, entry)
		}
	}
	return response
}

// quotaFilter's result takes nil for the default. No quota is on an address, or on two entities at once.
func quotaFilter(request *kmsg.DescribeClientQuotasRequest) (func(entity string, name *string) bool, error) {
	seen := map[string]bool{}
	for _, part := range request.Components {
		switch _, known := subjectKindOf(part.EntityType); {
		case !known && part.EntityType != "ip":
			return nil, explained(kerr.UnsupportedVersion, "there is no entity type %.100q", part.EntityType)
		case seen[part.EntityType], part.MatchType < 0, part.MatchType > kmsg.QuotasMatchTypeAny, (part.MatchType == kmsg.QuotasMatchTypeExact) != (part.Match != nil):
			return nil, explained(kerr.InvalidRequest, "give each entity type once, and a name only for an exact match")
		}
		seen[part.EntityType] = true
	}
	return func(entity string, name *string) bool {
		if len(request.Components) == 0 {
			return !request.Strict
		}
		part := request.Components[0]
		return len(seen) == 1 && seen[entity] && (part.MatchType == kmsg.QuotasMatchTypeAny ||
			name == nil && part.Match == nil || name != nil && part.Match != nil && *name == *part.Match)
	}, nil
}

func (c *conn) alterClientQuotas(ctx context.Context, request *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	response := kmsg.NewPtrAlterClientQuotasResponse()
	for _, entry := range request.Entries {
		subject, edit, err := parseQuota(entry)
		if err == nil {
			_, _, err = c.session.EditLimit(ctx, subject, edit, request.ValidateOnly)
		}
		result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: quotaCodes.of(err), ErrorMessage: messageOf(err)}
		for _, entity := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: entity.Type, Name: entity.Name})
		}
		response.Entries = append(response.Entries, result)
	}
	return response
}

var quotaCodes = append(errorCodes{{broker.ErrRefused, kerr.PolicyViolation}, {broker.ErrNoUser, kerr.InvalidRequest}}, configCodes...)

func parseQuota(entry kmsg.AlterClientQuotasRequestEntry) (broker.Subject, broker.LimitEdit, error) {
	subject, edit := broker.Subject{Name: broker.AnyClient}, broker.LimitEdit{}
	if len(entry.Entity) == 1 {
		subject.Kind, _ = subjectKindOf(entry.Entity[0].Type)
	}
	if subject.Kind == 0 {
		return subject, nil, explained(kerr.InvalidRequest, "plaitmq has quotas only for a client-id or a user, by itself")
	} else if name := entry.Entity[0].Name; name != nil && *name == broker.AnyClient {
		return subject, nil, explained(kerr.InvalidRequest, "%q stands for the default; ask for the default entity", broker.AnyClient)
	} else if name != nil {
		subject.Name = *name
	}
	for _, op := range entry.Ops {
		measure, known := quotaMeasures[op.Key]
		switch _, twice := edit[measure]; {
		case !known:
			return subject, nil, explained(kerr.InvalidRequest, "plaitmq has no quota %.100q, only producer_byte_rate and consumer_byte_rate", op.Key)
		case twice:
			return subject, nil, errNamedTwice
		case op.Remove:
			edit[measure] = 0
		case op.Value < 1 || op.Value != math.Trunc(op.Value):
			return subject, nil, explained(kerr.InvalidRequest, "%s must be a whole number above 0", op.Key)
		default:
			edit[measure] = int64(min(op.Value, broker.MaxRate)) // a huge value is the usual way to exempt a client
		}
	}
	return subject, edit, nil
}
