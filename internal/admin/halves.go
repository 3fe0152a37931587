package admin

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

func (s *service) Decide(ctx context.Context, request *pb.DecideRequest) (*pb.DecideResponse, error) {
	locator, err := strconv.ParseInt(request.GetTransactionId(), 10, 64)
	if err != nil || !request.GetCommit() && !request.GetRollBack() {
		return nil, invalid("give the transaction_id of a receipt or a check, and commit or roll_back")
	}
	id, err := sessionOf(ctx).HoldOf(ctx, locator)
	if err != nil {
		return nil, err
	}
	verdict := broker.Verdict{Commit: request.GetCommit(), ProducerGroup: request.GetProducerGroup(), FromCheck: request.GetFromCheck()}
	return &pb.DecideResponse{}, sessionOf(ctx).DecideAndWait(ctx, id, verdict)
}

func (s *service) AwaitChecks(ctx context.Context, request *pb.AwaitChecksRequest) (*pb.AwaitChecksResponse, error) {
	wait, group := request.GetWait().AsDuration(), request.GetProducerGroup()
	if wait <= 0 || wait > maxWait {
		return nil, invalid("wait for up to %s, not %s", maxWait, wait)
	} else if _, err := sessionOf(ctx).HalfHold(group, -1, message.Hold{}); err != nil {
		return nil, fmt.Errorf("producer group: %w", err)
	}
	asked := s.checks.join(group)
	select {
	case response := <-asked:
		return response, nil
	case <-time.After(wait):
	case <-ctx.Done():
	case <-s.closing:
	}
	if s.checks.leave(group, asked) {
		return &pb.AwaitChecksResponse{}, nil
	}
	return <-asked, nil
}

// checkDesk hands the broker's checks to the calls that wait for them.
type checkDesk struct {
	close func()

	mu      sync.Mutex
	waiting map[string][]chan *pb.AwaitChecksResponse // by producer group, oldest first
}

func openCheckDesk(b *broker.Broker) *checkDesk {
	d := &checkDesk{waiting: map[string][]chan *pb.AwaitChecksResponse{}}
	d.close = b.OnParcel(d.deliver)
	return d
}

func (d *checkDesk) join(group string) chan *pb.AwaitChecksResponse {
	d.mu.Lock()
	defer d.mu.Unlock()
	asked := make(chan *pb.AwaitChecksResponse, 1)
	d.waiting[group] = append(d.waiting[group], asked)
	return asked
}

// leave reports false if an answer is on its way.
func (d *checkDesk) leave(group string, asked chan *pb.AwaitChecksResponse) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := slices.Index(d.waiting[group], asked)
	if at >= 0 {
		d.remove(group, at)
	}
	return at >= 0
}

func (d *checkDesk) remove(group string, at int) {
	if d.waiting[group] = slices.Delete(d.waiting[group], at, at+1); len(d.waiting[group]) == 0 {
		delete(d.waiting, group)
	}
}

// deliver is a broker.Courier.
func (d *checkDesk) deliver(parcel *broker.Parcel) int {
	d.mu.Lock()
	calls := d.waiting[parcel.To]
	if len(parcel.Checks) == 0 || len(calls) == 0 {
		d.mu.Unlock()
		return 0
	}
	asked := calls[parcel.Turn%len(calls)]
	d.remove(parcel.To, parcel.Turn%len(calls))
	d.mu.Unlock()

	response := &pb.AwaitChecksResponse{}
	for i, bytes := 0, 0; i < len(parcel.Checks) && bytes < answerBytes; i++ {
		check := &parcel.Checks[i]
		stored := message.Stored{Format: message.FormatRocketMQ, StoredAtMs: check.StoredAtMs, Payload: check.Payload}
		m := describeMessage(broker.Queue{Topic: &catalog.Topic{Name: check.Topic}, Number: check.Queue}, &stored)
		response.Checks, bytes = append(response.Checks, &pb.Check{TransactionId: strconv.FormatInt(check.Locator, 10), Message: m}), bytes+proto.Size(m)
	}
	asked <- response
	return len(response.Checks)
}
