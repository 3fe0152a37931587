package rocketmq

import (
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/presence"
)

func (c *client) memberList() string {
	c.t.Helper()
	return string(c.call(38, fields{"consumerGroup": "g"}, nil, codeSuccess).Body)
}

const lockBody = `{"consumerGroup":"g","clientId":"twin","mqSet":[{"topic":"t","brokerName":"plaitmq-0","queueId":0}]}`

func TestMembersHearOfEveryChange(t *testing.T) {
	s := startServer(t)
	a := s.dial()
	a.heartbeat("a", codeSuccess, pushConsumer("g", "t", "*"))
	a.notice(requestRebalance)
	for _, leave := range []func(*client){
		func(b *client) { b.call(35, fields{"clientID": "b", "consumerGroup": "g"}, nil, codeSuccess) },
		func(b *client) { b.heartbeat("b", codeSuccess) },
		func(b *client) { b.socket.Close() },
	} {
		b := s.dial()
		b.heartbeat("b", codeSuccess, pushConsumer("g", "t", "*"))
		equal(t, "group", string(a.notice(requestRebalance).Get("consumerGroup")), "g")
		b.heartbeat("b", codeSuccess, pushConsumer("g", "t", "*"))
		equal(t, "members", a.memberList(), `{"consumerIdList":["a","b"]}`)
		equal(t, "notices of a repeated heartbeat", len(a.received), 0)
		leave(b)
		a.notice(requestRebalance)
		equal(t, "members", a.memberList(), `{"consumerIdList":["a"]}`)
	}
}

func TestToolsListGRPCClients(t *testing.T) {
	s := startServer(t)
	member := presence.Member{
		Peer: silentPeer{}, ClientID: "sdk", Protocol: presence.ProtocolGRPC, Language: "PYTHON", Version: "5.1.2", Subscriptions: map[string]string{"t": "paid"},
	}
	s.options.Presence.Join("g", member)
	s.options.Presence.JoinProducers("t", member)
	tool := s.dial()
	consumers := tool.call(203, fields{"consumerGroup": "g"}, nil, codeSuccess).Body
	contains(t, consumers, `"clientId":"sdk","language":"PYTHON","version":413`)
	contains(t, consumers, `"subString":"paid"`)
	contains(t, tool.call(204, fields{"producerGroup": "t"}, nil, codeSuccess).Body, `"clientId":"sdk"`)
}

type silentPeer struct{}

func (silentPeer) GroupChanged(string) {}

func TestSecondHolderOfAClientIDReadsNothing(t *testing.T) {
	s := startServer(t, func(l *limits) { l.probe = time.Hour })
	first, second := s.dial(), s.dial()
	first.send("m")
	first.heartbeat("twin", codeSuccess, pushConsumer("g", "t", "*"))
	second.heartbeat("twin", codeDenied, pushConsumer("g", "t", "*"))
	firstAddress := first.socket.LocalAddr().String()
	contains(t, []byte(s.log.String()), "earlier="+firstAddress+" later="+second.socket.LocalAddr().String())

	equal(t, "the holder's list", first.memberList(), `{"consumerIdList":["twin"]}`)
	equal(t, "the standby's list", second.memberList(), `{"consumerIdList":["twin#held-by-`+firstAddress+`"]}`)
	contains(t, first.call(41, nil, []byte(lockBody), codeSuccess).Body, `"queueId":0`)
	contains(t, second.call(41, nil, []byte(lockBody), codeSuccess).Body, `[]`)
	second.call(11, pullFields("g", "t", 0, 0), nil, codeDenied)
	second.call(15, with(queueFields("g", "t"), fields{"commitOffset": 1}), nil, codeDenied)

	second.received = nil
	first.socket.Close()
	second.notice(requestRebalance)
	second.call(11, pullFields("g", "t", 0, 0), nil, codeSuccess)
}

func TestReconnectedClientDisplacesItsDeadSocket(t *testing.T) {
	s := startServer(t, func(l *limits) { l.probe = 50 * time.Millisecond })
	dead, fresh := s.dial(), s.dial()
	dead.heartbeat("twin", codeSuccess, pushConsumer("g", "t", "*"))
	fresh.heartbeat("twin", codeDenied, pushConsumer("g", "t", "*"))
	dead.awaitClosed()
	fresh.notice(requestRebalance) // of its joining
	fresh.notice(requestRebalance)
	equal(t, "members", fresh.memberList(), `{"consumerIdList":["twin"]}`)
}

func TestBroadcastReadersMayShareAClientID(t *testing.T) {
	s := startServer(t)
	data := pushConsumer("g", "t", "*")
	data.MessageModel = "BROADCASTING"
	s.dial().heartbeat("twin", codeSuccess, data)
	s.dial().heartbeat("twin", codeSuccess, data)
	equal(t, "subscriptions that hold back retention", len(must(s.session.Group("g")).Subscriptions), 0)
}

func TestLockIsExclusiveUntilReleased(t *testing.T) {
	s := startServer(t)
	s.createTopic("t")
	c := s.dial()
	rival := []byte(`{"consumerGroup":"g","clientId":"rival","mqSet":[{"topic":"t","brokerName":"plaitmq-0","queueId":0},{"topic":"gone"}]}`)
	contains(t, c.call(41, nil, []byte(lockBody), codeSuccess).Body, `"topic":"t"`)
	contains(t, c.call(41, nil, rival, codeSuccess).Body, `[]`)
	c.call(42, nil, []byte(lockBody), codeSuccess)
	equal(t, "held", string(c.call(41, nil, rival, codeSuccess).Body), `{"lockOKMQSet":[{"brokerName":"plaitmq-0","queueId":0,"topic":"t"}]}`)
}

func TestUnlockTellsTheOtherMembers(t *testing.T) {
	s := startServer(t)
	s.createTopic("t")
	holder, waiting := s.dial(), s.dial()
	holder.call(41, nil, []byte(lockBody), codeSuccess)
	waiting.heartbeat("waiting", codeSuccess, pushConsumer("g", "t", "*"))
	waiting.notice(requestRebalance) // of its own arrival

	holder.call(42, nil, []byte(lockBody), codeSuccess)
	equal(t, "group", string(waiting.notice(requestRebalance).Get("consumerGroup")), "g")
}
