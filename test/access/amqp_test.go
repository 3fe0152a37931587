package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

// amqpCall is a method with its fields, in whose texts $ is the scene's name.
type amqpCall struct {
	method wire.Method
	fields []any
}

func amqpOf(method wire.Method, fields ...any) amqpCall { return amqpCall{method, fields} }

func (s *scene) encodeAMQP(dst []byte, calls ...amqpCall) []byte {
	for _, call := range calls {
		channel, fields := uint16(1), slices.Clone(call.fields)
		for i := range fields {
			if text, is := fields[i].(string); is {
				fields[i] = s.expand(text)
			}
		}
		if call.method.Class() == wire.ConnectionOpen.Class() {
			channel = 0
		}
		if dst = wire.AppendMethod(dst, channel, call.method, fields...); call.method == wire.BasicPublish {
			dst = wire.AppendContent(dst, channel, []byte{0, 0}, nil, 4096)
		}
	}
	return dst
}

// amqpClose is the broker's close of a channel or a connection.
type amqpClose struct {
	channel, code uint16
	text          string
}

func (c *amqpClose) Error() string {
	return fmt.Sprintf("channel %d: %d %s", c.channel, c.code, c.text)
}

// converseAMQP sends all at once, and closes. Nobody skips the handshake, unless that is all there is.
func (s *scene) converseAMQP(as user, vhost string, calls ...amqpCall) (answers []wire.Method, _ error) {
	if as.name != "" || len(calls) == 0 {
		hears := format.Table{{Name: "capabilities", Value: format.Table{{Name: "authentication_failure_close", Value: true}}}}
		calls = append([]amqpCall{
			amqpOf(wire.ConnectionStartOK, hears.Encode(), "PLAIN", []byte("\x00"+as.name+"\x00"+as.password), "en_US"),
			amqpOf(wire.ConnectionTuneOK, uint16(1), uint32(4096), uint16(0)), amqpOf(wire.ConnectionOpen, vhost, "", false), amqpOf(wire.ChannelOpen, ""),
		}, calls...)
	}
	conn := s.dial(s.AMQP)
	defer conn.Close()
	_, err := conn.Write(s.encodeAMQP(s.encodeAMQP([]byte(wire.Protocol), calls...), amqpOf(wire.ConnectionClose, uint16(200), "", uint32(0))))
	for unread, buffer := []byte(nil), make([]byte, 4096); err == nil; {
		f, size, _ := wire.Next(unread, 4096)
		unread, answers = unread[size:], append(answers, f.Method())
		switch {
		case size == 0:
			size, err = conn.Read(buffer)
			unread = append(unread, buffer[:size]...)
		case f.Method() == wire.ConnectionCloseOK:
			return answers, nil
		case f.Method() == wire.ConnectionClose, f.Method() == wire.ChannelClose:
			fields := f.Fields()
			return answers, &amqpClose{f.Channel, fields.Short(), fields.Text()}
		}
	}
	return answers, err
}

// amqpRow's scene has the exchanges $ and $-next, and a queue $ with a message.
type amqpRow struct {
	name  string
	needs []string
	calls []amqpCall
	// answer must be among what the right user is sent.
	answer wire.Method
}

var (
	ticket, noArguments = uint16(0), format.RawTable{}

	declareExchange = func(name string, bits wire.Bits) amqpCall {
		return amqpOf(wire.ExchangeDeclare, ticket, name, "direct", bits, noArguments)
	}
	declareQueue = func(name string, bits wire.Bits, arguments ...format.Field) amqpCall {
		return amqpOf(wire.QueueDeclare, ticket, name, bits, format.Table(arguments).Encode())
	}
	publishTo = func(exchange string) amqpCall { return amqpOf(wire.BasicPublish, ticket, exchange, "$", false) }

	getOne, startConsuming = amqpOf(wire.BasicGet, ticket, "$", false), amqpOf(wire.BasicConsume, ticket, "$", "tag", false, noArguments)
	confirms, transacts    = amqpOf(wire.ConfirmSelect, false), amqpOf(wire.TxSelect)
)

const passive, durable, exclusive, noAck = 1, 2, 4, wire.Bits(2)

