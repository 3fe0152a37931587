package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

// maxArgumentsBytes is what a client could send in one frame.
const maxArgumentsBytes = 128 << 10

func principalOf(ctx context.Context) auth.Principal { return sessionOf(ctx).Principal() }

func (s *service) manage(ctx context.Context, vhost string) (*exchange.Conn, error) {
	return s.routing.Manage(ctx, cmp.Or(vhost, exchange.DefaultVirtualHost), principalOf(ctx))
}

// checkNames refuses what an AMQP client could not write.
func checkNames(names ...string) error {
	for _, name := range names {
		if len(name) > amqp.MaxShortBytes {
			return invalid("%.100q has %d bytes, limit %d", name, len(name), amqp.MaxShortBytes)
		}
	}
	return nil
}

func parseArguments(text string) (amqp.RawTable, error) {
	if len(text) > maxArgumentsBytes {
		return nil, invalid("arguments of %d bytes, limit %d", len(text), maxArgumentsBytes)
	}
	table, err := amqp.TableFromJSON(text)
	if err != nil {
		return nil, invalid("arguments: %v", err)
	}
	return table, nil
}

// declareUnless takes the outcome of a lookup. A declare of what exists only compares, so a preview runs it too.
func declareUnless(lookup error, preview bool, declare func() error) (*pb.DeclareResponse, error) {
	response := &pb.DeclareResponse{Applied: !preview, Created: errors.Is(lookup, exchange.ErrNotFound)}
	if lookup != nil && !response.Created {
		return nil, lookup
	} else if preview && response.Created {
		return response, nil
	}
	return response, declare()
}

func (s *service) ListVirtualHosts(ctx context.Context, _ *pb.ListVirtualHostsRequest) (*pb.ListVirtualHostsResponse, error) {
	vhosts, err := s.routing.VirtualHosts(ctx, principalOf(ctx))
	response := &pb.ListVirtualHostsResponse{}
	for _, v := range vhosts {
		response.Vhosts = append(response.Vhosts, &pb.VirtualHost{
			Name: text(v.Name), Exchanges: int32(v.Exchanges), Queues: int32(v.Queues), Bindings: int32(v.Bindings),
		})
	}
	return response, err
}

func (s *service) DeclareVirtualHost(ctx context.Context, request *pb.VirtualHostRequest) (*pb.DeclareResponse, error) {
	if err := exchange.CheckVirtualHostName(request.GetName()); err != nil {
		return nil, invalid("%v", err)
	}
	_, err := s.manage(ctx, request.GetName())
	if errors.Is(err, exchange.ErrNoVirtualHost) {
		err = exchange.ErrNotFound
	}
	return declareUnless(err, request.GetPreview(), func() error { return s.routing.CreateVirtualHost(ctx, request.GetName(), principalOf(ctx)) })
}

func (s *service) DeleteVirtualHost(ctx context.Context, request *pb.VirtualHostRequest) (*pb.DeleteVirtualHostResponse, error) {
	if session := sessionOf(ctx); !request.GetPreview() { // or one that it may not see would pass for absent
		if err := session.May(auth.Administer, auth.Cluster); err != nil {
			return nil, session.Audited(err, "virtual host deleted", "vhost", request.GetName())
		}
	}
	if request.GetName() == exchange.DefaultVirtualHost {
		return nil, invalid("the virtual host %q cannot be deleted", request.GetName())
	}
	all, err := s.ListVirtualHosts(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, vhost := range all.GetVhosts() {
		if vhost.GetName() != request.GetName() {
			continue
		} else if !request.GetPreview() {
			err = s.routing.DeleteVirtualHost(ctx, request.GetName(), principalOf(ctx))
		}
		return &pb.DeleteVirtualHostResponse{Applied: !request.GetPreview(), Vhost: vhost}, err
	}
	return nil, fmt.Errorf("%w %.255q", exchange.ErrNoVirtualHost, request.GetName())
}
