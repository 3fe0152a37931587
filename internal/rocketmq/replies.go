package rocketmq

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// replyTopic has a route and nothing else: a reply goes to a waiting client, and is not stored.
const replyTopic = clusterName + "_REPLY_TOPIC"

const propertyCluster, propertyReplyTo = "CLUSTER", "REPLY_TO_CLIENT"

// noteRequest names the cluster, from which a consumer makes the reply's topic, and
// remembers the way back.
func (c *conn) noteRequest(m *format.Sent) {
	// One that names the cluster already is being passed on, by a client that is not its requester.
	if client := m.Properties.ReplyTo; len(client) <= maxClientIDBytes && m.Properties.Get(propertyCluster) == nil {
		address := borrow(client)
		if c.server.requiresLogin { // or one user could claim another's client id, and get its replies
			address = c.session.Principal().User + "/" + address
			m.Properties.Set(propertyReplyTo, address)
		}
		if address != c.requester {
			c.server.requesters.CompareAndDelete(c.requester, c)
			c.requester = strings.Clone(address)
		}
		c.server.requesters.Store(c.requester, c)
	}
	m.Properties.Set(propertyCluster, clusterName)
}

// pushedReply travels between nodes.
type pushedReply struct {
	Fields map[string]string
	Body   []byte
}

func (c *conn) takeReply(f *remoting.Frame) {
	var h sendHeader
	if err := cmp.Or(c.session.May(auth.Write, auth.Topic(replyTopic)), c.readSend(f, &h)); err != nil {
		c.refuse(f.Header, err)
		return
	}
	r, m, text := newRequest(f), &h.message, func(n int64) string { return strconv.FormatInt(n, 10) }
	client, queue := string(m.Properties.ReplyTo), text(max(h.queueNumber, 0))
	fields := map[string]string{
		"producerGroup": "-", "topic": string(h.topic), "defaultTopic": templateTopic, "defaultTopicQueueNums": text(h.defaultQueues),
		"queueId": queue, "sysFlag": text(int64(m.SysFlag)), "bornTimestamp": text(m.BornAtMs), "flag": text(int64(m.Flag)),
		"properties": string(m.Properties.Text()), "reconsumeTimes": text(int64(m.ReconsumeTimes)), "unitMode": "false",
		"bornHost": c.remote.String(), "storeHost": netip.AddrPortFrom(c.local, 0).String(), "storeTimestamp": text(time.Now().UnixMilli()),
	}
	c.enqueue(&c.unordered, r, func(c *conn, ctx context.Context, r *request) (response, error) {
		reply, err := json.Marshal(pushedReply{fields, r.body})
		if err == nil && c.server.options.Broker.Deliver(ctx, &broker.Parcel{To: client, Reply: reply}) == 0 {
			err = fmt.Errorf("the client %.300q, which made the request, is not connected", client)
		}
		return response{fields: map[string]string{"msgId": "0", "queueId": queue, "queueOffset": "0"}}, err
	})
}

// handOver is the server's broker.Courier.
func (s *Server) handOver(parcel *broker.Parcel) int {
	if parcel.Reply == nil {
		return s.sendChecks(parcel)
	}
	var reply pushedReply
	c, here := s.requesters.Load(parcel.To)
	if here && json.Unmarshal(parcel.Reply, &reply) == nil && c.(*conn).ask(requestPushReply, remoting.FlagOneWay, response{fields: reply.Fields, body: reply.Body}) {
		return 1
	}
	return 0
}
