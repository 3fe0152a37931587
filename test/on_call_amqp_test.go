package test

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (o onCall) metrics() string {
	o.t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + o.node.HTTP + "/metrics")
	check(o.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	check(o.t, err)
	return string(page)
}

// Two queues share a dead-letter queue, and both are bound to the exchange that the messages first came through.
func redriveAnAMQPQueue(o onCall, name string) {
	r, other, morgue := dialRabbit(o.t, o.node), name+"-other", name+"-morgue"
	check(o.t, r.ExchangeDeclare(name, "fanout", true, false, false, false, nil))
	check(o.t, r.ExchangeDeclare(morgue, "fanout", true, false, false, false, nil))
	r.declare(morgue, nil)
	check(o.t, r.QueueBind(morgue, "", morgue, false, nil))
	for _, queue := range []string{name, other} {
		r.declare(queue, amqp.Table{"x-dead-letter-exchange": morgue})
		check(o.t, r.QueueBind(queue, "", name, false, nil))
	}
	for _, id := range []string{"a", "b", "c"} {
		check(o.t, r.Publish(name, "first.key", false, false, amqp.Publishing{MessageId: id, Body: []byte("body-" + id), Headers: amqp.Table{"region": "eu"}}))
	}
	for _, queue := range []string{name, other} {
		o.until("queue get --json "+queue, `"ready":3`)
		for range 3 {
			check(o.t, r.get(queue).Reject(false))
		}
	}
	o.until("queue get --json "+morgue, `"ready":6`)

	o.exits(0, "dlq list "+name+" --reason rejected", "body-c", "3 dead letters")
	o.exits(0, "dlq list "+name+" --reason expired", "0 dead letters")
	o.exits(2, "dlq list "+name+" --reason unsubscribed", "delivery_limit")
	o.exits(2, "dlq redrive "+name+" --key b", "1 dead letter", "add --yes")
	o.exits(0, "dlq redrive "+name+" --key b --rate 100 --yes", "1 redriven")
	o.exits(0, "dlq redrive "+name+" --key b --yes", "no dead letter matches")
	d := r.get(name)
	equal(o.t, "the message as it first was", fmt.Sprintln(string(d.Body), d.Exchange, d.RoutingKey, d.Headers, d.MessageCount), fmt.Sprintln("body-b", name, "first.key", amqp.Table{"region": "eu"}, 0))
	equal(o.t, "messages in the other queue", r.declare(other, amqp.Table{"x-dead-letter-exchange": morgue}), 0)

	held := r.get(morgue)
	o.exits(6, "dlq redrive "+name+" --yes", "is being consumed")
	check(o.t, held.Nack(false, true))
	o.until("queue get --json "+morgue, `"ready":5`)
	r.declare(morgue+"-copy", nil)
	check(o.t, r.QueueBind(morgue+"-copy", "", morgue, false, nil))
	o.exits(6, "dlq drop "+name+" --yes", "--from")
	o.exits(0, "dlq drop "+name+" --from "+morgue+" --yes", "2 dropped")
	o.exits(0, "dlq list "+other+" --from "+morgue+" --vhost /", "3 dead letters")
}

func pauseAnAMQPQueue(o onCall, name string) {
	r := dialRabbit(o.t, o.node)
	r.declare(name, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 0})
	o.exits(0, "queue pause "+name+" --preview", "would be paused")
	o.exits(0, "queue pause "+name+" --reason outage --by sam", `queue "paused" is paused by sam`)
	r.publish(name, "one")
	o.until("queue get --json "+name, `"ready":1`)
	_, found, err := r.Get(name, true)
	equal(o.t, "a get", fmt.Sprint(found, err), "false <nil>")
	deliveries := r.consume(name, false)
	o.exits(0, "queue get "+name, "paused by sam", "outage")
	_, c := o.why(name, "paused", true, "outage")
	select {
	case <-deliveries:
		o.t.Fatal("a paused queue delivered")
	default:
	}
	o.mend(c)
	equal(o.t, "redelivered", expectDeliveries(o.t, deliveries, "one").Redelivered, false)
	o.exits(0, "queue pause "+name+" --for 300ms")
	r.publish(name, "two")
	expectDeliveries(o.t, deliveries, "two")
	o.exits(0, "queue resume "+name, "is not paused")
	o.exits(6, "group seek "+name+" --to first --yes", "keeps no message once it is acknowledged")
	for _, series := range []string{"send", "delivery"} {
		equal(o.t, series+" is measured", o.node.Metric("plaitmq_"+series+`_seconds_count{protocol="amqp"}`) > 0, true)
	}
}

func seekAnAMQPQueue(o onCall, name string) {
	r := dialRabbit(o.t, o.node)
	r.declare(name+"-queue", amqp.Table{"x-topic": name, "x-group": name})
	o.fill(name, "one", "two")
	deliveries := r.consume(name+"-queue", true)
	expectDeliveries(o.t, deliveries, "one", "two")
	o.why(name+"-queue", "caught_up", false)
	output := o.exits(0, "group seek "+name+"-queue --to first --yes", "topic "+name)
	expectDeliveries(o.t, deliveries, "one", "two")
	_, undo, _ := strings.Cut(output, "to undo: plaitmq ")
	o.exits(0, undo)
	o.exits(0, "group seek "+name+" --to 1h --preview --json", `"replayed":2`, `"topic":"replayed"`)
}

func cancelAnAMQPTimer(o onCall, name string) {
	r := dialRabbit(o.t, o.node)
	check(o.t, r.ExchangeDeclare(name, "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	r.declare(name, nil)
	check(o.t, r.QueueBind(name, "", name, false, nil))
	for _, id := range []string{"reminder-1", "reminder-2"} {
		check(o.t, r.Publish(name, "", false, false, amqp.Publishing{MessageId: id, Body: []byte(id), Headers: amqp.Table{"x-delay": 3_600_000}}))
	}
	o.until("timer show reminder-2", "pending")
	o.exits(0, "timer cancel reminder-1 --yes", "cancelled")
	o.exits(9, "timer move reminder-1 reminder-2 --delay 0 --yes", "moved")
	expectDeliveries(o.t, r.consume(name, true), "reminder-2")
	o.exits(6, "timer cancel reminder-2 --yes", "already delivered at")
}