var amqpRows = []amqpRow{
	{"a login", nil, nil, wire.ChannelOpenOK},
	{"channel.flow", nil, []amqpCall{amqpOf(wire.ChannelFlow, true)}, wire.ChannelFlowOK},
	{"channel.close", nil, []amqpCall{amqpOf(wire.ChannelClose, uint16(200), "", uint32(0)), amqpOf(wire.ChannelCloseOK)}, wire.ChannelCloseOK},
	{"access.request", nil, []amqpCall{amqpOf(wire.AccessRequest, "", false)}, wire.AccessRequestOK},
	{"basic.qos", nil, []amqpCall{amqpOf(wire.BasicQos, uint32(0), uint16(1), false)}, wire.BasicQosOK},
	{"direct reply-to", nil, []amqpCall{amqpOf(wire.BasicConsume, ticket, "amq.rabbitmq.reply-to", "", noAck, noArguments)}, wire.BasicConsumeOK},

	{"exchange.declare", []string{"manage exchange $-new"}, []amqpCall{declareExchange("$-new", durable)}, wire.ExchangeDeclareOK},
	{"exchange.declare again", []string{"write exchange $"}, []amqpCall{declareExchange("$", durable)}, wire.ExchangeDeclareOK},
	{"exchange.declare passively", []string{"read exchange $"}, []amqpCall{declareExchange("$", passive)}, wire.ExchangeDeclareOK},
	{"exchange.delete", []string{"manage exchange $"}, []amqpCall{amqpOf(wire.ExchangeDelete, ticket, "$", false)}, wire.ExchangeDeleteOK},
	{"exchange.bind", []string{"read exchange $", "write exchange $-next"}, []amqpCall{amqpOf(wire.ExchangeBind, ticket, "$-next", "$", "", false, noArguments)}, wire.ExchangeBindOK},
	{"exchange.unbind", []string{"read exchange $", "write exchange $-next"}, []amqpCall{amqpOf(wire.ExchangeUnbind, ticket, "$-next", "$", "", false, noArguments)}, wire.ExchangeUnbindOK},

	{"queue.declare", []string{"manage queue $-new"}, []amqpCall{declareQueue("$-new", durable)}, wire.QueueDeclareOK},
	{"queue.declare passively", []string{"write queue $"}, []amqpCall{declareQueue("$", passive)}, wire.QueueDeclareOK},
	{"queue.declare with dead letters", []string{"manage queue $-new", "read queue $-new", "write exchange amq.direct"},
		[]amqpCall{declareQueue("$-new", durable, format.Field{Name: "x-dead-letter-exchange", Value: "amq.direct"})}, wire.QueueDeclareOK},
	{"queue.declare and bind of one's own", []string{"read exchange $"}, []amqpCall{
		declareQueue("", exclusive), amqpOf(wire.QueueBind, ticket, "", "$", "", false, noArguments), amqpOf(wire.QueueDelete, ticket, "", false),
	}, wire.QueueDeleteOK},
	{"queue.bind", []string{"read exchange $", "write queue $"}, []amqpCall{amqpOf(wire.QueueBind, ticket, "$", "$", "", false, noArguments)}, wire.QueueBindOK},
	{"queue.unbind", []string{"read exchange $", "write queue $"}, []amqpCall{amqpOf(wire.QueueUnbind, ticket, "$", "$", "", noArguments)}, wire.QueueUnbindOK},
	{"queue.purge", []string{"read queue $"}, []amqpCall{amqpOf(wire.QueuePurge, ticket, "$", false)}, wire.QueuePurgeOK},
	{"queue.delete", []string{"manage queue $"}, []amqpCall{amqpOf(wire.QueueDelete, ticket, "$", false)}, wire.QueueDeleteOK},

	{"basic.publish", []string{"write exchange $"}, []amqpCall{confirms, publishTo("$")}, wire.BasicAck},
	{"basic.publish to a queue", []string{"write queue $"}, []amqpCall{confirms, publishTo("")}, wire.BasicAck},
	{"basic.publish to a topic", []string{"write topic $"}, []amqpCall{confirms, publishTo("amq.plaitmq")}, wire.BasicAck},
	{"tx.commit", []string{"write queue $"}, []amqpCall{transacts, publishTo(""), amqpOf(wire.TxCommit)}, wire.TxCommitOK},
	{"tx.rollback", []string{"write queue $"}, []amqpCall{transacts, publishTo(""), amqpOf(wire.TxRollback)}, wire.TxRollbackOK},

	{"basic.consume and cancel", []string{"read queue $"}, []amqpCall{startConsuming, amqpOf(wire.BasicCancel, "tag", false), amqpOf(wire.BasicCancelOK, "tag")}, wire.BasicCancelOK},
	{"basic.get and ack", []string{"read queue $"}, []amqpCall{getOne, amqpOf(wire.BasicAck, uint64(1), false)}, wire.BasicGetOK},
	{"basic.nack", []string{"read queue $"}, []amqpCall{getOne, amqpOf(wire.BasicNack, uint64(1), false)}, wire.BasicGetOK},
	{"basic.reject", []string{"read queue $"}, []amqpCall{getOne, amqpOf(wire.BasicReject, uint64(1), false)}, wire.BasicGetOK},
	{"basic.recover", []string{"read queue $"}, []amqpCall{getOne, amqpOf(wire.BasicRecoverAsync, true), amqpOf(wire.BasicRecover, true)}, wire.BasicRecoverOK},
}

