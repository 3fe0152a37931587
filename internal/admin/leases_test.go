package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func fromOrders(count int32) *pb.ReceiveRequest {
	return &pb.ReceiveRequest{Topic: "orders", Group: "billing", MaxMessages: count, Wait: durationpb.New(10 * time.Second)}
}

// receive requires deliveries of the form body#attempt.
func (f *fixture) receive(request *pb.ReceiveRequest, want string) []*pb.Delivery {
	f.t.Helper()
	deliveries := must(f.leases.Receive(f.t.Context(), request)).GetDeliveries()
	var got []string
	for _, d := range deliveries {
		got = append(got, fmt.Sprintf("%s#%d", d.GetMessage().GetBody(), d.GetAttempt()))
	}
	if strings.Join(got, " ") != want {
		f.t.Fatalf("received %q, want %q", got, want)
	}
	return deliveries
}

func (f *fixture) receiveNothing() {
	f.t.Helper()
	request := fromOrders(10)
	request.Wait, request.Order = nil, pb.Order_ORDER_OF_GROUP
	f.receive(request, "")
}

// change returns the reasons for what was refused.
func (f *fixture) change(changes ...*pb.LeaseChange) string {
	var reasons []string
	for _, r := range must(f.leases.ChangeLeases(f.t.Context(), &pb.ChangeLeasesRequest{Topic: "orders", Group: "billing", Changes: changes})).GetRefused() {
		reasons = append(reasons, fmt.Sprint(r.GetIndex(), strings.TrimPrefix(r.GetReason().String(), "REASON"), r.GetOffsets()))
	}
	return strings.Join(reasons, " ")
}

func ack(receipt string, ranges ...int64) *pb.LeaseChange {
	return &pb.LeaseChange{Receipt: receipt, Ranges: ranges, Action: &pb.LeaseChange_Ack{Ack: true}}
}

func retry(d *pb.Delivery) *pb.LeaseChange {
	return &pb.LeaseChange{Receipt: d.GetReceipt(), Action: &pb.LeaseChange_Retry{Retry: true}}
}

func TestSendReceiveAndAckWithPlainJSON(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.http("/plaitmq.v1.MessageService/Send", `{"topic": "orders", "messages": [{"body": "aGVsbG8="}]}`)
	status, text := f.http("/plaitmq.v1.LeaseService/Receive", `{"topic": "orders", "group": "billing", "wait": "10s"}`)
	var answer struct {
		Deliveries []struct {
			Message struct{ Body, Identity string }
			Receipt string
			Attempt int
		}
	}
	if err := json.Unmarshal([]byte(text), &answer); err != nil || status != http.StatusOK || len(answer.Deliveries) != 1 {
		t.Fatal(status, text)
	}
	d := answer.Deliveries[0]
	expect(t, "the delivery "+text, d.Message.Body == "aGVsbG8=" && d.Message.Identity != "" && d.Attempt == 1, true)
	group := must(f.groups.GetGroup(t.Context(), &pb.GetGroupRequest{Name: "billing"}))
	expect(t, fmt.Sprint(group), len(group.GetMembers()) == 1 && group.GetMembers()[0].GetProtocol() == "native" && group.GetGroup().GetLeased() == 1, true)

	request := `{"topic": "orders", "group": "billing", "receipts": ["` + d.Receipt + `"]}`
	_, text = f.http("/plaitmq.v1.LeaseService/Ack", request)
	expect(t, "the ack", strings.ReplaceAll(text, " ", ""), `{"refused":[]}`)
	_, text = f.http("/plaitmq.v1.LeaseService/Ack", request)
	expect(t, "its repeat "+text, strings.Contains(text, "REASON_SETTLED"), true)
	expect(t, "the lag", must(f.groups.GetGroup(t.Context(), &pb.GetGroupRequest{Name: "billing"})).GetGroup().GetLag(), 0)
}

func TestAnInvalidOrEndedReceiptChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.send(0, "a", "b", "c")
	own, other := f.receive(fromOrders(2), "a#1 b#1"), fromOrders(1)
	other.Group = "audit"
	receipt := own[0].GetReceipt()
	bad := []string{"", "text", strings.Repeat("\n", len(receipt)), f.receive(other, "a#1")[0].GetReceipt()}
	for i := range receipt {
		bad = append(bad, receipt[:i]+map[bool]string{true: "E", false: "A"}[receipt[i] == 'A']+receipt[i+1:])
	}
	for _, text := range bad {
		expect(t, "the receipt "+text, f.change(ack(text)), "0_INVALID[]")
	}
	expect(t, "a neighbour", f.change(ack(receipt, 1, 2), ack(receipt, 0, 1<<62), ack(receipt, -1, 1)), "0_INVALID[] 1_INVALID[] 2_INVALID[]")
	must(f.messages.Send(t.Context(), &pb.SendRequest{Topic: "other", Messages: []*pb.NewMessage{{}}}))
	elsewhere := must(f.leases.Ack(t.Context(), &pb.AckRequest{Topic: "other", Group: "billing", Receipts: []string{receipt}}))
	expect(t, "another topic", len(elsewhere.GetRefused()), 1)

	renew := func(d time.Duration) *pb.LeaseChange {
		return &pb.LeaseChange{Receipt: receipt, Action: &pb.LeaseChange_Renew{Renew: durationpb.New(d)}}
	}
	release := &pb.LeaseChange{Receipt: own[1].GetReceipt(), Action: &pb.LeaseChange_Release{Release: true}}
	expect(t, "two renewals and a release", f.change(renew(time.Hour), renew(0), release), "")
	packed := fromOrders(3)
	packed.Packed = true
	bundles := must(f.leases.Receive(t.Context(), packed)).GetBundles()
	expect(t, fmt.Sprint("one tried, two untried: ", bundles), len(bundles) == 2 && bundles[0].GetAttempt() == 2 && bundles[1].GetCount() == 2, true)
	expect(t, "old receipts", f.change(ack(receipt), ack(own[1].GetReceipt())), "0_EXPIRED[0] 1_EXPIRED[1]")
	expect(t, "part of a bundle, and all of it", f.change(ack(bundles[1].GetReceipt(), 2, 3), ack(bundles[1].GetReceipt(), 1, 3)), "1_SETTLED[2]")
}

func TestARetryFollowsTheGroupsPolicy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	must(f.groups.CreateGroup(t.Context(), &pb.CreateGroupRequest{Name: "billing", Settings: &pb.GroupSettings{RetryMax: new(int32(2)), RetryDelays: new("100ms,1h")}}))
	f.send(0, "a", "b")
	first, began := f.receive(fromOrders(2), "a#1 b#1"), time.Now()
	expect(t, "retries", f.change(retry(first[0]), retry(first[1])), "")
	expect(t, "an ack after a retry", f.change(ack(first[0].GetReceipt())), "0_EXPIRED[0]")
	a, b := f.receive(fromOrders(1), "a#2")[0], f.receive(fromOrders(1), "b#2")[0]
	expect(t, "the back-off has passed", time.Since(began) >= 90*time.Millisecond, true)
	f.change(retry(a), &pb.LeaseChange{Receipt: b.GetReceipt(), Action: &pb.LeaseChange_RetryAfter{RetryAfter: durationpb.New(0)}})
	f.change(retry(f.receive(fromOrders(2), "b#3")[0]))

	dead := fromOrders(2)
	dead.Topic, dead.Group = "%DLQ%billing", "operators"
	letter := f.receive(dead, "b#1")[0].GetMessage()
	expect(t, "the reason", letter.GetHeaders()[broker.ReasonHeader], broker.ReasonExhausted)
	expect(t, "the identity", letter.GetIdentity(), b.GetMessage().GetIdentity())
	f.receiveNothing()
}

func TestNoOtherMessageHasOrCanClaimAnIdentity(t *testing.T) {
	t.Parallel()
	seen := map[string]string{}
	sendAndName := func(f *fixture, what, topic string, headers map[string]string) string {
		m := &pb.NewMessage{Id: "same", Queue: new(int32(0)), Headers: headers}
		must(f.messages.Send(t.Context(), &pb.SendRequest{Topic: topic, Messages: []*pb.NewMessage{m}}))
		all := must(f.messages.Read(t.Context(), &pb.ReadRequest{Topic: topic, Positions: []*pb.Position{{}}})).GetMessages()
		identity := all[len(all)-1].GetIdentity()
		if earlier, taken := seen[identity]; taken || identity == "" || len(identity) > 80 {
			t.Errorf("%s has the identity %q of %s", what, identity, earlier)
		}
		seen[identity] = what
		return identity
	}
	f := newFixture(t)
	session := f.Broker.Session(auth.Principal{})
	claim := map[string]string{broker.IdentityHeader: sendAndName(f, "the first", "orders", nil), "RETRY_TOPIC": "orders"}
	sendAndName(f, "a copy", "orders", claim)
	sendAndName(f, "one in another topic", "other", claim)
	sendAndName(newFixture(t), "one in another cluster", "orders", nil)
	for _, prefix := range []string{"%RETRY%", "%DLQ%"} {
		sendAndName(f, "a copy in "+prefix, must(session.GroupTopic(t.Context(), prefix, "billing")).Name, claim)
	}
	expect(t, "deleting", session.DeleteTopic(t.Context(), "orders"), nil)
	forwarded := sendAndName(f, "one in a topic of the same name", "orders", claim)

	// The claim does not come true on the way through the dead letters either.
	expect(t, "deleting", session.DeleteTopic(t.Context(), "%RETRY%billing"), nil)
	expect(t, "deleting", session.DeleteTopic(t.Context(), "%DLQ%billing"), nil)
	f.change(&pb.LeaseChange{Receipt: f.receive(fromOrders(1), "#1")[0].GetReceipt(), Action: &pb.LeaseChange_Reject{Reject: true}})
	dead := fromOrders(1)
	dead.Topic, dead.Group = "%DLQ%billing", "operators"
	f.receive(dead, "#1")
	f.redrive(false, 0)
	redriven := f.receive(fromOrders(1), "#1")[0].GetMessage()
	expect(t, "the redriven one", redriven.GetTopic()+redriven.GetIdentity()+redriven.GetHeaders()[broker.IdentityHeader], "orders"+forwarded)
}

