package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// What an import does with one thing.
const (
	importCreated = "created"
	importExists  = "exists"
	importApplied = "applied"
	// importLeftOut is for what no message's way depends on, and importLost for the rest.
	importLeftOut = "left out"
	importLost    = "not carried"
	importWarning = "warning"
)

// importItem is one line of an import's report. Its outcome is empty until it is known.
type importItem struct{ kind, vhost, name, outcome, detail string }

// importPlan is an export with its policies applied, and all that can be told of it without a broker.
type importPlan struct {
	*rabbitExport
	// These run parallel to the export's lists.
	vhosts, exchanges, queues, bindings []importItem
	others                              []importItem
}

var builtInExchanges = []string{"amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"}

// honouredArguments are those of a queue that no policy can give.
var honouredArguments = []string{"x-queue-type", "x-max-priority", "x-single-active-consumer", policyArgument}

func planImport(export *rabbitExport) (*importPlan, error) {
	plan := &importPlan{rabbitExport: export}
	book, err := newPolicyBook(export.Policies)
	if err == nil {
		err = cmp.Or(plan.addVirtualHosts(book), plan.addExchanges(book), plan.addQueues(book))
	}
	if err != nil {
		return nil, err
	}
	for i := range export.Bindings {
		b := &export.Bindings[i]
		item := importItem{kind: "binding", vhost: b.Vhost, name: bindingName(b.described())}
		if b.Source == "" && b.DestinationType == "queue" && b.RoutingKey == b.Destination {
			item.outcome = importExists
		}
		plan.bindings = append(plan.bindings, item)
	}
	plan.addPolicies()
	plan.addRest()
	return plan, nil
}

func (p *importPlan) add(kind, vhost, name, outcome, format string, arguments ...any) {
	p.others = append(p.others, importItem{kind, vhost, name, outcome, fmt.Sprintf(format, arguments...)})
}

func (p *importPlan) addVirtualHosts(book policyBook) error {
	for _, v := range p.Vhosts {
		p.vhosts = append(p.vhosts, importItem{kind: "vhost", vhost: v.Name, name: v.Name})
		if v.queueType() != "classic" {
			p.add("default queue type", v.Name, v.queueType(), importLeftOut, "the file's queues have it; one that a client declares later without a type is classic")
		}
		if v.Metadata.Description != "" || len(v.Metadata.Tags) > 0 {
			p.add("description", v.Name, v.Name, importLeftOut, "a virtual host has no description or tags")
		}
		for _, name := range builtInExchanges {
			if policy, err := book.choose(v.Name, "exchange", name, false); err != nil {
				return err
			} else if policy.Definition[exchangePolicyKey] != nil {
				p.add("policy", v.Name, policy.Name, importLost, "the built-in exchange %q cannot have an alternate exchange", name)
			}
		}
	}
	return nil
}

func (p *importPlan) addExchanges(book policyBook) error {
	for i := range p.Exchanges {
		e := &p.Exchanges[i]
		item := importItem{kind: "exchange", vhost: e.Vhost, name: e.Name}
		if e.Name == "" || slices.Contains(builtInExchanges, e.Name) {
			item.outcome = importExists
		} else if strings.HasPrefix(e.Name, "amq.") {
			item.outcome, item.detail = importLeftOut, "it is RabbitMQ's own"
		} else if err := book.applyToExchange(e); err != nil {
			return err
		}
		p.exchanges = append(p.exchanges, item)
	}
	return nil
}

