package admin

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/diagnose"
)

func patienceOf(given *durationpb.Duration) (time.Duration, error) {
	if given == nil {
		return diagnose.DefaultPatience, nil
	} else if given.AsDuration() <= 0 {
		return 0, invalid("give a patience above zero, or none for %s", diagnose.DefaultPatience)
	}
	return given.AsDuration(), nil
}

func (s *service) Why(ctx context.Context, request *pb.WhyRequest) (*pb.WhyResponse, error) {
	patience, err := patienceOf(request.GetPatience())
	if err != nil {
		return nil, err
	}
	subject, err := s.diagnosis.Find(ctx, principalOf(ctx), request.GetName(), request.GetVhost())
	if err != nil {
		return nil, err
	}
	return s.diagnosis.Why(ctx, principalOf(ctx), subject, patience)
}

func (s *service) Doctor(ctx context.Context, request *pb.DoctorRequest) (*pb.DoctorResponse, error) {
	patience, err := patienceOf(request.GetPatience())
	if err != nil {
		return nil, err
	} else if err := sessionOf(ctx).May(auth.Read, auth.Cluster); err != nil {
		return nil, err
	}
	remote, _ := netip.ParseAddrPort(callOf(ctx).remote) // it is TCP
	caller := diagnose.Caller{Remote: remote.Addr().Unmap()}
	if local, isTCP := ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr); isTCP {
		caller.Local = local.AddrPort().Addr().Unmap()
	}
	return s.diagnosis.Doctor(ctx, caller, patience), nil
}

// findReader is for a change to a group, or to a queue that is not exclusive.
func (s *service) findReader(ctx context.Context, name, vhost string) (diagnose.Subject, error) {
	if err := sessionOf(ctx).Sync(ctx); err != nil {
		return diagnose.Subject{}, err
	}
	subject, err := s.diagnosis.Find(ctx, principalOf(ctx), name, vhost)
	if err != nil {
		return subject, err
	}
	return subject, subject.Replicated()
}