// amqpOutcome takes a closed connection for a refusal only from nobody, or with the code for a virtual host.
func amqpOutcome(as user, answers []wire.Method, want wire.Method, err error) error {
	closed, _ := errors.AsType[*amqpClose](err)
	switch answered := slices.Contains(answers, want); {
	case err == nil && !answered:
		return fmt.Errorf("no %s is among %v", want, answers)
	case closed == nil || answered:
		return err
	case as.name == "" && closed.channel == 0:
		return fmt.Errorf("%w: %w", errNoLogin, err)
	case closed.channel == 1 && closed.code == 403, closed.code == 530 && strings.Contains(closed.text, "refused for user"):
		return fmt.Errorf("%w: %w", errDenied, err)
	}
	return err
}

func (a amqpRow) row() row {
	return row{
		name: a.name, needs: a.needs,
		prepare: func(s *scene) {
			_, err := s.converseAMQP(admin, "/", declareExchange("$", durable), declareExchange("$-next", durable), declareQueue("$", durable), publishTo(""))
			s.check(err)
		},
		try: func(s *scene, as user) error {
			answers, err := s.converseAMQP(as, "/", a.calls...)
			return amqpOutcome(as, answers, a.answer, err)
		},
	}
}

func TestAMQP(t *testing.T) {
	t.Parallel()
	node := startSecured(t)
	rows := []row{
		{name: "connection.open", needs: []string{"manage queue $ $"}, try: func(s *scene, as user) error {
			answers, err := s.converseAMQP(as, "$")
			return amqpOutcome(as, answers, wire.ConnectionOpenOK, err)
		}},
		{name: "connection.update-secret", try: func(s *scene, as user) error {
			answers, err := s.converseAMQP(as, "/", amqpOf(wire.ConnectionUpdateSecret, []byte(as.password), ""))
			return amqpOutcome(as, answers, wire.ConnectionUpdateSecretOK, err)
		}},
	}
	tried := map[wire.Method]bool{wire.ConnectionUpdateSecret: true, wire.ChannelOpen: true, wire.ConnectionClose: true}
	for _, a := range amqpRows {
		rows = append(rows, a.row())
		for _, call := range a.calls {
			tried[call.method] = true
		}
	}
	s := newScene(t, node)
	for _, class := range []wire.Method{10, 20, 30, 40, 50, 60, 85, 90} {
		for i := range wire.Method(24) { // all ids are 10, 11, 20, 21 and so on
			if method := class<<16 | (10 + i/2*10 + i%2); !tried[method] {
				_, err := s.converseAMQP(admin, "/", amqpOf(method))
				if text := fmt.Sprint(err); !strings.Contains(text, "unimplemented "+method.String()) && !strings.Contains(text, "unexpected "+method.String()) {
					t.Errorf("%s is served, and has no row: %v", method, err)
				}
			}
		}
	}
	runRows(t, node, rows)
}
