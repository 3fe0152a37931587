package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

const (
	queuePage = 1000
	// So many queues are counted at once. Those that have no leader within countTimeout are listed without counts.
	countsAtOnce, countTimeout = 64, 10 * time.Second
)

func describeQueue(ctx context.Context, vhost *exchange.Conn, q *exchange.QueueInfo) (*pb.AmqpQueue, error) {
	described := &pb.AmqpQueue{
		Name: text(q.Name), Type: q.Type, Durable: q.Durable, Exclusive: q.Exclusive, AutoDelete: q.AutoDelete,
		ArgumentsJson: amqp.RawTable(q.Arguments).JSON(), Topic: q.Topic, Group: q.Group, CreatedAt: timestamp(q.CreatedAt.UnixMilli()),
	}
	described.Pause = describePause(vhost.PauseOf(q))
	depth, err := vhost.Depth(ctx, q.Name)
	if err != nil {
		described.Problem = text(err.Error())
	} else {
		described.Ready, described.Unacked, described.Consumers = &depth.Ready, new(depth.Unsettled-depth.Ready), new(int64(depth.Consumers))
		described.Dying = &depth.Dying
	}
	return described, err
}

func (s *service) ListQueues(ctx context.Context, request *pb.ListQueuesRequest) (*pb.ListQueuesResponse, error) {
	vhost, err := s.manage(ctx, request.GetVhost())
	if err != nil {
		return nil, err
	}
	queues, err := vhost.Queues(ctx)
	if err != nil {
		return nil, err
	}
	response, from := &pb.ListQueuesResponse{}, string(request.GetPage())
	queues = slices.DeleteFunc(queues, func(q exchange.QueueInfo) bool {
		return q.Name < from || !strings.HasPrefix(q.Name, request.GetPrefix())
	})
	if len(queues) > queuePage {
		response.NextPage, queues = []byte(queues[queuePage].Name), queues[:queuePage]
	}
	counting, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	var counts errgroup.Group
	counts.SetLimit(countsAtOnce)
	response.Queues = make([]*pb.AmqpQueue, len(queues))
	for i := range queues {
		counts.Go(func() error {
			response.Queues[i], _ = describeQueue(counting, vhost, &queues[i]) // it carries its problem
			return nil
		})
	}
	return response, cmp.Or(counts.Wait(), callOf(ctx).hold(response))
}

// findQueue returns the queue without its counts, beside the error, if only they are missing.
func (s *service) findQueue(ctx context.Context, vhostName, name string) (*exchange.Conn, *pb.AmqpQueue, error) {
	vhost, err := s.manage(ctx, vhostName)
	if err != nil {
		return nil, nil, err
	}
	found, err := vhost.LookUpQueue(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	counting, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	queue, err := describeQueue(counting, vhost, &found)
	return vhost, queue, err
}

func (s *service) GetQueue(ctx context.Context, request *pb.GetQueueRequest) (*pb.AmqpQueue, error) {
	_, queue, err := s.findQueue(ctx, request.GetVhost(), request.GetName())
	if queue != nil {
		return queue, nil
	}
	return nil, err
}

func (s *service) DeclareQueue(ctx context.Context, request *pb.DeclareQueueRequest) (*pb.DeclareResponse, error) {
	arguments, err := parseArguments(request.GetArgumentsJson())
	spec := exchange.QueueSpec{Name: request.GetName(), Durable: !request.GetTransient(), AutoDelete: request.GetAutoDelete(), Arguments: arguments}
	if err = cmp.Or(err, checkNames(spec.Name)); err != nil {
		return nil, err
	} else if spec.Name == "" {
		return nil, invalid("give the queue a name")
	} else if err := spec.Check(cmp.Or(request.GetVhost(), exchange.DefaultVirtualHost)); err != nil {
		return nil, invalid("%v", err)
	}
	vhost, err := s.manage(ctx, request.GetVhost())
	if err != nil {
		return nil, err
	}
	_, err = vhost.LookUpQueue(ctx, spec.Name)
	return declareUnless(err, request.GetPreview(), func() error {
		_, err := vhost.DeclareQueue(ctx, spec)
		return err
	})
}

func (s *service) PurgeQueue(ctx context.Context, request *pb.PurgeQueueRequest) (*pb.PurgeQueueResponse, error) {
	vhost, queue, err := s.findQueue(ctx, request.GetVhost(), request.GetName())
	response := &pb.PurgeQueueResponse{Applied: !request.GetPreview(), Messages: queue.GetReady(), Queue: queue}
	if err = cmp.Or(err, checkNotExclusive(queue)); err == nil && !request.GetPreview() {
		response.Messages, err = vhost.Purge(ctx, request.GetName())
	}
	return response, err
}

func checkNotExclusive(queue *pb.AmqpQueue) error {
	if queue.GetExclusive() {
		return fmt.Errorf("%w: queue %q is exclusive to a connection, and goes with it", exchange.ErrLocked, queue.GetName())
	}
	return nil
}

// DeleteQueue needs no counts, so that a queue which cannot give them can still be deleted.
func (s *service) DeleteQueue(ctx context.Context, request *pb.DeleteQueueRequest) (*pb.DeleteQueueResponse, error) {
	vhost, queue, err := s.findQueue(ctx, request.GetVhost(), request.GetName())
	if queue != nil {
		err = checkNotExclusive(queue)
	}
	switch {
	case err != nil:
	case !request.GetPreview():
		_, err = vhost.DeleteQueue(ctx, request.GetName(), request.GetIfUnused(), request.GetIfEmpty())
	case request.GetIfUnused() && queue.GetConsumers() > 0:
		err = fmt.Errorf("%w: queue %q is in use", exchange.ErrPrecondition, queue.GetName())
	case request.GetIfEmpty() && queue.GetReady() > 0:
		err = fmt.Errorf("%w: queue %q is not empty", exchange.ErrPrecondition, queue.GetName())
	}
	return &pb.DeleteQueueResponse{Applied: !request.GetPreview(), Queue: queue}, err
}
