package rocketmq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
)

func TestToolsManageUsersAndGrants(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	brokertest.NewAdmin(t, s.options.Broker, "root")
	c, app, subject := s.dialAs("root"), fields{"username": "app"}, fields{"subject": "User:app"}
	for range 2 { // as for each broker
		c.call(3001, app, []byte(`{"password":"`+brokertest.Password+`"}`), codeSuccess)
	}
	c.call(3001, app, []byte(`{"password":"another password"}`), codeSystemError)
	c.call(3002, app, []byte(`{"userStatus":"disable"}`), codeUnsupported)
	equal(t, "user", string(c.call(3004, app, nil, codeSuccess).Body), `{"username":"app","userType":"Normal","userStatus":"enable"}`)

	grants := func() string { return fmt.Sprint(must(s.session.User("app")).Grants) }
	allowing := func(resource, actions string) aclEntry {
		return aclEntry{Resource: resource, Actions: strings.Split(actions, ","), Decision: allow}
	}
	put := func(wantCode int32, entries ...aclEntry) {
		t.Helper()
		c.call(3006, subject, must(json.Marshal(aclInfo{Policies: []aclPolicy{{Entries: entries}}})), wantCode)
	}
	put(codeSuccess, allowing("Topic:t", "All"), allowing("group:g*", "SUB,Get"), allowing("*", "Get,List"))
	put(codeSuccess, allowing("Topic:t", "Pub"))
	const want = `[write on topic "t" read on group "g*" read on the cluster]`
	equal(t, "grants", grants(), want)
	s.dialAs("app").send("allowed")

	for _, inexpressible := range []aclEntry{
		{Resource: "Topic:t", Actions: []string{"Pub"}, Decision: "Deny"},
		{Resource: "Topic:t", Actions: []string{"Pub"}, Decision: allow, SourceIPs: []string{"192.0.2.0/24"}},
		allowing("Topic:t", "Create"), allowing("Topic:t", "Get"), allowing("Namespace:shop", "Pub"), allowing("Cluster:another", "All"),
	} {
		put(codeUnsupported, allowing("Topic:more", "Pub"), inexpressible)
	}
	put(codeSystemError, allowing("Topic:more", "Pub"), allowing("Topic:a*b", "Pub"))
	equal(t, "grants after refusals", grants(), want)

	shown := c.call(3009, subject, nil, codeSuccess).Body
	contains(t, c.call(3010, fields{"resourceFilter": "Group"}, nil, codeSuccess).Body, `"entries":[{"resource":"Group:g*","actions":["Sub"]`)
	c.call(3008, fields{"subject": "User:app", "resource": "Group:g*"}, nil, codeSuccess)
	equal(t, "grants but one", grants(), `[write on topic "t" read on the cluster]`)
	c.call(3008, subject, nil, codeSuccess)
	equal(t, "no grants", grants(), "[]")
	c.call(3007, subject, shown, codeSuccess)
	equal(t, "grants as they were shown", grants(), want)

	for range 2 {
		c.call(3003, app, nil, codeSuccess)
	}
	equal(t, "still listed", bytes.Contains(c.call(3005, nil, nil, codeSuccess).Body, []byte("app")), false)
}
