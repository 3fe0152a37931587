package access

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
)

// remotingRow's scene has a topic with one message, and a group with one member, which is also a producer.
type remotingRow struct {
	code         int32
	variant      string
	needs        []string
	fields, body string
	// before runs on the member's connection.
	before func(*remotingClient)
	// shows is what a reply must have. A list that lacks it counts as a refusal.
	shows string
}

// servedCodes is read from the manual, which another test holds to the server's own table.
var servedCodes = regexp.MustCompile("(?m)^\\| (\\d+) \\| (nameserver|broker) \\| `(\\w+)` \\|")

func TestRocketMQ(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/rocketmq.md")
	if err != nil {
		t.Fatal(err)
	}
	var rows []row
	for _, served := range servedCodes.FindAllStringSubmatch(string(manual), -1) {
		earlier := len(rows)
		for _, r := range remotingRows {
			if fmt.Sprint(r.code) == served[1] {
				rows = append(rows, r.row(served[3], served[2] == "nameserver"))
			}
		}
		if len(rows) == earlier {
			t.Errorf("request %s, %s, is served, and has no row", served[1], served[3])
		}
	}
	if len(rows) != len(remotingRows) {
		t.Errorf("%d rows are of no request in the manual", len(remotingRows)-len(rows))
	}
	runRows(t, startSecured(t), rows)
}

func (r remotingRow) row(kind string, toNameServer bool) row {
	prepare := func(s *scene) {
		s.CreateTopic(s.name, 1)
		member := s.dialRemoting(s.Broker, admin)
		member.must(34, "", heartbeatOf("member"))
		sendWith("KEYS\x01key\x02")(member)
		if r.before != nil {
			r.before(member)
		}
	}
	return row{name: kind + r.variant, needs: r.needs, prepare: prepare, try: func(s *scene, as user) error {
		address := s.Broker
		if toNameServer {
			address = s.NameServer
		}
		c := s.dialRemoting(address, as)
		defer c.conn.Close()
		reply, err := c.ask(r.code, r.fields, r.body)
		if err == nil && !bytes.Contains(reply.Body, []byte(s.expand(r.shows))) {
			err = fmt.Errorf("%w: the reply is %.300q", errDenied, reply.Body)
		}
		return err
	}}
}

func heartbeatOf(clientID string) string {
	return `{"clientID":"` + clientID + `","producerDataSet":[{"groupName":"$"}],` +
		`"consumerDataSet":[{"groupName":"$","subscriptionDataSet":[{"topic":"$","subString":"*","expressionType":"TAG"}]}]}`
}

// sendWith notes what the reply says of the message.
func sendWith(properties string) func(*remotingClient) {
	return func(c *remotingClient) {
		reply, notes := c.must(310, "a=$ b=$ e=0 i="+properties, "secret"), c.scene.notes
		notes["id"], notes["handle"] = string(reply.Get("msgId")), string(reply.Get("recallHandle"))
		locator, err := strconv.ParseInt(notes["id"][16:], 16, 64)
		c.scene.check(err)
		notes["locator"] = fmt.Sprint(locator)
	}
}

func popOne(c *remotingClient) {
	token := string(c.must(200050, popFields, "").Get("reviveQid"))
	c.scene.notes["token"], c.scene.notes["receipt"] = token, "0 1 60000 "+token+" 0 plaitmq-0 0 0"
}

func commitOne(c *remotingClient) { c.must(15, inQueue+" commitOffset=1", "") }

func putValue(c *remotingClient) {
	c.scene.dialRemoting(c.scene.NameServer, admin).must(100, "namespace=$ key=k value=v", "")
}

func createUser(c *remotingClient) {
	c.must(3001, "username=$", `{"password":"a password"}`)
	c.must(3006, "subject=User:$", aclBody)
}

const (
	inQueue    = "consumerGroup=$ topic=$ queueId=0"
	pullFields = inQueue + " queueOffset=0 maxMsgNums=1"
	popFields  = inQueue + " maxMsgNums=1 invisibleTime=60000 pollTime=10000"
	ackFields  = inQueue + " offset=0 extraInfo=<receipt> invisibleTime=60000"
	half       = "TRAN_MSG\x01true\x02PGROUP\x01$\x02"
	asking     = "REPLY_TO_CLIENT\x01$\x02"
	replying   = "i=REPLY_TO_CLIENT\x01admin/$\x02"
	locks      = `{"consumerGroup":"$","clientId":"c","mqSet":[{"brokerName":"plaitmq-0","topic":"$","queueId":0}]}`
	aclBody    = `{"policies":[{"entries":[{"resource":"Topic:$","actions":["Pub"],"decision":"Allow"}]}]}`
	// oneInBatch is a size, three words that are not read, and an empty body and properties.
	oneInBatch = "\x00\x00\x00\x16" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00"
)

