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
	"github.com/plaitmq/plaitmq/internal/auth"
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
	session, denied := sessionOf(ctx), make(chan error, 1)
	defer session.OnDenied(func() error { return session.May(auth.Write, auth.Transaction(group)) }, func(err error) { denied <- err })()
	asked := s.checks.join(group, session)
	var err error
	select {
	case response := <-asked.answer:
		return response, nil
	case err = <-denied:
	case <-time.After(wait):
	case <-ctx.Done():
	case <-s.closing:
	}
	if s.checks.leave(group, asked) {
		return &pb.AwaitChecksResponse{}, err
	}
	return <-asked.answer, nil
}

// checkWaiter is one AwaitChecks.
type checkWaiter struct {
	session *broker.Session
	answer  chan *pb.AwaitChecksResponse
}

// mayAnswer keeps a half message from a producer of its group that could not have sent it.
func (w checkWaiter) mayAnswer(group string, check *broker.Check) bool {
	return w.session.May(auth.Write, auth.Transaction(group)) == nil && w.session.May(auth.Write, auth.Topic(check.Topic)) == nil
}

// checkDesk hands the broker's checks to the calls that wait for them.
type checkDesk struct {
	close func()

	mu      sync.Mutex
	waiting map[string][]checkWaiter // by producer group, oldest first
}

func openCheckDesk(b *broker.Broker) *checkDesk {
	d := &checkDesk{waiting: map[string][]checkWaiter{}}
	d.close = b.OnParcel(d.deliver)
	return d
}

func (d *checkDesk) join(group string, session *broker.Session) checkWaiter {
	d.mu.Lock()
	defer d.mu.Unlock()
	asked := checkWaiter{session, make(chan *pb.AwaitChecksResponse, 1)}
	d.waiting[group] = append(d.waiting[group], asked)
	return asked
}

// leave reports false if an answer is on its way.
func (d *checkDesk) leave(group string, asked checkWaiter) bool {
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
	calls := slices.DeleteFunc(slices.Clone(d.waiting[parcel.To]), func(w checkWaiter) bool {
		return len(parcel.Checks) == 0 || !w.mayAnswer(parcel.To, &parcel.Checks[0])
	})
	if len(calls) == 0 {
		d.mu.Unlock()
		return 0
	}
	asked := calls[parcel.Turn%len(calls)]
	d.remove(parcel.To, slices.Index(d.waiting[parcel.To], asked))
	d.mu.Unlock()

	response := &pb.AwaitChecksResponse{}
	for i, bytes := 0, 0; i < len(parcel.Checks) && bytes < answerBytes && asked.mayAnswer(parcel.To, &parcel.Checks[i]); i++ {
		check := &parcel.Checks[i]
		stored := message.Stored{Format: message.FormatRocketMQ, StoredAtMs: check.StoredAtMs, Payload: check.Payload}
		m := describeMessage(broker.Queue{Topic: &catalog.Topic{Name: check.Topic}, Number: check.Queue}, &stored)
		response.Checks, bytes = append(response.Checks, &pb.Check{TransactionId: strconv.FormatInt(check.Locator, 10), Message: m}), bytes+proto.Size(m)
	}
	asked.answer <- response
	return len(response.Checks)
}
