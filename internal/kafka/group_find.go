package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/socket"
	"github.com/plaitmq/plaitmq/internal/txn"
)

const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// electionWait is how long a request may hold its connection up for a coordinator.
const electionWait = 3 * time.Second

func (c *conn) findCoordinator(ctx context.Context, request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	ctx, cancel := context.WithTimeout(ctx, electionWait)
	defer cancel()
	finder := coordinatorFinder{conn: c}
	finder.lookAgain()
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		at, err := finder.find(ctx, request, key)
		if err != nil {
			return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: c.loggedCode(groupCodes.of(err), err), ErrorMessage: messageOf(err)}
		}
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: at.number, Host: at.host, Port: at.port}
	}
	if request.Version < 4 {
		one := find(request.CoordinatorKey)
		return &kmsg.FindCoordinatorResponse{ErrorCode: one.ErrorCode, ErrorMessage: one.ErrorMessage, NodeID: one.NodeID, Host: one.Host, Port: one.Port}
	}
	response := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, find(key))
	}
	return response
}

// coordinatorFinder answers one request.
type coordinatorFinder struct {
	*conn
	nodes  nodeView
	probed map[uint64]error
}

func (f *coordinatorFinder) lookAgain() { f.nodes, f.probed = f.viewNodes(), map[uint64]error{} }

// find waits through an election, and names no node that does not answer. franz-go gives
// its partitions up if it asks a dead node and is then refused by a live one.
func (f *coordinatorFinder) find(ctx context.Context, request *kmsg.FindCoordinatorRequest, key string) (address, error) {
	kind := request.CoordinatorType
	if kind != groupCoordinator && kind != transactionCoordinator {
		return address{}, &refusal{kerr.InvalidRequest, fmt.Sprintf("plaitmq has no coordinators of type %d; those of groups also serve share groups", kind)}
	}
	for {
		at, err := f.findNow(ctx, kind, key)
		if !errors.Is(err, broker.ErrUnavailable) || ctx.Err() != nil {
			return at, err
		}
		socket.Sleep(ctx, 50*time.Millisecond)
		f.lookAgain()
	}
}

func (f *coordinatorFinder) findNow(ctx context.Context, kind int8, key string) (_ address, err error) {
	var leadership broker.Leadership
	if kind == groupCoordinator {
		leadership, err = f.session.CoordinatorOf(key)
	} else if leadership, err = f.session.TransactionCoordinatorOf(ctx, key); errors.Is(err, txn.ErrInvalidID) {
		err = &refusal{kerr.InvalidRequest, err.Error()}
	}
	if err != nil {
		return address{}, err
	}
	at, up := f.nodes.up[leadership.Leader]
	if !up {
		return address{}, fmt.Errorf("%w: the coordinator's shard has no leader", broker.ErrUnavailable)
	}
	if _, done := f.probed[leadership.Leader]; !done {
		f.probed[leadership.Leader] = f.server.broker.Probe(ctx, leadership.Leader)
	}
	return at, f.probed[leadership.Leader]
}

// refusal gives a code a message of our own, where the code's usual one would mislead.
type refusal struct {
	code *kerr.Error
	text string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.code }
