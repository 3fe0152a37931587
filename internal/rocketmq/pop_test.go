package rocketmq

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

const (
	requestPop, requestAck, requestBatchAck, requestRenewal = 200050, 200051, 200151, 200053
	// Places of a receipt's words.
	wordStart, wordToken, wordRetry, wordQueue, wordOffset = 0, 3, 4, 6, 7
)

// popped is a message with the words of its receipt.
type popped struct {
	body  string
	tries int32
	words []string
}

func popFields(changes fields) fields {
	return with(fields{"consumerGroup": "g", "topic": "t", "queueId": -1, "maxMsgNums": 32, "invisibleTime": 600_000,
		"pollTime": 15_000, "initMode": 0, "expType": "TAG", "exp": "*", "order": false}, changes)
}

// poppedIn makes receipts as the Java client does.
func poppedIn(f *remoting.Frame) (all []popped) {
	starts := map[string]string{}
	for entry := range strings.SplitSeq(string(f.Get("startOffsetInfo")), ";") {
		at := strings.LastIndexByte(entry, ' ')
		starts[entry[:at]] = entry[at+1:]
	}
	for _, m := range primitive.DecodeMessage(f.Body) {
		text := m.GetProperty(propertyReceipt)
		if text == "" {
			text = fmt.Sprintf("%s %s %s %s 0 lane %d %d", starts[fmt.Sprint("0 ", m.Queue.QueueId)],
				f.Get("popTime"), f.Get("invisibleTime"), f.Get("reviveQid"), m.Queue.QueueId, m.QueueOffset)
		}
		all = append(all, popped{string(m.Body), m.ReconsumeTimes, strings.Split(text, " ")})
	}
	return all
}

// pop requires these bodies, each followed by a + for each earlier try.
func (c *client) pop(want string, changes fields) []popped {
	c.t.Helper()
	return c.popped(c.post(requestPop, popFields(changes), nil), want)
}

func (c *client) popped(opaque int32, want string) []popped {
	c.t.Helper()
	all := poppedIn(c.reply(opaque, codeSuccess))
	var got []string
	for _, m := range all {
		got = append(got, m.body+strings.Repeat("+", int(m.tries)))
	}
	equal(c.t, "popped", strings.Join(got, " "), want)
	return all
}

func (c *client) popNothing(changes fields) {
	c.t.Helper()
	c.call(requestPop, with(popFields(changes), fields{"pollTime": 10}), nil, codePollTimedOut)
}

func (m popped) withWord(at int, word any) popped {
	m.words = slices.Clone(m.words)
	m.words[at] = fmt.Sprint(word)
	return m
}

func (m popped) ackFields() fields {
	topic := "t"
	if m.words[wordRetry] == "1" {
		topic = "%RETRY%g_t"
	}
	return fields{"consumerGroup": "g", "topic": topic, "queueId": m.words[wordQueue], "offset": m.words[wordOffset], "extraInfo": strings.Join(m.words, " ")}
}

func (c *client) ack(m popped, wantCode int32) {
	c.t.Helper()
	c.call(requestAck, m.ackFields(), nil, wantCode)
}

func (c *client) renew(m popped, invisibleMs int) popped {
	c.t.Helper()
	reply := c.call(requestRenewal, with(m.ackFields(), fields{"invisibleTime": invisibleMs}), nil, codeSuccess)
	return m.withWord(wordStart, m.words[wordOffset]).withWord(wordToken, number(reply, "reviveQid"))
}

func batchAckOf(messages ...popped) []byte {
	var acks []batchAck
	for _, m := range messages {
		r := must(parseReceipt([]byte(strings.Join(m.words, " "))))
		bits := make([]byte, (r.offset-r.start)/8+1)
		bits[len(bits)-1] = 1 << ((r.offset - r.start) % 8)
		acks = append(acks, batchAck{"g", "t", m.words[wordRetry], r.start, r.queue, r.token, bits})
	}
	return must(json.Marshal(object{"acks": acks}))
}

