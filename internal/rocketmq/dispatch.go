package rocketmq

import (
	"context"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// Request codes that are named outside the table.
const (
	requestRoute      = 105
	requestSend       = 10
	requestSendShort  = 310
	requestSendBatch  = 320
	requestSendBack   = 36
	requestMembers    = 38
	requestCheck      = 39  // to clients
	requestRebalance  = 40  // to clients
	requestSetOffsets = 220 // to clients
	requestPositions  = 221 // to clients
	requestClientInfo = 307 // to clients, and from tools
	requestConsume    = 309 // to clients, and from tools
	requestPushReply  = 326 // to clients
)

func isSend(code int32) bool {
	return code == requestSend || code == requestSendShort || code == requestSendBatch
}

// requestKind is one row of the protocol.
type requestKind struct {
	code int32
	name string
	port port
	// take runs on the reading goroutine, and borrows the frame.
	take func(*conn, *remoting.Frame)
	use  string // for the manual
}

var requestKinds = []requestKind{
	{requestRoute, "route", nameServerPort, queued((*conn).route), "A topic's route; also `TBW102`, the cluster's name and each broker's name"},
	{106, "cluster_info", nameServerPort, synced((*conn).clusterInfo), "`clusterList`, and every command with `-c`"},
	{206, "topic_list", nameServerPort, synced((*conn).topicList), "`topicList`"},
	{224, "cluster_topic_list", nameServerPort, synced((*conn).clusterTopicList), "The topics of a cluster"},
	{304, "system_topic_list", nameServerPort, atOnce((*conn).systemTopics), "The names that are not users' topics"},
	{216, "delete_route", nameServerPort, queued((*conn).deleteTopic), "`deleteTopic`; deletes the topic itself"},
	{100, "put_value", nameServerPort, queued((*conn).putValue), "`updateKvConfig`, `updateOrderConf`, `updateTopic -o`"},
	{101, "get_value", nameServerPort, synced(monitoring((*conn).value)), "One key-value setting; `updateOrderConf -m get`"},
	{102, "delete_value", nameServerPort, queued((*conn).deleteValue), "`deleteKvConfig`, `updateOrderConf -m delete`"},
	{219, "list_values", nameServerPort, synced(monitoring((*conn).values)), "The key-value settings of a namespace"},
	{319, "nameserver_settings", nameServerPort, atOnce(monitoring((*conn).nameServerSettings)), "`getNamesrvConfig`"},

	{requestSend, "send", brokerPort, (*conn).send, "A send"},
	{requestSendShort, "send_v2", brokerPort, (*conn).send, "A send with short field names"},
	{requestSendBatch, "send_batch", brokerPort, (*conn).send, "A batch to one queue, stored whole or not at all"},
	{37, "end_transaction", brokerPort, (*conn).takeVerdict, "Commits or rolls back a half message"},
	{370, "recall", brokerPort, sideBySide((*conn).recall), "Cancels a timer"},
	{requestSendBack, "send_back", brokerPort, sideBySide((*conn).sendBack), "Schedules a retry, or makes a dead letter"},
	{324, "reply", brokerPort, (*conn).takeReply, "Hands a reply to the client that made the request"},
	{325, "reply_v2", brokerPort, (*conn).takeReply, "A reply with short field names"},
	{11, "pull", brokerPort, (*conn).pull, "A pull, with long polling and filters; `printMsg`, `consumeMessage`, `queryMsgByOffset`"},
	{361, "lite_pull", brokerPort, (*conn).pull, "The pull of a 5.x lite pull consumer"},

	{400, "assignment", brokerPort, synced((*conn).assignQueues), "The queues of a consumer with `clientRebalance=false`, and whether to pull or [pop](#pop) them"},
	{401, "set_consume_mode", brokerPort, queued((*conn).setConsumeMode), "`setConsumeMode`"},
	{200050, "pop", brokerPort, (*conn).takePop, "Lends messages, with long polling and filters, in order by key if asked"},
	{200051, "ack", brokerPort, (*conn).takeAck, "Settles a popped message"},
	{200151, "batch_ack", brokerPort, (*conn).takeBatchAck, "Settles several"},
	{200053, "change_invisible_time", brokerPort, (*conn).takeRenewal, "Sets when a popped message comes back, and gives a new receipt"},

	{34, "heartbeat", brokerPort, urgent((*conn).heartbeat), "Joins groups and creates them; any change is announced to the members at once"},
	{35, "unregister", brokerPort, urgent((*conn).unregister), "Leaves a group"},
	{requestMembers, "consumer_list", brokerPort, queued((*conn).consumerList), "The client ids that share a group's queues"},
	{46, "check_filter", brokerPort, atOnce((*conn).checkFilter), "Says why a filter does not parse"},
	{41, "lock", brokerPort, queued((*conn).lock), "Takes or renews queue locks for an orderly consumer"},
	{42, "unlock", brokerPort, queued((*conn).unlock), "Releases queue locks"},

	{14, "group_offset", brokerPort, queued((*conn).groupOffset), "A group's position, or where a new group starts"},
	{15, "commit", brokerPort, (*conn).takeCommit, "Stores a group's position"},
	{29, "offset_by_time", brokerPort, queued((*conn).offsetByTime), "The offset at a time"},
	{30, "max_offset", brokerPort, queued((*conn).maxOffset), "A queue's end"},
	{31, "min_offset", brokerPort, queued((*conn).minOffset), "A queue's start"},
	{32, "earliest_time", brokerPort, queued((*conn).earliestTime), "When a queue's first message was stored"},
	{222, "reset_offsets", brokerPort, queued((*conn).resetOffsets), "`resetOffsetByTime`, `skipAccumulatedMessage`; with or without live members"},
	{314, "clone_offsets", brokerPort, synced((*conn).cloneOffsets), "Resets a group to the positions of another"},
	{12, "find_by_key", brokerPort, queued((*conn).findByKey), "`queryMsgByKey`, `queryMsgByUniqueKey`, `queryMsgTraceById`"},
	{33, "find_by_id", brokerPort, queued((*conn).findByID), "`queryMsgById`"},

	{17, "put_topic", brokerPort, queued((*conn).putTopic), "`updateTopic`, `updateTopicPerm`"},
	{18, "put_topics", brokerPort, synced((*conn).putTopics), "`updateTopicList`"},
	{215, "delete_topic", brokerPort, queued((*conn).deleteTopic), "`deleteTopic`"},
	{5002, "delete_topics", brokerPort, queued((*conn).deleteTopics), "Deletes a list of topics"},
	{351, "topic_config", brokerPort, synced((*conn).topicConfig), "One topic's settings"},
	{21, "topic_configs", brokerPort, synced((*conn).topicConfigs), "Every topic's settings; `exportMetadata`"},
	{305, "system_topics", brokerPort, atOnce((*conn).systemTopics), "As 304"},
	{202, "topic_status", brokerPort, synced((*conn).topicStatus), "`topicStatus`"},
	{300, "topic_groups", brokerPort, synced((*conn).topicGroups), "The groups that read a topic"},
	{200, "put_group", brokerPort, queued((*conn).putGroup), "`updateSubGroup`"},
	{225, "put_groups", brokerPort, queued((*conn).putGroups), "`updateSubGroupList`"},
	{207, "delete_group", brokerPort, queued((*conn).deleteGroup), "`deleteSubGroup`"},
	{5003, "delete_groups", brokerPort, queued((*conn).deleteGroups), "Deletes a list of groups"},
	{353, "group_ban", brokerPort, synced((*conn).groupBan), "Shows or changes whether a group may read a topic"},
	{352, "group_config", brokerPort, synced((*conn).groupConfig), "One group's settings"},
	{201, "group_configs", brokerPort, synced((*conn).groupConfigs), "Every group's settings and bans; `getConsumerConfig`, `exportMetadata`"},
	{208, "group_progress", brokerPort, synced((*conn).groupProgress), "`consumerProgress`, `cloneGroupOffset`"},
	{317, "all_progress", brokerPort, synced((*conn).allProgress), "`brokerConsumeStats`"},
	{43, "all_offsets", brokerPort, synced((*conn).allOffsets), "Every group's positions"},
	{303, "time_spans", brokerPort, synced((*conn).timeSpans), "The times that a topic's queues span, and where in them a group is"},
	{343, "group_topics", brokerPort, synced((*conn).groupTopics), "The topics that a group reads"},
	{345, "group_subscription", brokerPort, queued((*conn).groupSubscription), "A connected group's filter on a topic"},
	{requestClientInfo, "running_info", brokerPort, sideBySide((*conn).runningInfo), "`consumerStatus`, `consumerProgress -s`; answered by the consumer"},
	{223, "consumer_positions", brokerPort, sideBySide((*conn).consumerPositions), "The positions that members hold in memory; answered by them"},
	{requestConsume, "consume_directly", brokerPort, sideBySide((*conn).consumeDirectly), "`queryMsgById -g -d`, and the dashboard's resend; answered by the consumer"},
	{203, "consumer_connections", brokerPort, queued((*conn).consumerConnections), "`consumerConnection`"},
	{204, "producer_connections", brokerPort, queued((*conn).producerConnections), "`producerConnection`"},
	{328, "producer_list", brokerPort, queued((*conn).producerList), "`producer`"},
	{315, "traffic", brokerPort, synced((*conn).trafficStats), "`statsAll`, `exportMetrics`"},
	{26, "broker_settings", brokerPort, queued(monitoring((*conn).brokerSettings)), "`getBrokerConfig`, `exportConfigs`"},
	{28, "broker_status", brokerPort, queued(monitoring((*conn).brokerStatus)), "`brokerStatus`, `clusterList`"},

	{3001, "create_user", brokerPort, synced((*conn).createUser), "`createUser`"},
	{3002, "update_user", brokerPort, queued((*conn).updateUser), "`updateUser`"},
	{3003, "delete_user", brokerPort, queued((*conn).deleteUser), "`deleteUser`"},
	{3004, "get_user", brokerPort, synced((*conn).getUser), "`getUser`"},
	{3005, "list_users", brokerPort, synced((*conn).listUsers), "`listUser`"},
	{3006, "create_acl", brokerPort, queued((*conn).putACL), "`createAcl`"},
	{3007, "update_acl", brokerPort, queued((*conn).putACL), "`updateAcl`"},
	{3008, "delete_acl", brokerPort, queued((*conn).deleteACL), "`deleteAcl`"},
	{3009, "get_acl", brokerPort, synced((*conn).getACL), "`getAcl`"},
	{3010, "list_acls", brokerPort, synced((*conn).listACLs), "`listAcl`"},
}

// kindByCode holds positions in requestKinds. Codes are sparse: those of POP begin at 200,050.
var kindByCode = func() map[int32]int {
	positions := make(map[int32]int, len(requestKinds))
	for i, kind := range requestKinds {
		positions[kind.code] = i
	}
	return positions
}()

// handleFrame fails only if the connection must close.
func (c *conn) handleFrame(data []byte) error {
	f := &c.frame
	if err := f.Decode(data); err != nil {
		return err
	}
	if f.Flag&remoting.FlagResponse != 0 {
		c.questions.take(f)
		return nil
	}
	if c.server.requiresLogin {
		if err := c.checkSignature(f); err != nil {
			return c.turnAway(f, err)
		}
	}
	position, known := kindByCode[f.Code]
	if !known {
		c.server.metrics.unknown.Inc()
		c.refuse(f.Header, fmt.Errorf("%w: request code %d", errUnsupported, f.Code))
		return nil
	}
	c.server.metrics.requests[position].Inc()
	if kind := &requestKinds[position]; kind.port == c.port {
		kind.take(c, f)
	} else {
		c.refuse(f.Header, fmt.Errorf("%w on the %s port: request code %d goes to the %s port",
			errUnsupported, c.port, f.Code, kind.port))
	}
	return nil
}

// handler answers a request that is not on the path of a message.
type handler func(*conn, context.Context, *request) (response, error)

// atOnce is for handlers that never wait and whose replies are small.
func atOnce(handle handler) func(*conn, *remoting.Frame) {
	return func(c *conn, f *remoting.Frame) { c.answer(c.server.ctx, newRequest(f), handle) }
}

// queued is for the others. They run in the order of their arrival.
func queued(handle handler) func(*conn, *remoting.Frame) {
	return func(c *conn, f *remoting.Frame) { c.enqueue(&c.control, newRequest(f), handle) }
}

// urgent is queued for changes of membership, which wait behind no other request.
func urgent(handle handler) func(*conn, *remoting.Frame) {
	return func(c *conn, f *remoting.Frame) { c.enqueue(&c.heartbeats, newRequest(f), handle) }
}

// sideBySide is for requests that each wait for a commit or another node, and have no order.
func sideBySide(handle handler) func(*conn, *remoting.Frame) {
	return func(c *conn, f *remoting.Frame) { c.enqueue(&c.unordered, newRequest(f), handle) }
}

// synced is queued for answers that should show what was just changed through another node.
func synced(handle handler) func(*conn, *remoting.Frame) {
	return queued(func(c *conn, ctx context.Context, r *request) (response, error) {
		_ = c.sync(ctx) // what the node has will do
		return handle(c, ctx, r)
	})
}

func (c *conn) enqueue(queue *serial, r *request, handle handler) {
	// So that others cannot crowd out a connection's heartbeat, this much is always allowed.
	const allowanceBytes = 8 << 10
	pool := c.server.budgets.control
	held, ok := queue.admit(r.bytes)
	if ok && held <= allowanceBytes {
		pool.Charge(r.bytes)
	} else if ok && !pool.TryTake(r.bytes) {
		queue.finished(r.bytes)
		ok = false
	}
	if !ok {
		c.refuse(r.Header, fmt.Errorf("%w: too many requests are waiting; try again", errBusy))
		return
	}
	queue.add(func() {
		c.out.WaitBelow(busyBacklogBytes)
		ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.request)
		defer cancel()
		c.answer(ctx, r, handle)
		pool.Give(r.bytes)
		queue.finished(r.bytes)
	})
}