func (p *importPlan) addQueues(book policyBook) error {
	defaultTypes := map[string]string{}
	for _, v := range p.Vhosts {
		defaultTypes[v.Name] = v.queueType()
	}
	for i := range p.Queues {
		q := &p.Queues[i]
		given, _ := q.Arguments["x-queue-type"].(string)
		if given == "undefined" { // as some releases write it
			delete(q.Arguments, "x-queue-type")
			given = ""
		}
		if q.Type = cmp.Or(given, q.Type, defaultTypes[q.Vhost]); q.Type == "quorum" {
			q.setArgument("x-queue-type", q.Type)
		}
		item := importItem{kind: "queue", vhost: q.Vhost, name: q.Name}
		switch {
		case q.Type == "stream":
			item.outcome, item.detail = importLost, "streams are not supported; a topic does their job"
		case q.Type != "classic" && q.Type != "quorum":
			item.outcome, item.detail = importLost, fmt.Sprintf("the queue type %q is not supported", q.Type)
		case strings.HasPrefix(q.Name, "amq."):
			item.outcome, item.detail = importLeftOut, "RabbitMQ named it for a client, which will declare another"
		default:
			if err := book.applyToQueue(q); err != nil {
				return err
			}
			p.addIdleArguments(q)
		}
		p.queues = append(p.queues, item)
	}
	return nil
}

func (p *importPlan) addIdleArguments(q *rabbitQueue) {
	for _, name := range slices.Sorted(maps.Keys(q.Arguments)) {
		key, forBroker := strings.CutPrefix(name, "x-")
		if forBroker && !slices.Contains(honouredArguments, name) && !slices.Contains(queuePolicyKeys, key) && !slices.Contains(needlessKeys, key) {
			p.add("queue", q.Vhost, q.Name, importWarning, "RabbitMQ's meaning of the argument %s is not carried", name)
		}
	}
}

func (p *importPlan) addPolicies() {
	for _, policy := range p.Policies {
		kind := "policy"
		if policy.operator {
			kind = "operator policy"
		}
		var carried, needless, lost []string
		for _, key := range slices.Sorted(maps.Keys(policy.Definition)) {
			switch {
			case key == exchangePolicyKey || slices.Contains(queuePolicyKeys, key):
				carried = append(carried, key)
			case slices.Contains(needlessKeys, key):
				needless = append(needless, key)
			default:
				lost = append(lost, key)
			}
		}
		report := func(keys []string, outcome, why string) {
			if len(keys) > 0 {
				p.add(kind, policy.Vhost, policy.Name, outcome, "%s: %s", strings.Join(keys, ", "), why)
			}
		}
		if policy.uses == 0 {
			p.add(kind, policy.Vhost, policy.Name, importLeftOut, "it governs nothing that is imported, and will not govern what clients declare later")
			continue
		}
		report(carried, importApplied, fmt.Sprintf("to %d in the file, but not to what clients declare later", policy.uses))
		report(needless, importLeftOut, "not needed, as every queue is replicated and on disk")
		report(lost, importLost, "not supported")
		if policy.rival != nil {
			p.add(kind, policy.Vhost, policy.Name, importWarning, "%q has the same priority and matches too, so RabbitMQ may have chosen either", policy.rival.Name)
		}
	}
}

func (p *importPlan) addRest() {
	for _, parameter := range p.Parameters {
		if vhost := cmp.Or(parameter.Vhost, p.Name); parameter.Component == "vhost-limits" {
			p.add("parameter", vhost, parameter.Name, importLeftOut, "a virtual host has no limits of its own")
		} else if parameter.policy == nil {
			p.add("parameter", vhost, parameter.Name, importLost, "%s is not supported", parameter.Component)
		}
	}
	for _, parameter := range p.GlobalParameters {
		p.add("global parameter", "", parameter.Name, importLeftOut, "there are no global parameters")
	}
	const byHand = "make it with `plaitmq user`"
	for _, user := range p.Users {
		p.add("user", "", user.Name, importLeftOut, byHand)
	}
	for _, permission := range p.Permissions {
		p.add("permission", permission.Vhost, permission.User, importLeftOut, byHand)
	}
	for _, permission := range p.TopicPermissions {
		p.add("topic permission", permission.Vhost, permission.User+" on "+permission.Exchange, importLeftOut, byHand)
	}
	for _, name := range p.unknownSections {
		p.add("section", "", name, importLost, "it is no part of a definitions export")
	}
}