// To see a thing, any grant on it will do.
var (
	toSend, toRead, toConsume = []string{"write topic $"}, []string{"read topic $"}, []string{"read topic $", "read group $"}
	toTransact                = []string{"write topic $", "write transaction $"}
	toSeeTopic, toSeeGroup    = toSend, []string{"read group $"}
	toSeeBoth                 = []string{"write topic $", "read group $"}
	toManageTopic             = []string{"manage topic $"}
	toManageGroup, toSteer    = []string{"manage group $"}, []string{"manage group $", "write topic $"}
	toMonitor, toConfigure    = []string{"read cluster"}, []string{"manage cluster"}
	toReply, toAdminister     = []string{"write topic DefaultCluster_REPLY_TOPIC"}, []string{"admin"}
)

var remotingRows = []remotingRow{
	{code: 105, needs: toSeeTopic, fields: "topic=$"},
	{code: 106},
	{code: 206, needs: toSeeTopic, shows: `"$"`},
	{code: 224, needs: toSeeTopic, fields: "cluster=DefaultCluster", shows: `"$"`},
	{code: 304},
	{code: 216, needs: toManageTopic, fields: "topic=$"},
	{code: 100, needs: toConfigure, fields: "namespace=$ key=k value=v"},
	{code: 101, needs: toMonitor, fields: "namespace=$ key=k", before: putValue},
	{code: 102, needs: toConfigure, fields: "namespace=$ key=k", before: putValue},
	{code: 219, needs: toMonitor, fields: "namespace=$", before: putValue},
	{code: 319, needs: toMonitor},

	{code: 10, needs: toSend, fields: "topic=$"},
	{code: 310, needs: toSend, fields: "b=$"},
	{code: 310, variant: " to a new topic", needs: []string{"write topic $-new"}, fields: "b=$-new"},
	{code: 310, variant: " of a half message", needs: toTransact, fields: "b=$ i=" + half},
	{code: 310, variant: " of a retry", needs: toConsume, fields: "b=%RETRY%$ i=DELAY\x013\x02RETRY_TOPIC\x01$\x02"},
	{code: 320, needs: toSend, fields: "b=$", body: oneInBatch},
	{code: 37, needs: toTransact, fields: "producerGroup=$ commitLogOffset=<locator> tranStateTableOffset=0 commitOrRollback=8", before: sendWith(half)},
	{code: 370, needs: toSend, fields: "topic=$ recallHandle=<handle>", before: sendWith("TIMER_DELAY_SEC\x01600\x02UNIQ_KEY\x01id\x02")},
	{code: 36, needs: toConsume, fields: "group=$ offset=<locator>"},
	{code: 324, needs: toReply, fields: replying, before: sendWith(asking)},
	{code: 325, needs: toReply, fields: replying, before: sendWith(asking)},
	{code: 11, needs: toConsume, fields: pullFields, shows: "secret"},
	{code: 11, variant: " as an unknown group", needs: []string{"read topic $", "read group $-new"}, fields: pullFields + " consumerGroup=$-new"},
	{code: 361, needs: toConsume, fields: pullFields, shows: "secret"},

	{code: 400, needs: toSeeBoth, body: `{"topic":"$","consumerGroup":"$","messageModel":"BROADCASTING"}`},
	{code: 401, needs: toSteer, body: `{"topic":"$","consumerGroup":"$","mode":"POP"}`},
	{code: 200050, needs: toConsume, fields: popFields, shows: "secret"},
	{code: 200051, needs: toConsume, fields: ackFields, before: popOne},
	{code: 200151, needs: toConsume, body: `{"acks":[{"c":"$","t":"$","r":"0","rq":<token>,"b":"AQ=="}]}`, before: popOne},
	{code: 200053, needs: toConsume, fields: ackFields, before: popOne},

	{code: 34, needs: toConsume, body: heartbeatOf("newcomer")},
	{code: 35, fields: "consumerGroup=$ producerGroup=$"}, // only its own connection leaves
	{code: 38, needs: toSeeGroup, fields: "consumerGroup=$", shows: "member"},
	{code: 46, body: `{"subscriptionData":{"subString":"*","expressionType":"TAG"}}`},
	{code: 41, needs: toConsume, body: locks, shows: `"$"`},
	{code: 42, needs: toConsume, body: locks},

	{code: 14, needs: toSeeBoth, fields: inQueue, before: commitOne},
	{code: 15, needs: toConsume, fields: inQueue + " commitOffset=1"},
	{code: 29, needs: toSeeTopic, fields: inQueue + " timestamp=1"},
	{code: 30, needs: toSeeTopic, fields: inQueue},
	{code: 31, needs: toSeeTopic, fields: inQueue},
	{code: 32, needs: toSeeTopic, fields: inQueue},
	{code: 222, needs: toSteer, fields: "group=$ topic=$ timestamp=1"},
	{code: 314, needs: []string{"write topic $", "read group $", "manage group $-new"}, fields: "srcGroup=$ destGroup=$-new topic=$", before: commitOne},
	{code: 12, needs: toRead, fields: "topic=$ key=key", shows: "secret"},
	{code: 33, needs: toRead, fields: "offset=<locator>", shows: "secret"},

	{code: 17, needs: toManageTopic, fields: "topic=$ readQueueNums=2 writeQueueNums=2"},
	{code: 18, needs: toManageTopic, body: `{"topicConfigList":[{"topicName":"$"}]}`},
	{code: 215, needs: toManageTopic, fields: "topic=$"},
	{code: 5002, needs: toManageTopic, body: `{"topicList":["$"]}`},
	{code: 351, needs: toSeeTopic, fields: "topic=$"},
	{code: 21, needs: toSeeTopic, shows: `"$"`},
	{code: 305},
	{code: 202, needs: toSeeTopic, fields: "topic=$"},
	{code: 300, needs: toSeeBoth, fields: "topic=$", shows: `"$"`},
	{code: 200, needs: toManageGroup, body: `{"groupName":"$"}`},
	{code: 225, needs: toManageGroup, body: `{"groupConfigList":[{"groupName":"$"}]}`},
	{code: 207, needs: toManageGroup, fields: "groupName=$"},
	{code: 5003, needs: toManageGroup, body: `{"groupNameList":["$"]}`},
	{code: 353, needs: toSeeGroup, fields: "group=$ topic=$"},
	{code: 353, variant: " that changes", needs: toManageGroup, fields: "group=$ topic=$ readable=false"},
	{code: 352, needs: toSeeGroup, fields: "group=$"},
	{code: 201, needs: toSeeGroup, shows: `"$"`},
	{code: 208, needs: toSeeBoth, fields: "consumerGroup=$", shows: `"topic":"$"`},
	{code: 317, needs: toSeeBoth, shows: `"topic":"$"`},
	{code: 43, needs: toSeeBoth, shows: `"$@$"`, before: commitOne},
	{code: 303, needs: toSeeBoth, fields: "group=$ topic=$"},
	{code: 343, needs: toSeeBoth, fields: "group=$", shows: `"$"`},
	{code: 345, needs: toSeeBoth, fields: "group=$ topic=$", shows: "subString"},
	{code: 307, needs: toManageGroup, fields: "consumerGroup=$ clientId=member"},
	{code: 223, needs: toSteer, fields: "group=$ topic=$", shows: "member"},
	{code: 309, needs: []string{"manage group $", "read topic $"}, fields: "consumerGroup=$ clientId=member msgId=<id>"},
	{code: 203, needs: toSeeBoth, fields: "consumerGroup=$", shows: `"topic":"$"`},
	{code: 204, needs: []string{"write transaction $"}, fields: "producerGroup=$", shows: "member"},
	{code: 328, needs: []string{"write transaction $"}, shows: `"$"`},
	{code: 315, needs: toSeeTopic, fields: "statsName=TOPIC_PUT_NUMS statsKey=$"},
	{code: 315, variant: " of a group", needs: toSeeBoth, fields: "statsName=GROUP_GET_NUMS statsKey=$@$"},
	{code: 26, needs: toMonitor},
	{code: 28, needs: toMonitor},

	{code: 3001, needs: toAdminister, fields: "username=$", body: `{"password":"a password"}`},
	{code: 3001, variant: " again", needs: toAdminister, fields: "username=$", body: `{"password":"a password"}`, before: createUser},
	{code: 3002, needs: toAdminister, fields: "username=user-of-$", body: `{"userType":"Super"}`},
	{code: 3003, needs: toAdminister, fields: "username=$", before: createUser},
	{code: 3004, needs: toAdminister, fields: "username=admin", shows: "Super"},
	{code: 3005, needs: toAdminister, shows: "Super"},
	{code: 3006, needs: toAdminister, fields: "subject=User:user-of-$", body: aclBody},
	{code: 3007, needs: toAdminister, fields: "subject=User:user-of-$", body: aclBody},
	{code: 3008, needs: toAdminister, fields: "subject=User:user-of-$"},
	{code: 3009, needs: toAdminister, fields: "subject=User:$", shows: "Topic:$", before: createUser},
	{code: 3010, needs: toAdminister, shows: "User:user-of-$"},
}
