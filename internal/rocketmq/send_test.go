package rocketmq

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

func TestMessageSurvivesBothHeaderFormats(t *testing.T) {
	for _, headerFormat := range []remoting.Format{remoting.JSON, remoting.Binary} {
		s := startServer(t)
		c := s.dial()
		c.header.Format = headerFormat
		f := with(sendFields("ns%orders", "UNIQ_KEY", "ID1", "KEYS", "k1 k2", "TAGS", "paid", "note", `"é\😀`), fields{"e": 6, "h": -7})
		sent := c.call(requestSendShort, f, []byte("body"), codeSuccess)
		equal(t, "a queue past the new topic's four", number(sent, "queueId"), 2)

		pulled := c.call(11, with(pullFields("g", "ns%orders", 0, pullHasFilter), fields{"queueId": 2}), nil, codeSuccess)
		m := primitive.DecodeMessage(pulled.Body)[0]
		equal(t, "size", int(m.StoreSize), len(pulled.Body))
		equal(t, "topic", m.Topic, "ns%orders")
		equal(t, "property", m.GetProperty("note"), `"é\😀`)
		equal(t, "flag", m.Flag, -7)
		equal(t, "born at", m.BornTimestamp, 1700000000000)
		equal(t, "born host", m.BornHost, c.socket.LocalAddr().String())
		equal(t, "store host", m.StoreHost, s.options.Lanes[0].Addr().String())
		equal(t, "id", m.OffsetMsgId, string(sent.Get("msgId")))

		equal(t, "by id", bodies(c.call(33, fields{"offset": m.CommitLogOffset}, nil, codeSuccess)), "body")
		for _, key := range []string{"ID1", "k2"} {
			equal(t, "by key", bodies(c.call(12, fields{"topic": "ns%orders", "key": key}, nil, codeSuccess)), "body")
		}
		c.call(12, fields{"topic": "ns%orders", "key": "k"}, nil, codeNotFound)
		c.call(33, fields{"offset": m.CommitLogOffset + 1}, nil, codeNotFound)
	}
}

func TestPipelinedSendsKeepTheirOrder(t *testing.T) {
	c := startServer(t).dial()
	const count = 600
	var frames []byte
	for i := range count {
		// Some fit in the read buffer, some straddle it and some exceed it.
		c.header.Flag = int32(i%2) * remoting.FlagOneWay
		frames = append(frames, c.encode(requestSendShort, sendFields("t"), make([]byte, 1+i*i*31%(90<<10)))...)
	}
	c.write(frames)
	for i := int32(0); i < count; i += 2 {
		equal(t, "offset", number(c.reply(i+1, codeSuccess), "queueOffset"), int64(i))
	}
	c.header.Flag = 0
	equal(t, "next offset", number(c.send("last"), "queueOffset"), count)
	equal(t, "replies to one-way sends", len(c.received), 0)
}

func batchOf(messages ...*primitive.Message) (body []byte) {
	for _, m := range messages {
		body = append(body, m.Marshal()...)
	}
	return body
}

func TestBatchIsStoredWholeOrNotAtAll(t *testing.T) {
	c := startServer(t).dial()
	a, b := primitive.NewMessage("t", []byte("a")), primitive.NewMessage("t", []byte("b"))
	delayed := primitive.NewMessage("t", []byte("late")).WithDelayTimeLevel(2)
	good := batchOf(a, b)
	for _, bad := range [][]byte{batchOf(a, delayed), good[:len(good)-1], nil, bytes.Repeat(batchOf(a), maxBatchMessages+1)} {
		c.call(requestSendBatch, sendFields("t"), bad, codeIllegalMessage)
	}
	sent := c.call(requestSendBatch, sendFields("t"), good, codeSuccess)
	equal(t, "ids", strings.Count(string(sent.Get("msgId")), ","), 1)
	equal(t, "stored", bodies(c.call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeSuccess)), "a b")
}

func TestRefusedSendsStoreNothing(t *testing.T) {
	s := startServer(t)
	c := s.dial()
	for _, f := range []fields{
		sendFields("t", "DELAY", "three"),
		sendFields("t", "TIMER_DELAY_SEC", strconv.Itoa(367*24*3600)),
		sendFields("t", "TIMER_DELAY_SEC", strconv.Itoa(1<<62)),
		sendFields("t", "TIMER_DELAY_MS", "soon"),
		sendFields("t", "TIMER_DELIVER_MS", strconv.Itoa(1<<50)),
		sendFields("t", "TRAN_MSG", "true"),
		sendFields("t", "TRAN_MSG", "true", "PGROUP", "p", "CHECK_IMMUNITY_TIME_IN_SECONDS", "long"),
		with(sendFields("t", "PGROUP", "p"), fields{"f": 8}),
		sendFields("t", "long", strings.Repeat("\x03", 33000)),
		with(sendFields("t"), fields{"f": 4}),
		with(sendFields("t"), fields{"f": 1}),
		sendFields(templateTopic),
		sendFields(""),
	} {
		c.call(requestSendShort, f, []byte("refused"), codeIllegalMessage)
	}
	c.call(requestSendShort, with(sendFields("t"), fields{"e": "x"}), nil, codeSystemError)
	limit := s.options.Broker.MaxMessageBytes()
	c.call(requestSendShort, sendFields("t"), make([]byte, limit+1), codeIllegalMessage)
	for _, code := range []int32{200052, -1, 105} {
		c.call(code, nil, nil, codeUnsupported)
	}

	largest := strings.Repeat("x", limit)
	equal(t, "first offset", number(c.send(largest, "DELAY", "0", "TIMER_DELIVER_MS", "1"), "queueOffset"), 0)
	equal(t, "largest body", bodies(c.call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeSuccess)), largest)
}

func TestASendBackThatFailsIsRefusedToJavaAndUnansweredForGo(t *testing.T) {
	s := startServer(t)
	c := s.dial()
	c.call(36, fields{"group": "g", "offset": 0}, nil, codeNotFound)
	c.header.Language = remoting.Go
	c.post(36, fields{"group": "g", "offset": 0}, nil)
	eventually(t, "it has failed", func() bool { return strings.Contains(s.log.String(), "gets no reply") })
	c.send("later")
	equal(t, "replies", len(c.received), 0)
}

func TestCloseAnswersEverySendThatItStores(t *testing.T) {
	s := startServer(t)
	q := s.createTopic("t")
	s.createTopic("idle")
	c, waiter := s.dial(), s.dial()
	parked := waiter.post(11, pullFields("g", "idle", 0, pullLongPolls), nil)
	s.awaitParked(1)
	c.write(bytes.Repeat(c.encode(requestSendShort, sendFields("t"), []byte("x")), 3000))
	c.reply(c.header.Opaque, codeSuccess)
	equal(t, "close", s.Close(), nil)

	answered := int64(1)
	for frame, err := c.readFrame(); err == nil; frame, err = c.readFrame() {
		equal(t, "code", frame.Code, codeSuccess)
		answered++
	}
	equal(t, "stored", must(s.session.Status(t.Context(), q)).End, answered)
	waiter.reply(parked, codeUnavailable)
}
