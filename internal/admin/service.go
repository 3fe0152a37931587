package admin

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/diagnose"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// service implements every service of the native API.
type service struct {
	broker   *broker.Broker
	presence *presence.Registry
	members  *members
	routing  *exchange.Service
	logger   *slog.Logger
	version  string
	started  time.Time
	closing  <-chan struct{}
	checks   *checkDesk

	diagnosis *diagnose.Service
}

func (s *service) GetStatus(ctx context.Context, request *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	if err := mayMonitor(ctx); err != nil {
		return nil, err
	}
	status := &pb.GetStatusResponse{
		Version:         s.version,
		StartedAt:       timestamppb.New(s.started),
		MaxMessageBytes: int64(s.broker.MaxMessageBytes()),
		Alerts:          describeAlerts(s.broker.Alerts(), defaultDiskCount),
	}
	var problem error
	if status.Usage, problem = s.usage(ctx); problem != nil {
		status.Problem = text(problem.Error())
	}
	if status.Ready = problem == nil; status.Ready && request.GetHistory() {
		status.History = describeHistory(sessionOf(ctx).History(ctx))
	}
	return status, nil
}

func (s *service) usage(ctx context.Context) (*pb.Usage, error) {
	if err := s.broker.Ready(); err != nil {
		return nil, err
	}
	session := sessionOf(ctx)
	usage, err := session.Usage(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.Usage{
		Topics:         int32(len(session.Topics())),
		Groups:         int32(len(session.Groups())),
		LogBytes:       usage.LogBytes,
		Segments:       int32(usage.Segments),
		OldestStoredAt: timestamp(usage.OldestStoredAtMs),
		MessagesIn:     usage.MessagesIn,
		MessagesOut:    usage.MessagesOut,
		DiskUsedRatio:  usage.DiskUsedRatio,
	}, nil
}