func (s *testServer) awaitPops(count int) {
	s.t.Helper()
	eventually(s.t, "the pops are open, and hold no reply memory", func() bool {
		open := 0
		for _, c := range s.connections() {
			c.mu.Lock()
			open += len(c.pops)
			c.mu.Unlock()
		}
		return open == count && s.budgets.replies.Used() == 0
	})
}

func (s *testServer) setGroup(attributes map[string]string) {
	must(s.session.EnsureGroup(s.t.Context(), "g"))
	equal(s.t, "error", s.session.EditGroupAttributes(s.t.Context(), "g", broker.AttributeEdit{Set: attributes}), nil)
}

func TestAPoppedMessageIsHiddenUntilAckedOrDue(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	q, c := s.createTopic("t"), s.dial()
	c.sendTagged("a", "b", "c")
	first := c.pop("a b", fields{"maxMsgNums": 2})
	last := s.dial().pop("c", nil)
	c.popNothing(nil)
	c.ack(first[0], codeSuccess)

	renewed := c.renew(first[1], 600_000)
	c.ack(first[1], codeNoMessage)
	c.renew(renewed, 1)
	again := c.pop("b+", nil)
	c.call(requestBatchAck, nil, batchAckOf(again[0], last[0]), codeSuccess)
	equal(t, "position", s.cursor(q).Offset, 3)

	waiting := c.post(requestPop, popFields(nil), nil)
	s.awaitPops(1)
	c.send("forwarded", propertyReceipt, strings.Join(first[0].words, " "))
	c.ack(c.popped(waiting, "forwarded")[0], codeSuccess)
}

func TestABadReceiptAcksNothing(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	q, c := s.createTopic("t"), s.dial()
	s.createTopic("other")
	c.sendTagged("expires", "a", "b")
	expired := c.pop("expires", fields{"maxMsgNums": 1, "invisibleTime": 1})[0]
	eventually(t, "its time is up", func() bool { return fmt.Sprint(s.options.Broker.Now().UnixMilli()-2) > expired.words[1] })
	mine := c.pop("expires+ a", fields{"maxMsgNums": 2})
	theirs := c.pop("expires a b", fields{"consumerGroup": "rivals"})
	last := c.pop("b", nil)[0]

	for name, bad := range map[string]fields{
		"expired":            expired.ackFields(),
		"another group's":    theirs[1].ackFields(),
		"another token":      mine[1].withWord(wordToken, 123456).ackFields(),
		"a token of 33 bits": mine[1].withWord(wordToken, 1<<32+must(parseReceipt([]byte(mine[1].ackFields()["extraInfo"].(string)))).token).ackFields(),
		"no token":           mine[1].withWord(wordToken, 0).ackFields(),
		"another offset":     mine[1].withWord(wordOffset, 2).ackFields(),
		"beyond the end":     mine[1].withWord(wordOffset, math.MaxInt64).ackFields(),
		"of a retry":         mine[1].withWord(wordRetry, 1).ackFields(),
		"another topic":      with(mine[1].ackFields(), fields{"topic": "other"}),
		"a header at odds":   with(mine[1].ackFields(), fields{"offset": 0}),
		"no receipt":         with(mine[1].ackFields(), fields{"extraInfo": ""}),
	} {
		t.Log(name)
		c.call(requestAck, bad, nil, codeNoMessage)
		c.call(requestRenewal, with(bad, fields{"invisibleTime": 1}), nil, codeNoMessage)
	}
	c.call(requestAck, with(last.ackFields(), fields{"consumerGroup": "none"}), nil, codeNoGroup)
	c.call(requestRenewal, with(last.ackFields(), fields{"invisibleTime": math.MaxInt64}), nil, codeSystemError)
	c.call(requestBatchAck, nil, batchAckOf(expired, theirs[1]), codeNoMessage)
	c.call(requestBatchAck, nil, []byte(`{"acks":[]}`), codeSystemError)
	huge := batchAck{Group: "g", Topic: "t", Retry: "0", Token: 1000, Offsets: slices.Repeat([]byte{0xff}, maxBatchMessages)}
	c.call(requestBatchAck, nil, must(json.Marshal(object{"acks": []batchAck{huge}})), codeSystemError)
	equal(t, "position", s.cursor(q).Offset, 0)
	c.popNothing(nil)

	// Every lease still stands, and a stale receipt in a batch does not hold up the others.
	c.ack(last, codeSuccess)
	c.call(requestBatchAck, nil, batchAckOf(mine[0], expired, mine[1]), codeNoMessage)
	equal(t, "position", s.cursor(q).Offset, 3)
}

