package access

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// native is a row for one call. Its name may go on after a space. needs are separated by "; ".
func native(name, request, needs string, prepare ...func(*scene)) row {
	r := row{name: name, needs: slices.DeleteFunc(strings.Split(needs, "; "), func(need string) bool { return need == "" })}
	r.prepare = func(s *scene) {
		for _, step := range prepare {
			step(s)
		}
	}
	r.try = func(s *scene, as user) error {
		answer, err := s.call(as, strings.Fields(name)[0], request)
		s.notes["answer"] = answer
		return err
	}
	return r
}

// showing is for a call that leaves out what it may not show, or reports a refusal within its answer.
func (r row) showing(text string) row {
	try := r.try
	r.try = func(s *scene, as user) error {
		if err := try(s, as); err != nil || strings.Contains(s.notes["answer"], s.expand(text)) {
			return err
		}
		return fmt.Errorf("%w: no %s in %.500s", errDenied, text, s.notes["answer"])
	}
	return r
}

// failing is for a call that gets past its check, and is then refused for another reason.
func (r row) failing(code string) row {
	try := r.try
	r.try = func(s *scene, as user) error {
		err := try(s, as)
		if failure, is := errors.AsType[*apiError](err); is && failure.Code == code {
			return nil
		} else if err == nil {
			return errors.New("it did not fail with " + code)
		}
		return err
	}
	return r
}

func step(name, request string, keep ...string) func(*scene) {
	return func(s *scene) {
		answer := s.do(name, request)
		for _, name := range keep {
			s.keep(name, answer)
		}
	}
}

const (
	named     = `{"name": "$"}`
	asGroup   = `"topic": "$", "group": "$"`
	consuming = "read topic $; read group $"
	deadOnes  = `{"filter": {"group": "$"}}`
	binding   = `{"binding": {"source": "$", "destination": "$"}}`
)

var (
	aTopic     = step("Topic/CreateTopic", `{"name": "$", "settings": {"readQueues": 1, "writeQueues": 1}}`)
	aCompacted = step("Topic/CreateTopic", `{"name": "$", "settings": {"attributes": {"cleanup.policy": "compact"}}}`)
	aMessage   = step("Message/Send", `{"topic": "$", "messages": [{"keys": ["key-of-$"]}]}`)
	aTimer     = step("Message/Send", `{"topic": "$", "messages": [{"keys": ["key-of-$"], "delay": "999s"}]}`, "timerId")
	aHalf      = step("Message/Send", `{"topic": "$", "messages": [{"keys": ["key-of-$"], "producerGroup": "$"}]}`, "transactionId")
	aGroup     = step("Message/Begin", `{`+asGroup+`, "from": {"first": true}}`)
	aLease     = step("Lease/Receive", `{`+asGroup+`, "from": {"first": true}, "wait": "20s", "lease": "999s"}`, "receipt")
	anExchange = step("Amqp/DeclareExchange", `{"name": "$", "type": "fanout"}`)
	aQueue     = step("Amqp/DeclareQueue", named)
	aBinding   = step("Amqp/DeclareBinding", binding)
	aHost      = step("Amqp/DeclareVirtualHost", named)
	aUser      = step("User/CreateUser", `{"name": "$", "grants": [{"actions": ["read"], "kind": "cluster"}]}`)

	aQueuedMessage = step("Message/Send", `{"topic": "amqp--$", "messages": [{"keys": ["key-of-$"]}]}`)
)

func aParkedMessage(s *scene) {
	aQueue(s)
	aQueuedMessage(s)
	s.do("DeadLetter/AddDeadLetter", named)
	plaittest.Eventually(s.t, "a parked message", func() bool { return strings.Contains(s.do("DeadLetter/ListDeadLetters", deadOnes), "key-of-") })
}

func aDeadLetter(s *scene) {
	for _, step := range []func(*scene){aTopic, aMessage, aLease} {
		step(s)
	}
	s.do("Lease/ChangeLeases", `{`+asGroup+`, "changes": [{"receipt": "@receipt", "reject": true}]}`)
	plaittest.Eventually(s.t, "a dead letter", func() bool { return strings.Contains(s.do("DeadLetter/ListDeadLetters", deadOnes), "key-of-") })
}

