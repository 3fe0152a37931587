package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/dial"
)

const (
	dialTimeout = 3 * time.Second
	dialsAtOnce = 32
)

// trouble is what is wrong with an address.
type trouble struct {
	what, remedy string
}

// checkAddresses dials these addresses and no others, and sends no credentials to them.
func (p *program) checkAddresses(ctx context.Context, addresses []*pb.AdvertisedAddress) *pb.HealthCheck {
	troubles := make([]trouble, len(addresses))
	var dials errgroup.Group
	dials.SetLimit(dialsAtOnce)
	for i := range addresses {
		dials.Go(func() error {
			troubles[i] = p.checkAddress(ctx, addresses[i], addresses)
			return nil
		})
	}
	_ = dials.Wait()
	check, sound := &pb.HealthCheck{Name: "addresses", State: stateOK}, len(addresses)
	reported := make([]bool, len(addresses))
	for i, first := range addresses {
		if troubles[i] == (trouble{}) || reported[i] {
			continue
		}
		// A wrong host is wrong for all of a node's ports, and is told once.
		finding, places := &pb.Finding{State: stateWarning, Remedies: []*pb.Remedy{{Effect: troubles[i].remedy}}}, []string(nil)
		for j, address := range addresses {
			if troubles[j] == troubles[i] && address.GetNode() == first.GetNode() {
				reported[j], sound, places = true, sound-1, append(places, address.GetListener()+" at "+address.GetAddress())
				if address.GetRouted() {
					finding.State = stateProblem
				}
			}
		}
		finding.Sentence = fmt.Sprintf("node %s has %s, but %s", first.GetNode(), strings.Join(places, ", "), troubles[i].what)
		check.State, check.Findings = worseState(check.GetState(), finding.GetState()), append(check.Findings, finding)
	}
	check.Summary = fmt.Sprintf("%d of %d lead from this machine to the right listener", sound, len(addresses))
	return check
}

func (p *program) checkAddress(ctx context.Context, address *pb.AdvertisedAddress, all []*pb.AdvertisedAddress) trouble {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	mend := fmt.Sprintf("restart that node with --%s set to where clients reach it, or mend the firewall or port mapping", address.GetSetting())
	if !address.GetRouted() {
		mend = "mend the firewall or port mapping, or --advertise; no route names these ports, so clients that are given another address for them are not affected"
	}
	conn, err := dialBriefly(ctx, address.GetAddress())
	if err != nil {
		return trouble{"this machine cannot connect there: " + dialFailure(err), mend}
	}
	defer func() { _ = conn.Close() }()
	identities := make([]string, len(all))
	for i := range all {
		identities[i] = all[i].GetIdentity()
	}
	switch at, _ := advertise.Probe(conn, identities); {
	case at < 0:
		return trouble{"what answers there is no node of this cluster", mend}
	case all[at].GetIdentity() != address.GetIdentity():
		return trouble{fmt.Sprintf("what answers there is %s of node %s", all[at].GetListener(), all[at].GetNode()), mend}
	case address.GetTls() && p.named.Scheme == "https": // otherwise it is not known whom clients trust
		return p.checkCertificate(ctx, address)
	}
	return trouble{}
}

func (p *program) checkCertificate(ctx context.Context, address *pb.AdvertisedAddress) trouble {
	conn, err := dial.TLS(new(net.Dialer), p.tls)(ctx, "tcp", address.GetAddress())
	if err != nil {
		return trouble{"TLS fails there: " + dialFailure(err), "give that node a certificate from the others' CA, for each name that it advertises"}
	}
	_ = conn.Close() // the handshake was all
	return trouble{}
}

// dialBriefly returns a connection that lasts no longer than ctx may.
func dialBriefly(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if deadline, has := ctx.Deadline(); has && err == nil {
		_ = conn.SetDeadline(deadline) // it fails only once closed
	}
	return conn, err
}

// dialFailure leaves the address out, so that the failures of one host are alike.
func dialFailure(err error) string {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return strings.TrimPrefix(err.Error(), "connect: ")
}