func TestAnOrderlyPopHoldsUpOnlyItsKeys(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	c := s.dial()
	s.createTopic("t")
	for _, body := range []string{"a1", "a2", "b1", "b2"} {
		c.send(body, "__SHARDINGKEY", body[:1])
	}
	one := fields{"order": true, "maxMsgNums": 1}
	a, b := c.pop("a1", one)[0], c.pop("b1", one)[0]
	c.popNothing(one)
	c.ack(b, codeSuccess)
	c.pop("b2", one)
	c.renew(a, 1)
	c.ack(c.pop("a1+", one)[0], codeSuccess)
	c.pop("a2", one)
}

func TestPoppersWithDifferentFiltersLoseNothing(t *testing.T) {
	t.Parallel()
	s := startWithLinger(t, 50*time.Millisecond)
	q, a, b := s.createTopic("t"), s.dial(), s.dial()
	byTag, byCondition := fields{"exp": "a"}, fields{"expType": "SQL92", "exp": "TAGS = 'b'"}
	a.call(requestPop, popFields(fields{"expType": "SQL92", "exp": "TAGS ="}), nil, codeBadFilter)
	a.heartbeat("one", codeSuccess, pushConsumer("g", "t", "a"))
	waiting := a.post(requestPop, popFields(byTag), nil)
	s.awaitPops(1)
	b.heartbeat("two", codeSuccess, sqlConsumer("TAGS = 'b'")) // after that pop began

	a.sendTagged("b", "nobody's", "a")
	a.ack(a.popped(waiting, "a")[0], codeSuccess)
	b.ack(b.pop("b", byCondition)[0], codeSuccess)
	equal(t, "position", s.cursor(q).Offset, 3)

	a.sendTagged("b")
	a.post(requestPop, popFields(byTag), nil)
	b.unregister()
	eventually(t, "the group goes on", func() bool { return s.cursor(q).Offset == 4 })
	equal(t, "dead letters", bodies(a.call(11, pullFields("audit", "%DLQ%g", 0, pullHasFilter), nil, codeSuccess)), "b")
}

func TestAPoppedMessageIsGivenUpAndRedriven(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.createTopic("t")
	s.setGroup(map[string]string{broker.MaxRetriesAttribute: "1"})
	c := s.dial()
	c.send("hard")
	c.renew(c.pop("hard", nil)[0], 1)
	c.renew(c.pop("hard+", nil)[0], 1)
	waiting := c.post(requestPop, popFields(nil), nil)
	eventually(t, "a dead letter is redriven", func() (redriven bool) {
		_ = s.session.Redrive(t.Context(), broker.DeadLetterFilter{Group: "g"}, 0, func(_ *broker.DeadLetter, err error) error {
			redriven = err == nil
			return nil
		})
		return redriven
	})
	c.renew(c.popped(waiting, "hard")[0], 1)
	c.call(requestBatchAck, nil, batchAckOf(c.pop("hard+", nil)...), codeSuccess)
	equal(t, "position among the retries", s.cursor(broker.Queue{Topic: must(s.session.Topic("%RETRY%g"))}).Offset, 1)
	c.call(requestPop, popFields(fields{"topic": "%RETRY%g"}), nil, codeDenied)
}

func TestAGroupsDelaysOverruleAPushConsumers(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.createTopic("t")
	s.setGroup(map[string]string{broker.RetryDelaysAttribute: "1ms,1h"})
	c := s.dial()
	c.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	c.send("hard")
	c.renew(c.pop("hard", nil)[0], 600_000)
	second := c.call(requestRenewal, with(c.pop("hard+", nil)[0].ackFields(), fields{"invisibleTime": 1}), nil, codeSuccess)
	equal(t, "second wait", number(second, "invisibleTime"), time.Hour.Milliseconds())
}

