package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

// sender sends bodies in batches, one at a time, so that they stay in order.
type sender struct {
	*program
	topic         string
	template      *pb.NewMessage
	templateBytes int

	batch      []*pb.NewMessage
	batchBytes int

	sent, emptyLines int
	first, last      *pb.Receipt
}

func newSender(p *program, topic string, template *pb.NewMessage) *sender {
	return &sender{program: p, topic: topic, template: template, templateBytes: proto.Size(template)}
}

// add keeps body.
func (s *sender) add(body []byte) {
	t := s.template
	s.batch = append(s.batch, &pb.NewMessage{
		Body: body, Id: t.GetId(), Tag: t.GetTag(), Keys: t.GetKeys(), Headers: t.GetHeaders(), Queue: t.Queue, OrderKey: t.GetOrderKey(), Schedule: t.GetSchedule(),
		NullBody: t.GetNullBody(),
	})
	s.batchBytes += s.templateBytes + len(body)
}

func (s *sender) flush(ctx context.Context) error {
	if len(s.batch) == 0 {
		return nil
	}
	response, err := s.messages.Send(ctx, &pb.SendRequest{Topic: s.topic, Messages: s.batch})
	if err != nil {
		return err
	}
	s.batch, s.batchBytes = s.batch[:0], 0
	for _, s.last = range response.GetReceipts() {
		if s.sent++; s.first == nil {
			s.first = s.last
			s.template.Queue = new(s.first.GetQueue())
		}
		if s.json {
			s.printJSON(s.last)
		}
	}
	return s.stdout.Flush()
}

func (s *sender) printSummary() {
	s.printf("sent %s to %s", count(s.sent, "message"), escape(s.topic))
	switch {
	case s.sent == 0:
	case s.sent == 1 && s.last.TimerId != nil:
		s.printf(": queue %d, timer %s, id %s", s.last.GetQueue(), s.last.GetTimerId(), escape(s.last.GetId()))
	case s.sent == 1:
		s.printf(": queue %d, offset %d, id %s", s.last.GetQueue(), s.last.GetOffset(), escape(s.last.GetId()))
	case s.first.TimerId != nil: // the time may have come before the last was sent
		s.printf(": queue %d, timers from %s on", s.last.GetQueue(), s.first.GetTimerId())
	default:
		s.printf(": queue %d, offsets %d to %d", s.last.GetQueue(), s.first.GetOffset(), s.last.GetOffset())
	}
	s.printf("\n")
}

// readerFunc makes an io.Reader of a function.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// sendLines sends what it has before each read that could block, so a file goes
// in large batches and a slow pipe's lines go at once.
func (s *sender) sendLines(ctx context.Context) error {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		s.note("type one message to a line; end with Ctrl-D")
	}
	var linesRead, linesSent int
	flush := func() error {
		err := s.flush(ctx)
		if len(s.batch) == 0 {
			linesSent = linesRead
		}
		return err
	}
	lines := bufio.NewScanner(readerFunc(func(p []byte) (int, error) {
		if err := flush(); err != nil {
			return 0, err
		}
		return s.stdin.Read(p)
	}))
	lines.Buffer(make([]byte, batchBytes), config.LargestMessageBytes+len("\r\n"))

	var err error
	// After an error, Scan would still hand over the unfinished line before it.
	for err == nil && lines.Scan() && lines.Err() == nil {
		linesRead++
		if err = s.addLine(lines.Bytes(), linesRead); err == nil && (len(s.batch) >= batchMessages || s.batchBytes >= batchBytes) {
			err = flush()
		}
	}
	if err == nil {
		if err = lines.Err(); err == nil {
			err = flush()
		} else if errors.Is(err, bufio.ErrTooLong) {
			err = fmt.Errorf("line %d: %w", linesRead+1, errTooLarge)
		}
	}
	if err != nil && linesSent > 0 {
		return fmt.Errorf("%w\nlines 1 to %d were sent; the failure starts at line %d", err, linesSent, linesSent+1)
	}
	if err == nil && s.emptyLines > 0 {
		s.note("skipped %s", count(s.emptyLines, "empty line"))
	}
	return err
}

// addLine borrows line.
func (s *sender) addLine(line []byte, number int) error {
	if number == 1 {
		if bytes.HasPrefix(line, []byte("\xff\xfe")) || bytes.HasPrefix(line, []byte("\xfe\xff")) {
			return usagef("the input is UTF-16; save it as UTF-8, or send it whole with --file")
		}
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	}
	if len(line) == 0 {
		s.emptyLines++
	} else {
		s.add(bytes.Clone(line))
	}
	return nil
}
