package rocketmq

import (
	"bytes"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func TestAMemberNeedsAndKeepsItsRights(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("app", readT, readG)
	s.newUser("colleague", readG)
	members := func() int { return len(s.options.Presence.Members("g")) }
	broadcaster := pushConsumer("g", "t", "*")
	broadcaster.MessageModel = "BROADCASTING"
	colleague := s.dialAs("colleague")
	colleague.heartbeat("colleague", codeDenied, broadcaster)
	equal(t, "members", members(), 0)

	c, data := s.dialAs("app"), pushConsumer("g", "t", "*")
	data.Subscriptions = append(data.Subscriptions, subscriptionData{Topic: "%RETRY%g_t", Expression: "*", Kind: "TAG"})
	c.heartbeat("app", codeSuccess, data)
	contains(t, colleague.call(203, fields{"consumerGroup": "g"}, nil, codeSuccess).Body, `"subscriptionTable":{}`)
	pull := c.post(11, pullFields("g", "t", 0, pullLongPolls), nil)
	s.awaitParked(1)
	must(s.session.Revoke(t.Context(), "app", readT))
	c.reply(pull, codeDenied)
	eventually(t, "the member has left", func() bool { return members() == 0 })
}

func TestOnlyItsProducersAreAskedAboutAHalfMessage(t *testing.T) {
	t.Parallel()
	s, transact := startSecured(t), auth.Grant{Actions: auth.Write, On: auth.Transaction("producers")}
	s.newUser("app", writeT, transact)
	s.newUser("writer", writeT)
	s.newUser("elsewhere", transact, readT)
	writer, elsewhere, app := s.dialAs("writer"), s.dialAs("elsewhere"), s.dialAs("app")
	for _, c := range []*client{writer, elsewhere} {
		c.call(34, nil, []byte(`{"clientID":"`+c.user+`","producerDataSet":[{"groupName":"producers"}]}`), codeSuccess)
	}
	half := []string{"TRAN_MSG", "true", "PGROUP", "producers", "UNIQ_KEY", "id"}
	writer.call(requestSendShort, sendFields("t", half...), nil, codeDenied)
	app.send("undecided", half...)
	for range 3 { // every member's turn
		app.notice(requestCheck)
	}
	for _, c := range []*client{writer, elsewhere} {
		c.call(305, nil, nil, codeSuccess)
		equal(t, "frames for "+c.user, len(c.received), 0)
	}
	equal(t, "producers", len(s.options.Presence.Producers("producers")), 2)
	must(s.session.Revoke(t.Context(), "app", transact))
	eventually(t, "the producer has left", func() bool { return len(s.options.Presence.Producers("producers")) == 1 })
}

func TestAReplyGoesToTheUserWhoAsked(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("asker", writeT)
	s.newUser("other", writeT)
	s.newUser("server", readT, readG, auth.Grant{Actions: auth.Write, On: auth.Topic(replyTopic)})
	asker, other, server := s.dialAs("asker"), s.dialAs("other"), s.dialAs("server")
	asker.send("question", propertyReplyTo, "id")
	address := primitive.DecodeMessage(server.call(11, pullFields("g", "t", 0, 0), nil, codeSuccess).Body)[0].GetProperty(propertyReplyTo)
	other.send("the same id", propertyReplyTo, "id")
	other.send("the same address", propertyReplyTo, address)
	reply := sendFields(replyTopic, propertyReplyTo, address)
	other.call(325, reply, []byte("not its answer"), codeDenied)
	server.call(325, reply, []byte("answer"), codeSuccess)
	equal(t, "reply", string(asker.notice(requestPushReply).Body), "answer")
}

func TestTheFirstTraceNeedsOnlyTheRightToWrite(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("app", writeT)
	c := s.dialAs("app")
	c.call(requestSendShort, sendFields(traceTopic), nil, codeDenied)
	equal(t, "created", s.session.KnownTopic(traceTopic) != nil, false)
	must(s.session.Grant(t.Context(), "app", auth.Grant{Actions: auth.Write, On: auth.Topic(traceTopic)}))
	c.call(requestSendShort, sendFields(traceTopic), nil, codeSuccess)
}

func TestAUsersRateLimitHoldsWhateverItsProducerGroup(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("app", writeT)
	_, _, err := s.session.EditLimit(t.Context(), broker.Subject{Kind: catalog.UserSubject, Name: "app"}, broker.LimitEdit{catalog.SentBytes: 100}, false)
	equal(t, "error", err, nil)
	c, body := s.dialAs("app"), bytes.Repeat([]byte("x"), 10_000)
	c.post(requestSendShort, sendFields("t"), body)
	contains(t, c.call(requestSendShort, with(sendFields("t"), fields{"a": "another"}), body, codeBusy).Remark, `user "app"`)
}