func TestAPauseAndARateLimitHoldPops(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.createTopic("t")
	c := s.dial()
	c.popNothing(nil)
	group := must(s.session.Group("g"))
	waiting := c.post(requestPop, popFields(nil), nil)
	s.awaitPops(1)
	must(s.session.PauseGroup(t.Context(), group, broker.PauseRequest{}))
	large := strings.Repeat("x", 10_000)
	c.send(large)
	c.reply(waiting, codeDenied)
	equal(t, "error", s.session.ResumeGroup(t.Context(), must(s.session.Group("g"))), nil)

	limit := func(rate int64) {
		_, _, err := s.options.Broker.Session(auth.Principal{}).EditLimit(t.Context(), broker.Subject{Kind: catalog.TopicSubject, Name: "t"},
			broker.LimitEdit{catalog.ReadBytes: rate}, false)
		equal(t, "error", err, nil)
	}
	limit(100)
	c.pop(large, nil)
	c.send("next")
	c.popNothing(nil)
	waiting = c.post(requestPop, popFields(nil), nil)
	limit(0)
	c.popped(waiting, "next")
}

func TestWaitingPopsAreCheapAndEndWithTheirConsumer(t *testing.T) {
	t.Parallel()
	const pops = 3000
	s := startServer(t)
	s.createTopic("t")
	leaver, closer, c := s.dial(), s.dial(), s.dial()
	leaver.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	left := leaver.post(requestPop, popFields(fields{"pollTime": 60_000}), nil)
	for range pops {
		closer.post(requestPop, popFields(fields{"pollTime": 60_000}), nil)
	}
	s.awaitPops(pops + 1)
	leaver.unregister()
	leaver.reply(left, codeUnavailable)
	closer.socket.Close()
	s.awaitPops(0)
	c.send("m")
	c.pop("m", nil)

	waiting := c.post(requestPop, popFields(fields{"pollTime": 100}), nil)
	s.awaitPops(1)
	equal(t, "error", s.session.DeleteGroup(t.Context(), "g"), nil)
	c.await(func(f *remoting.Frame) bool { return f.Opaque == waiting })
}

func TestPopsAreRefusedWhenTheirMemoryIsUsedUp(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(l *limits) { l.stateBytes = waitingPopBytes * 3 / 2 })
	s.createTopic("t")
	c := s.dial()
	waiting := c.post(requestPop, popFields(nil), nil)
	c.call(requestPop, popFields(nil), nil, codeBusy)
	c.send("m")
	c.popped(waiting, "m")
}

func (c *client) assigned(id, topic, strategy string) string {
	c.t.Helper()
	var body struct{ MessageQueueAssignments []assignment }
	ask := object{"topic": topic, "consumerGroup": "g", "clientId": id, "strategyName": strategy, "messageModel": "CLUSTERING"}
	_ = must(0, json.Unmarshal(c.call(400, nil, must(json.Marshal(ask)), codeSuccess).Body, &body))
	var all []string
	for _, a := range body.MessageQueueAssignments {
		all = append(all, fmt.Sprintf("%s %s/%d", a.Mode, a.Queue.BrokerName, a.Queue.Number))
	}
	return strings.Join(all, ", ")
}

func (c *client) setMode(topic, mode string, wantCode int32) {
	c.t.Helper()
	c.call(401, nil, must(json.Marshal(object{"topic": topic, "consumerGroup": "g", "mode": mode})), wantCode)
}

