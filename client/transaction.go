package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const (
	checkWait    = 20 * time.Second
	checksAtOnce = 8
)

// Verdict says what became of the local transaction that a half message belongs to.
type Verdict int

// The verdicts.
const (
	// Undecided has the broker ask again later.
	Undecided Verdict = iota
	Commit
	// Rollback counts only once the message is a minute old, since its transaction may still be running.
	Rollback
)

// ErrRollBack is what a local transaction returns or wraps to say that it certainly did not commit.
var ErrRollBack = errors.New("rolled back")

// Transactor sends messages that are delivered if and only if a local transaction commits.
type Transactor struct {
	client  *Client
	group   string
	check   func(context.Context, Message) Verdict
	stop    context.CancelFunc
	stopped chan struct{}
}

// Transactor joins a producer group. Until Close, check is asked about the group's messages that have no
// verdict, whichever process sent them. It looks the answer up, and may be called concurrently.
func (c *Client) Transactor(group string, check func(context.Context, Message) Verdict) *Transactor {
	ctx, stop := context.WithCancel(c.lifetime)
	t := &Transactor{c, group, check, stop, make(chan struct{})}
	go func() {
		defer close(t.stopped)
		for ctx.Err() == nil {
			t.answerChecks(ctx)
		}
	}()
	return t
}

// Close waits for the checks in progress.
func (t *Transactor) Close() {
	t.stop()
	<-t.stopped
}

// Send stores m hidden, runs local, and returns local's error. If m cannot be stored, local is not run.
//
// If local returns nil, m is delivered, and with ErrRollBack it is dropped. Any other error may have come
// after a commit, so the check decides, as it does if the verdict cannot be sent.
func (t *Transactor) Send(ctx context.Context, m Message, local func(context.Context) error) error {
	if t.group == "" {
		return fmt.Errorf("%w: a Transactor needs a producer group", ErrInvalid)
	}
	receipt, err := t.client.sendAndWait(ctx, outgoing{Routed: Routed{Message: m}, producerGroup: t.group})
	if err != nil {
		return err
	}
	localErr := local(ctx)
	if localErr != nil && !errors.Is(localErr, ErrRollBack) {
		return localErr
	}
	if err := t.decide(ctx, receipt.transactionID, localErr == nil, false); errors.Is(err, ErrTooLate) {
		return errors.Join(localErr, fmt.Errorf("the message was settled against its transaction: %w", err))
	} else if err != nil {
		t.client.logger.Warn("a verdict could not be sent, so the broker will ask for it", "topic", m.Topic, "error", err)
	}
	return localErr
}

func (t *Transactor) decide(ctx context.Context, id string, commit, fromCheck bool) error {
	ctx, cancel := context.WithTimeout(ctx, t.client.options.SendTimeout)
	defer cancel()
	request := &pb.DecideRequest{TransactionId: id, ProducerGroup: t.group, FromCheck: fromCheck, Verdict: &pb.DecideRequest_RollBack{RollBack: true}}
	if commit {
		request.Verdict = &pb.DecideRequest_Commit{Commit: true}
	}
	return t.client.nodes.retry(ctx, func(ctx context.Context, n *node) error {
		_, err := n.transactions.Decide(ctx, request)
		return err
	})
}

func (t *Transactor) answerChecks(ctx context.Context) {
	var asked *pb.AwaitChecksResponse
	err := t.client.nodes.retry(ctx, func(ctx context.Context, n *node) (err error) {
		asked, err = n.transactions.AwaitChecks(ctx, &pb.AwaitChecksRequest{ProducerGroup: t.group, Wait: durationpb.New(checkWait)})
		return err
	})
	if err != nil && ctx.Err() == nil {
		t.client.logger.Error("the broker's checks cannot be answered", "group", t.group, "error", err)
		select {
		case <-ctx.Done():
		case <-time.After(checkWait):
		}
	}
	var answers errgroup.Group
	answers.SetLimit(checksAtOnce)
	for _, check := range asked.GetChecks() {
		answers.Go(func() error {
			m := messageOf(check.GetMessage())
			if verdict := t.check(extractTrace(ctx, m.Headers), m); verdict == Commit || verdict == Rollback {
				return t.decide(ctx, check.GetTransactionId(), verdict == Commit, true)
			}
			return nil
		})
	}
	if err := answers.Wait(); err != nil && ctx.Err() == nil {
		t.client.logger.Warn("the answer to a check was not taken", "group", t.group, "error", err)
	}
}
