package rocketmq

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// answer replies to the server's next request of a code, and returns that.
func (c *client) answer(requestCode, code int32, body string) *remoting.Frame {
	c.t.Helper()
	asked := c.notice(requestCode)
	var b remoting.Builder
	b.Begin(nil, remoting.Header{Code: code, Opaque: asked.Opaque, Flag: remoting.FlagResponse}, "as the consumer says")
	c.write(append(b.End(len(body)), body...))
	return asked
}

func TestToolsReachAConsumerOnAnotherNode(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	tool, a, b := nodes[0].dialLane(1), nodes[1].dial(), nodes[2].dialLane(2)
	id := string(tool.send("again").Get("msgId"))
	a.heartbeat("a", codeSuccess, pushConsumer("g", "t", "*"))
	b.heartbeat("b", codeSuccess, pushConsumer("g", "t", "*"))
	eventually(t, "both are known", func() bool { return len(nodes[0].options.Presence.Members("g")) == 2 })

	asking := tool.post(requestClientInfo, fields{"consumerGroup": "g", "clientId": "b", "jstackEnable": true}, nil)
	stacks := strings.Repeat("stack ", 100_000)
	equal(t, "jstackEnable", string(b.answer(requestClientInfo, codeSuccess, stacks).Get("jstackEnable")), "true")
	equal(t, "running info", string(tool.reply(asking, codeSuccess).Body), stacks)

	asking = tool.post(requestConsume, fields{"consumerGroup": "g", "clientId": "a", "msgId": id}, nil)
	given := a.answer(requestConsume, codeSystemError, "")
	equal(t, "what the consumer got", bodies(given)+" "+string(given.Get("brokerName")), "again plaitmq-1")
	contains(t, tool.reply(asking, codeSystemError).Remark, "as the consumer says")

	asking = tool.post(223, fields{"group": "g", "topic": "t"}, nil)
	a.answer(requestPositions, codeSuccess, `{"messageQueueTable":{{"topic":"t","queueId":1,"brokerName":"plaitmq-0"}:7}},"b":{`)
	b.answer(requestPositions, codeSystemError, "")
	equal(t, "positions", string(tool.reply(asking, codeSuccess).Body), `{"consumerTable":{"a":{{"brokerName":"plaitmq-0","queueId":1,"topic":"t"}:7}}}`)

	// What a group reads through one node is counted by all.
	nodes[1].dialLane(1).call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeSuccess)
	contains(t, tool.call(315, fields{"statsName": "GROUP_GET_NUMS", "statsKey": "t@g"}, nil, codeSuccess).Body, `"statsDay":{"sum":1,`)
	contains(t, a.call(315, fields{"statsName": "GROUP_GET_NUMS", "statsKey": "t@g"}, nil, codeSuccess).Body, `"statsDay":{"sum":0,`)

	nodes[0].dialNameServer().call(100, fields{"namespace": "n", "key": "k", "value": "v"}, nil, codeSuccess)
	equal(t, "value", string(nodes[2].dialNameServer().call(101, fields{"namespace": "n", "key": "k"}, nil, codeSuccess).Get("value")), "v")
}

func TestAToolIsToldWhyAConsumerGaveNoAnswer(t *testing.T) {
	s := startServer(t)
	tool, consumer, who := s.dial(), s.dial(), fields{"consumerGroup": "g", "clientId": "id"}
	tool.call(requestClientInfo, who, nil, codeNotOnline)
	tool.call(223, fields{"group": "g", "topic": "t"}, nil, codeSystemError)
	consumer.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	tool.call(requestConsume, with(fields{"msgId": "no id"}, who), nil, codeSystemError)
	tool.call(requestConsume, with(fields{"msgId": strings.Repeat("7F", 16)}, who), nil, codeNotFound)

	asking := tool.post(requestClientInfo, who, nil)
	consumer.answer(requestClientInfo, codeSuccess, strings.Repeat("x", maxControlBody+1))
	contains(t, tool.reply(asking, codeSystemError).Remark, "limit")

	for range maxOpenQuestions {
		asking = tool.post(requestClientInfo, who, nil)
		consumer.notice(requestClientInfo)
	}
	s.dial().call(requestClientInfo, who, nil, codeBusy)
	equal(t, "close", consumer.socket.Close(), nil)
	contains(t, tool.reply(asking, codeSystemError).Remark, "closed before it answered")
}

func TestAConsumerThatStaysSilentCostsAToolATimeout(t *testing.T) {
	s := startServer(t, func(l *limits) { l.question = time.Millisecond })
	consumer := s.dial()
	consumer.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	s.dial().call(requestClientInfo, fields{"consumerGroup": "g", "clientId": "id"}, nil, codeNoAnswer)
	consumer.answer(requestClientInfo, codeSuccess, "late")
	consumer.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
}

func TestTheHolderOfAClientIDAnswersAndNotItsStandby(t *testing.T) {
	s := startServer(t, func(l *limits) { l.probe = time.Hour })
	tool, holder := s.dial(), s.dial()
	holder.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	s.dial().heartbeat("id", codeDenied, pushConsumer("g", "t", "*"))
	holder.answer(requestClientInfo, codeSystemError, "") // the probe
	asking := tool.post(requestClientInfo, fields{"consumerGroup": "g", "clientId": "id"}, nil)
	holder.answer(requestClientInfo, codeSuccess, "holder")
	equal(t, "running info", string(tool.reply(asking, codeSuccess).Body), "holder")
}

type mutePeer struct{}

func (mutePeer) GroupChanged(string) {}

func TestAMemberOnTheGRPCPortIsShownAndCannotBeAsked(t *testing.T) {
	s := startServer(t)
	s.options.Presence.Join("g", presence.Member{
		Peer: mutePeer{}, ClientID: "id", Protocol: presence.ProtocolGRPC, Language: "PYTHON", Version: "1.0.0", Subscriptions: map[string]string{"t": "paid"},
	})
	tool := s.dial()
	contains(t, tool.call(203, fields{"consumerGroup": "g"}, nil, codeSuccess).Body, `"clientId":"id","language":"PYTHON"`)
	contains(t, tool.call(345, fields{"group": "g", "topic": "t"}, nil, codeSuccess).Body, `"subString":"paid"`)
	tool.call(requestClientInfo, fields{"consumerGroup": "g", "clientId": "id"}, nil, codeUnsupported)
}

func FuzzPositionsIn(f *testing.F) {
	f.Add([]byte(`{"messageQueueTable":{{"brokerName":"b","queueId":1,"topic":"t"}:7,{"topic":"\"}:{"}:-1}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		table := positionsIn(body)
		if again := positionsIn(table.entries); table.err != nil || !bytes.Contains(body, []byte(`\u`)) && !bytes.Equal(again.entries, table.entries) {
			t.Errorf("%s reads back as %s, error %v", table.entries, again.entries, table.err)
		}
	})
}