func TestQueuesAreAssignedByTheGroupsMode(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	a, b := s.dial(), s.dial()
	a.putTopic(3)
	b.heartbeat("b", codeSuccess, pushConsumer("g", "t", "*"))
	a.heartbeat("a", codeSuccess, pushConsumer("g", "t", "*"))
	equal(t, "a's run", a.assigned("a", "t", "AVG"), "PULL plaitmq-0/0, PULL plaitmq-0/1")
	equal(t, "a's turns", a.assigned("a", "t", "AVG_BY_CIRCLE"), "PULL plaitmq-0/0, PULL plaitmq-0/2")
	equal(t, "a stranger's", a.assigned("c", "t", "AVG"), "")
	equal(t, "of POP's retry topic", a.assigned("a", "%RETRY%g_t", "AVG"), "")
	a.call(400, nil, []byte(`{"topic":"t","consumerGroup":"g","clientId":"a","strategyName":"MINE"}`), codeUnsupported)

	a.setMode("none", modePop, codeNoTopic)
	a.setMode("%RETRY%g", modePop, codeDenied)
	a.setMode("t", "PEEK", codeSystemError)
	a.setMode("t", modePop, codeSuccess)
	a.call(200, nil, []byte(`{"groupName":"g"}`), codeSuccess)
	equal(t, "popping", b.assigned("b", "t", "AVG"), "POP plaitmq-0/-1")
	a.setMode("t", modePull, codeSuccess)
	equal(t, "pulling again", b.assigned("b", "t", "AVG"), "PULL plaitmq-0/2")
}

func TestLeasesOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	nodes[0].dial().putTopic(1)
	nodes[0].dial().setMode("t", modePop, codeSuccess)
	q := broker.Queue{Topic: must(nodes[0].session.Topic("t"))}
	at := slices.IndexFunc(nodes, func(n *testNode) bool { return n.options.Broker.Leads(q) })
	leader, other := nodes[at].dialLane(q.Lane()), nodes[(at+1)%3]
	c := other.dialLane(q.Lane())
	equal(t, "assigned", c.assigned("id", "t", "AVG"), "POP plaitmq-0/-1, POP plaitmq-1/-1, POP plaitmq-2/-1")
	c.sendTagged("acked", "held", "failed")
	lent := leader.pop("acked held failed", nil)
	c.ack(lent[0], codeSuccess)
	other.dialLane((q.Lane()+1)%3).ack(lent[1], codeNoMessage)

	nodes[at].stop()
	eventually(t, "another node leads", func() bool {
		return other.options.Broker.Leads(q) || nodes[(at+2)%3].options.Broker.Leads(q)
	})
	c.popNothing(nil)
	c.ack(lent[1], codeSuccess)
	c.renew(lent[2], 1)
	c.ack(c.pop("failed+", nil)[0], codeSuccess)
	equal(t, "position", other.cursor(q).Offset, 3)
}

// FuzzReceipt requires that what is accepted could have been issued, and means the same when written again.
func FuzzReceipt(f *testing.F) {
	f.Add([]byte("7 1700000000000 60000 123456 0 plaitmq-0 3 9"))
	f.Add([]byte("0 1 1 2147483647 1 plaitmq-2 0 0 4"))
	f.Add([]byte("0 1 1 999 2  -1 9223372036854775808"))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := parseReceipt(text)
		if err != nil {
			equal(t, "code", wireCode(err), codeNoMessage)
			return
		}
		if int64(uint32(r.token)) != r.token || r.token == 0 || r.offset < 0 {
			t.Fatalf("%q gives %+v", text, r)
		}
		equal(t, "read again", must(parseReceipt(r.appendTo(nil, 0))), r)
	})
}

// FuzzBatchAck requires a bounded batch of acks, each of a place that could exist.
func FuzzBatchAck(f *testing.F) {
	s := startServer(f)
	s.createTopic("t")
	must(s.session.EnsureGroup(f.Context(), "g"))
	f.Add([]byte(`{"acks":[{"c":"g","t":"t","r":"0","so":5,"q":0,"rq":4000,"b":"BQE="}]}`))
	f.Add([]byte(`{"acks":[{"c":"g","t":"t","r":"0","so":9223372036854775807,"q":0,"rq":4000,"b":"BQE="}]}`))
	c := &conn{server: s.Server, session: s.session}
	f.Fuzz(func(t *testing.T, body []byte) {
		group, changes, err := c.parseBatchAck(body)
		impossible := func(c broker.LeaseChange) bool { return c.Offset < 0 || c.Token == 0 || c.Action != broker.AckLease }
		if err == nil && (group == nil || len(changes) > maxBatchMessages || slices.ContainsFunc(changes, impossible)) {
			t.Fatalf("%q gives %+v", body, changes)
		}
	})
}