var nativeRows = []row{
	native("Topic/ListTopics", `{}`, "write topic $", aTopic).showing(`"$"`),
	native("Topic/ListTopics as a monitor", `{}`, "read cluster", aTopic).showing(`"$"`),
	native("Topic/GetTopic", named, "read topic $", aTopic),
	native("Topic/GetTopic that does not exist", named, "read topic $").failing("not_found"),
	native("Topic/CreateTopic", named, "manage topic $"),
	native("Topic/UpdateTopic", `{"name": "$", "settings": {"writable": false}}`, "manage topic $", aTopic),
	native("Topic/DeleteTopic", named, "manage topic $", aTopic),
	native("Topic/TrimTopic", `{"name": "$", "before": {"last": true}}`, "manage topic $", aMessage),
	native("Topic/GetCompaction", named, "read topic $", aCompacted),
	native("Topic/CompactTopic", named, "manage topic $", aCompacted),

	native("Group/ListGroups", `{}`, "read group $", aTopic, aGroup).showing(`"$"`),
	native("Group/GetGroup", named, "read group $", aTopic, aGroup),
	native("Group/GetGroup with its progress", named, consuming, aTopic, aGroup).showing(`"cursor"`),
	native("Group/CreateGroup", named, "manage group $"),
	native("Group/UpdateGroup", `{"name": "$", "settings": {"retryMax": 3}}`, "manage group $", aTopic, aGroup),
	native("Group/DeleteGroup", named, "manage group $", aTopic, aGroup),
	native("Group/PauseGroup", named, "manage group $", aTopic, aGroup),
	native("Group/ResumeGroup", named, "manage group $", aTopic, aGroup, step("Group/PauseGroup", named)),
	native("Group/ResetOffsets", `{`+asGroup+`, "to": {"last": true}}`, "manage group $; read topic $", aTopic, aGroup),

	native("Message/Send", `{"topic": "$", "messages": [{}]}`, "write topic $", aTopic),
	native("Message/Send to a new topic", `{"topic": "$", "messages": [{}]}`, "write topic $"),
	native("Message/Send of a half message", `{"topic": "$", "messages": [{"producerGroup": "$"}]}`, "write topic $; write transaction $"),
	native("Message/Send to an AMQP queue", `{"topic": "amqp--$", "messages": [{}]}`, "write queue $", aQueue),
	native("Message/Route", `{"topic": "$"}`, "write topic $"),
	native("Message/Void", `{"topic": "$", "stamp": {"source": "1", "number": "1"}}`, "write topic $", aTopic),
	native("Message/Begin", `{`+asGroup+`, "from": {"first": true}}`, consuming, aTopic),
	native("Message/Read", `{"topic": "$", "positions": [{}]}`, "read topic $", aTopic, aMessage).showing("key-of-$"),
	native("Message/Read as a group", `{`+asGroup+`, "positions": [{}]}`, consuming, aTopic, aMessage, aGroup).showing("key-of-$"),
	native("Message/Read of dead letters", `{"topic": "%DLQ%$", "positions": [{}]}`, consuming, aDeadLetter).showing("key-of-$"),
	native("Message/Commit", `{`+asGroup+`, "positions": [{}]}`, consuming, aTopic, aGroup),
	native("Message/Query", `{"topic": "$", "key": "key-of-$"}`, "read topic $", aMessage).showing("key-of-$"),
	native("Message/Query of dead letters", `{"topic": "%DLQ%$", "key": "key-of-$"}`, consuming, aDeadLetter).showing("key-of-$"),

	native("Lease/Receive", `{`+asGroup+`, "from": {"first": true}, "wait": "20s"}`, consuming, aMessage).showing("key-of-$"),
	native("Lease/Ack", `{`+asGroup+`, "receipts": ["@receipt"]}`, consuming, aMessage, aLease),
	native("Lease/ChangeLeases", `{`+asGroup+`, "changes": [{"receipt": "@receipt", "reject": true}]}`, consuming, aMessage, aLease),
	native("Lease/Leave", `{"group": "$", "member": "one"}`, "read group $"),

	native("Timer/ListTimers", `{"maxTimers": 1000}`, "read topic $", aTimer).showing("key-of-$"),
	native("Timer/FindTimers", `{"name": "@timerId"}`, "read topic $", aTimer).showing("key-of-$"),
	native("Timer/ChangeTimers", `{"names": ["key-of-$"], "cancel": true}`, "read topic $; write topic $", aTimer).showing(`"cancelled"`),

	native("Transaction/ListTransactions", `{}`, "read topic $", aHalf).showing("key-of-$"),
	native("Transaction/FindTransactions", `{"name": "key-of-$"}`, "read topic $", aHalf).showing(`"half"`),
	native("Transaction/SettleTransactions", `{"names": ["key-of-$"], "commit": true}`, "read topic $; manage topic $", aHalf).showing(`"committed"`),
	native("Transaction/Decide", `{"transactionId": "@transactionId", "producerGroup": "$", "commit": true}`, "write topic $; write transaction $", aHalf),
	native("Transaction/AwaitChecks", `{"producerGroup": "$", "wait": "0.001s"}`, "write transaction $"),

	native("DeadLetter/ListDeadLetters", deadOnes, consuming, aDeadLetter).showing("key-of-$"),
	native("DeadLetter/RedriveDeadLetters", deadOnes, consuming+"; manage group $", aDeadLetter).showing(`"redriven"`),
	native("DeadLetter/DropDeadLetters", deadOnes, consuming+"; manage group $", aDeadLetter).showing(`"dropped"`),
	native("DeadLetter/AddDeadLetter", `{"name": "$", "topic": "$"}`, "manage group $; write topic $", aTopic, aMessage, aGroup),
	native("DeadLetter/AddDeadLetter with its sample", `{"name": "$", "topic": "$"}`, "manage group $; read topic $", aTopic, aMessage, aGroup).showing("key-of-$"),
	native("DeadLetter/AddDeadLetter of an AMQP queue", named, "manage queue $", aQueue, aQueuedMessage),
	native("DeadLetter/ListDeadLetters of an AMQP queue", deadOnes, "read queue $; read queue $.parked", aParkedMessage).showing("key-of-$"),
	native("DeadLetter/RedriveDeadLetters of an AMQP queue", deadOnes, "read queue $; manage queue $; read queue $.parked", aParkedMessage).showing(`"redriven"`),
	native("Group/PauseGroup of an AMQP queue", `{"name": "$", "vhost": "/"}`, "manage queue $", aQueue),
	native("Group/ResumeGroup of an AMQP queue", `{"name": "$", "vhost": "/"}`, "manage queue $", aQueue, step("Group/PauseGroup", named)),

	native("Diagnosis/Why", named, "read group $", aTopic, aGroup),
	native("Diagnosis/Why as a monitor", named, "read cluster", aTopic, aMessage, aGroup).showing("no_members"),
	native("Diagnosis/Why with its message", named, consuming, aTopic, aMessage, aGroup).showing("key-of-$"),
	native("Diagnosis/Why of an AMQP queue", named, "read queue $", aQueue, aQueuedMessage).showing("key-of-$"),
	native("Diagnosis/Doctor", `{}`, "read cluster"),

	native("Trace/Trace", `{"name": "key-of-$"}`, "read topic $", aMessage).showing(`"$"`),
	native("Trace/Trace of a dead letter", `{"name": "key-of-$"}`, consuming, aDeadLetter).showing("%DLQ%$"),

	native("Limit/SetLimit", `{"kind": "client", "name": "$", "rates": {"sendBytes": "9"}}`, "manage cluster"),
	native("Limit/RemoveLimit", `{"kind": "client", "name": "$"}`, "manage cluster"),
	native("Limit/ListLimits", `{}`, "read cluster", step("Limit/SetLimit", `{"kind": "client", "name": "$", "rates": {"sendBytes": "9"}}`)).showing(`"$"`),

	native("Amqp/ListVirtualHosts", `{}`, "read queue jobs $", aHost).showing(`"$"`),
	native("Amqp/DeclareVirtualHost", named, "manage cluster"),
	native("Amqp/DeleteVirtualHost", named, "admin", aHost),
	native("Amqp/ListExchanges", `{}`, "write exchange $", anExchange).showing(`"$"`),
	native("Amqp/GetExchange", named, "write exchange $", anExchange),
	native("Amqp/DeclareExchange", `{"name": "$", "type": "topic"}`, "manage exchange $"),
	native("Amqp/DeclareExchange with an alternate", `{"name": "$", "type": "topic", "argumentsJson": "{\"alternate-exchange\": \"$-rest\"}"}`,
		"manage exchange $; read exchange $; write exchange $-rest"),
	native("Amqp/DeleteExchange", named, "manage exchange $", anExchange),
	native("Amqp/ListQueues", `{"prefix": "$"}`, "read queue $", aQueue).showing(`"$"`),
	native("Amqp/GetQueue", named, "read queue $", aQueue),
	native("Amqp/DeclareQueue", named, "manage queue $"),
	native("Amqp/DeclareQueue for a topic", `{"name": "$", "argumentsJson": "{\"x-topic\": \"$\"}"}`, "manage queue $; "+consuming, aTopic),
	native("Amqp/DeclareQueue with dead letters for a topic",
		`{"name": "$", "argumentsJson": "{\"x-dead-letter-exchange\": \"amq.plaitmq\", \"x-dead-letter-routing-key\": \"$\"}"}`,
		"manage queue $; read queue $; write topic $"),
	native("Amqp/PurgeQueue", named, "read queue $", aQueue),
	native("Amqp/DeleteQueue", named, "manage queue $", aQueue),
	native("Amqp/ListBindings", `{}`, "read exchange $; read queue $", anExchange, aQueue, aBinding).showing(`"$"`),
	native("Amqp/DeclareBinding", binding, "read exchange $; write queue $", anExchange, aQueue),
	native("Amqp/DeclareBinding to a topic", binding, "read exchange $; write queue $; write topic $",
		anExchange, aTopic, step("Amqp/DeclareQueue", `{"name": "$", "argumentsJson": "{\"x-topic\": \"$\"}"}`)),
	native("Amqp/DeleteBinding", binding, "read exchange $; write queue $", anExchange, aQueue, aBinding),

	native("Node/GetStatus", `{}`, "read cluster"),
	native("Node/ListNodes", `{}`, ""),
	native("Disk/GetDisk", `{}`, "read cluster"),
	native("Cluster/GetClusterStatus", `{}`, "read cluster"),
	native("Cluster/RemoveNode", `{"address": "127.0.0.1:1"}`, "manage cluster").failing("not_found"),
	native("Cluster/DrainNode", `{"address": "127.0.0.1:1"}`, "manage cluster").failing("not_found"),
	native("Cluster/ResumeNode", `{"address": "127.0.0.1:1"}`, "manage cluster").failing("not_found"),
	native("Cluster/AddShards", `{"count": -1}`, "manage cluster").failing("failed_precondition"),
	native("Cluster/AcceptLoss", `{"loseData": true}`, "manage cluster"),
	native("Backup/Backup", `{"bytesPerSecond": "1"}`, "admin").failing("invalid_argument"),
	native("Backup/ConfirmBackup", `{"takenAt": "2020-01-01T00:00:00Z"}`, "admin"),

	native("User/WhoAmI", `{}`, ""),
	native("User/ListUsers", `{}`, "admin"),
	native("User/GetUser", `{"name": "admin"}`, "admin"),
	native("User/GetUser of itself", `{}`, ""),
	native("User/CreateUser", named, "admin"),
	native("User/SetAdmin", `{"name": "user-of-$", "admin": true}`, "admin"),
	native("User/DeleteUser", named, "admin", aUser),
	native("User/SetPassword", named, "admin", aUser),
	native("User/SetPassword of itself", `{}`, ""),
	native("User/AddGrants", `{"name": "user-of-$", "grants": [{"actions": ["all"], "kind": "cluster"}]}`, "admin"),
	native("User/RevokeGrants", `{"name": "$", "grants": [{"actions": ["read"], "kind": "cluster"}]}`, "admin", aUser),
	native("User/CreateToken", `{"user": "admin"}`, "admin"),
	native("User/CreateToken for itself", `{}`, ""),
	native("User/RevokeToken", `{"user": "$", "id": "@id"}`, "admin", aUser, step("User/CreateToken", `{"user": "$"}`, "id")),
	native("User/ListAudit", `{}`, "admin"),

	{name: "metrics", needs: []string{"read cluster"}, try: func(s *scene, as user) error { return s.get(as, "/metrics") }},
	{name: "profiler", needs: []string{"admin"}, try: func(s *scene, as user) error { return s.get(as, "/debug/pprof/heap") }},
	{name: "the SDK's upgraded send", needs: []string{"write topic $"}, prepare: aTopic, try: sendWithSDK},
}

func sendWithSDK(s *scene, as user) error {
	c, err := client.New(client.Options{Nodes: []string{s.HTTP}, User: as.name, Password: as.password})
	s.check(err)
	defer c.Close()
	switch _, err = c.Send(s.t.Context(), client.Message{Topic: s.name, Body: []byte("hello")}); {
	case errors.Is(err, client.ErrLogin):
		return errors.Join(errNoLogin, err)
	case errors.Is(err, client.ErrDenied):
		return errors.Join(errDenied, err)
	}
	return err
}

func TestNativeAPI(t *testing.T) {
	t.Parallel()
	s, calls := newScene(t, startSecured(t, "--profiling")), nativeCalls()
	for name, method := range calls {
		hasRow := slices.ContainsFunc(nativeRows, func(r row) bool { return strings.Fields(r.name)[0] == name })
		if status, _, _ := s.browse("POST", fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()), ""); !hasRow && status != http.StatusNotFound {
			t.Errorf("nativeRows has no row for %s", name)
		}
	}
	runRows(t, s.Node, nativeRows)
}
