package diagnose

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/exchange"
)

func (s *Service) transactions(ctx context.Context, e *examination, patience time.Duration) check {
	var parked int64
	for _, node := range e.checkups {
		parked += node.ParkedHalves
	}
	c := newCheck("transactions", "%s parked", count(parked, "half message"))
	if parked > 0 {
		c.find(Problem, sayf("%s outlasted every check without a verdict", count(parked, "half message")),
			look("txn list --parked", "shows them, for `txn commit` or `txn rollback`"), look("txn recheck --parked", "asks their producers again"))
	}
	if !e.hasQuorum() {
		c.Summary += "; Kafka's are not known without a quorum"
		return c
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	open, err := s.session.KafkaTransactions(ctx)
	if err != nil {
		c.find(Warning, sayf("Kafka's transactions could not be listed: %v", err), advise("run the doctor again"))
		return c
	}
	c.Summary += sayf(", and %s open", count(len(open), "Kafka transaction"))
	for _, t := range open[:min(len(open), maxNamed)] {
		state, sentence := Warning, sayf("Kafka transaction %.300q has been open for %s", t.ID, span(t.Age))
		if len(t.BlockedGroups) > 0 {
			state, sentence = Problem, sayf("%s, and holds up %s", sentence, some(t.BlockedGroups))
		}
		if t.Age >= patience {
			c.find(state, sentence, transactionRemedies(&t)...)
		}
	}
	return c
}

func transactionRemedies(t *broker.KafkaTransaction) []*pb.Remedy {
	return []*pb.Remedy{
		advise("wait: unless its producer ends it, it is aborted in %s", span(max(t.Timeout-t.Age, 0))),
		run(Command("txn rollback", []string{t.ID}, "--kind", "kafka", "--yes"), "aborts it now; its messages are never delivered"),
	}
}

func (e *examination) deadLetters() check {
	all := merged(e.checkups, func(c *checkup) []named { return c.DeadLetters })
	c := newCheck("dead letters", "none wait in a group or a parking queue")
	if len(all) > 0 {
		c.Summary = sayf("some wait for %s", count(len(all), "reader"))
	}
	for _, item := range worst(all, mostFirst, maxNamed) {
		subject := Subject{Reader: broker.Reader{Group: &catalog.Group{Name: item.Name}}}
		if item.VirtualHost != "" {
			subject = Subject{VirtualHost: item.VirtualHost, Queue: &exchange.QueueInfo{QueueSpec: exchange.QueueSpec{Name: exchange.ParkedFrom(item.Name)}}}
		}
		c.find(Warning, sayf("%s has %s", subject, count(item.Messages, "dead letter")),
			run(subject.about("dlq list"), "shows them, with their reasons"), run(subject.about("dlq redrive", "--yes"), "delivers them again, once the cause is mended"))
	}
	return c
}

// readers asks why of those whose oldest message has waited longest.
func (s *Service) readers(ctx context.Context, e *examination, patience time.Duration) check {
	lagging := merged(e.checkups, func(c *checkup) []named { return c.Lagging })
	behind := len(lagging) // at least, as nodes name only their worst
	for _, node := range e.checkups {
		behind = max(behind, node.Behind)
	}
	c := newCheck("readers", "no group or queue is more than %s behind", span(patience))
	if behind > 0 {
		c.Summary = sayf("groups and queues that are more than %s behind: %d", span(patience), behind)
	}
	asked := worst(lagging, oldestFirst, 5*maxNamed)
	answers := make([]*pb.WhyResponse, len(asked))
	ctx, cancel := context.WithTimeout(ctx, 3*askTimeout)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(8)
	for i, item := range asked {
		calls.Go(func() error {
			answers[i] = s.whyKnown(ctx, item.queueName, patience)
			return nil
		})
	}
	_ = calls.Wait()
	answers = slices.DeleteFunc(answers, func(answer *pb.WhyResponse) bool { return answer == nil })
	judge(c, answers, behind-len(answers))
	return c
}

// whyKnown returns nil if it cannot tell.
func (s *Service) whyKnown(ctx context.Context, name queueName, patience time.Duration) *pb.WhyResponse {
	subject := Subject{VirtualHost: name.VirtualHost}
	if name.VirtualHost == "" {
		subject.Group = s.session.KnownGroup(name.Name)
	} else if info, found := s.Routing.KnownQueue(name.VirtualHost, name.Name); found {
		subject.Queue, subject.Work = &info, s.session.KnownTopic(info.Topic)
	}
	if subject.Group == nil && subject.Work == nil {
		return nil
	}
	f, err := s.gather(ctx, subject, patience)
	if err != nil {
		return nil
	}
	return f.answer()
}

// judge takes a pause, and a reader that nobody runs, for something that may be meant. Problems are named first.
func judge(c check, answers []*pb.WhyResponse, unnamed int) {
	for _, state := range []string{Problem, Warning} {
		for _, answer := range answers {
			cause := answer.GetCauses()[0]
			isProblem := cause.GetStalls() && !slices.Contains([]string{"paused", "no_members"}, cause.GetKind())
			switch {
			case isProblem != (state == Problem) || !cause.GetStalls() && answer.TimeToDrain != nil || cause.GetKind() == "broadcast":
			case len(c.Findings) < maxNamed:
				c.find(state, cause.GetSentence(), cause.GetRemedies()...)
			default:
				unnamed++
			}
		}
	}
	if unnamed > 0 {
		c.find(Warning, sayf("%d more are behind", unnamed), look("group list", "shows each group's lag, for `why`"), look("queue list", "does so for AMQP's queues"))
	}
}