func TestOrderIsTheWholeGroups(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.send(0, "a", "b")
	as := func(member string, order pb.Order) *pb.ReceiveRequest {
		return &pb.ReceiveRequest{Topic: "orders", Group: "billing", Member: member, Order: order, JoinOnly: true}
	}
	f.receive(as("loose", pb.Order_ORDER_NONE), "")
	_, err := f.leases.Receive(t.Context(), as("strict", pb.Order_ORDER_BY_KEY))
	expect(t, "order beside a member without", connect.CodeOf(err), connect.CodeFailedPrecondition)

	must(f.leases.Leave(t.Context(), &pb.LeaveRequest{Group: "billing", Member: "loose"}))
	_, err = f.leases.Receive(t.Context(), as("loose", pb.Order_ORDER_NONE))
	expect(t, "a call that comes after its member left", connect.CodeOf(err), connect.CodeUnavailable)
	ordered := fromOrders(2)
	ordered.Order = pb.Order_ORDER_BY_KEY
	both := f.receive(ordered, "a#1 b#1")
	expect(t, "the chain", both[0].Behind == nil && both[1].Behind != nil && both[1].GetBehind() == 0, true)
	_, err = f.leases.Receive(t.Context(), fromOrders(1))
	expect(t, "no order in a FIFO group", connect.CodeOf(err), connect.CodeFailedPrecondition)
}

func TestAReceiveObeysPausesAndRateLimitsAndItsMemberExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(_ *Options, l *limits) { l.absence = 20 * time.Millisecond })
	f.send(0, "a", "b", "c")
	must(f.groups.CreateGroup(t.Context(), &pb.CreateGroupRequest{Name: "billing", Settings: &pb.GroupSettings{Paused: new(true)}}))
	request := fromOrders(3)
	request.Wait = nil
	_, err := f.leases.Receive(t.Context(), request)
	expect(t, "paused, without a wait", connect.CodeOf(err), connect.CodePermissionDenied)
	request.Wait = durationpb.New(time.Millisecond)
	answer := must(f.leases.Receive(t.Context(), request))
	expect(t, "paused, with one", answer.GetPause() != nil && len(answer.GetDeliveries()) == 0, true)

	must(f.groups.ResumeGroup(t.Context(), &pb.ResumeGroupRequest{Name: "billing"}))
	f.http("/plaitmq.v1.LimitService/SetLimit", `{"kind":"client","name":"*","rates":{"readMessages":200}}`)
	f.receive(fromOrders(3), "a#1 b#1")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for len(must(f.groups.GetGroup(ctx, &pb.GetGroupRequest{Name: "billing"})).GetMembers()) > 0 {
		time.Sleep(5 * time.Millisecond)
	}
}

func TestABadReceiveOrChangeIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.send(0, "a")
	receipt := `"receipt": "` + f.receive(fromOrders(1), "a#1")[0].GetReceipt() + `"`
	for call, all := range map[string][]string{
		"Receive": {
			`"wait": "31s"`, `"wait": "-1s"`, `"lease": "0s"`, `"lease": "90000s"`, `"maxMessages": 2049`, `"maxMessages": -1`, `"order": 7`, `"from": {}`,
			`"where": "a >"`, `"tags": "a", "where": "a > 1"`, `"member": "` + strings.Repeat("m", 256) + `"`,
		},
		"Ack": {`"receipts": []`},
		"ChangeLeases": {
			`"lostTokens": [0]`, `"changes": [{` + receipt + `}]`, `"changes": [{` + receipt + `, "ack": false}]`, `"changes": [{` + receipt + `, "renew": "-1s"}]`,
			`"changes": [{` + receipt + `, "retryAfter": "90000s"}]`, `"changes": [{` + receipt + `, "ack": true, "ranges": [0]}]`,
		},
	} {
		for _, fields := range all {
			status, text := f.http("/plaitmq.v1.LeaseService/"+call, `{"topic": "orders", "group": "billing", `+fields+`}`)
			expect(t, fields+": "+text, status, http.StatusBadRequest)
		}
	}
	status, _ := f.http("/plaitmq.v1.LeaseService/Receive", `{"topic": "missing", "group": "billing"}`)
	expect(t, "no such topic", status, http.StatusNotFound)
}
