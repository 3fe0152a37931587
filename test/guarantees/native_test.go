package guarantees

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

// native speaks JSON, as curl would.
type native struct{}

func (native) send(a *app, messages ...message) {
	c := api.NewMessageServiceClient(a.web, a.url(), connect.WithProtoJSON())
	for _, m := range messages {
		sent := &pb.NewMessage{Id: m.id, OrderKey: m.key, Body: []byte(m.body)}
		if m.delay > 0 {
			sent.Schedule = &pb.NewMessage_Delay{Delay: durationpb.New(m.delay)}
		}
		_, err := c.Send(a.t.Context(), &pb.SendRequest{Topic: topic, Messages: []*pb.NewMessage{sent}})
		check(a.t, err)
	}
}

func (n native) consume(ctx context.Context, a *app, h handler) error {
	leases := api.NewLeaseServiceClient(a.web, a.url(), connect.WithProtoJSON())
	request := &pb.ReceiveRequest{Topic: topic, Group: group, Wait: durationpb.New(time.Second), Lease: durationpb.New(a.lease())}
	if a.ordered() {
		request.Order = pb.Order_ORDER_BY_KEY
	}
	return compete(ctx, func(ctx context.Context) error {
		for {
			received, err := leases.Receive(ctx, request)
			for _, d := range received.GetDeliveries() {
				err = n.handle(ctx, a, leases, d, h)
			}
			if err != nil {
				return err
			}
		}
	})
}

func (native) handle(ctx context.Context, a *app, leases api.LeaseServiceClient, d *pb.Delivery, h handler) error {
	deliver := func() error { return a.deliver(d.GetMessage().GetIdentity(), string(d.GetMessage().GetBody()), h) }
	if !a.AtMostOnce && deliver() != nil {
		retry := &pb.LeaseChange{Receipt: d.GetReceipt(), Action: &pb.LeaseChange_RetryAfter{RetryAfter: durationpb.New(0)}}
		_, err := leases.ChangeLeases(ctx, &pb.ChangeLeasesRequest{Topic: topic, Group: group, Changes: []*pb.LeaseChange{retry}})
		return err
	}
	answer, err := leases.Ack(ctx, &pb.AckRequest{Topic: topic, Group: group, Receipts: []string{d.GetReceipt()}})
	if a.AtMostOnce && err == nil && len(answer.GetRefused()) == 0 {
		return deliver()
	}
	return err
}
