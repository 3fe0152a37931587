package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

const defaultAuditCount, maxAuditCount = 100, 1000

// auditOutcomes is in the order of the stored numbers.
var auditOutcomes = []string{"done", "denied", "failed", "unknown"}

func (*service) ListAudit(ctx context.Context, request *pb.ListAuditRequest) (*pb.ListAuditResponse, error) {
	count := cmp.Or(int(request.GetCount()), defaultAuditCount)
	sinceMs, err := milliseconds(request.GetSince())
	switch outcome := request.GetOutcome(); {
	case err != nil:
		return nil, err
	case count < 0 || count > maxAuditCount:
		return nil, invalid("count %d: give 1 to %d", count, maxAuditCount)
	case outcome != "" && !slices.Contains(auditOutcomes, outcome):
		return nil, invalid("outcome %.50q: use one of %s", outcome, strings.Join(auditOutcomes, ", "))
	}
	entries, current, err := sessionOf(ctx).AuditLog(ctx)
	if err != nil {
		return nil, err
	}
	response := &pb.ListAuditResponse{Stale: !current}
	for _, e := range entries {
		if e.AtMs < sinceMs || !auditMatches(e, request) {
			continue
		} else if response.More = len(response.Entries) == count; response.More {
			break
		}
		response.Entries = append(response.Entries, describeAuditEntry(e))
	}
	return response, callOf(ctx).hold(response)
}

func auditMatches(e *broker.AuditEntry, wanted *pb.ListAuditRequest) bool {
	has := func(text string) bool { return strings.Contains(text, wanted.GetContains()) }
	return (wanted.GetBefore() == 0 || e.Number < wanted.GetBefore()) && (wanted.GetUser() == "" || e.User == wanted.GetUser()) &&
		(wanted.GetOutcome() == "" || auditOutcomes[e.Outcome] == wanted.GetOutcome()) && (has(e.What) || slices.ContainsFunc(e.Details, has))
}

func describeAuditEntry(e *broker.AuditEntry) *pb.AuditEntry {
	entry := &pb.AuditEntry{
		Number: e.Number, At: timestamp(e.AtMs), User: e.User, Remote: e.Remote, Node: e.Node,
		What: e.What, Details: map[string]string{}, Outcome: auditOutcomes[e.Outcome], Error: e.Error,
	}
	if e.Token != 0 {
		entry.Token = auth.CredentialID(e.Token).String()
	}
	for pair := range slices.Chunk(e.Details, 2) {
		entry.Details[pair[0]] = pair[len(pair)-1]
	}
	return entry
}
