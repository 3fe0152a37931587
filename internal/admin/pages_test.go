package admin

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

func names[T interface{ GetName() string }](list []T, total uint32) string {
	var all []string
	for _, item := range list {
		all = append(all, item.GetName())
	}
	return fmt.Sprintf("%s of %d", strings.Join(all, " "), total)
}

func TestListsComeInPages(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t), t.Context()
	topics := plaitmqv1connect.NewTopicServiceClient(http.DefaultClient, f.url)
	for _, name := range []string{"%DLQ%orders", "Old-Orders", "logs", "orders"} {
		must(topics.CreateTopic(ctx, &pb.CreateTopicRequest{Name: name}))
	}
	for want, request := range map[string]*pb.ListTopicsRequest{
		"%DLQ%orders Old-Orders logs orders of 4": {},
		"Old-Orders logs of 4":                    {Page: &pb.Page{Skip: 1, Count: 2}},
		"Old-Orders orders of 2":                  {Page: &pb.Page{Contains: "ORDER"}, Ordinary: true},
		" of 4":                                   {Page: &pb.Page{Skip: math.MaxUint32, Count: math.MaxUint32}},
	} {
		got := must(topics.ListTopics(ctx, request))
		expect(t, request.String(), names(got.GetTopics(), got.GetTotal()), want)
	}

	f.send(0, "one", "two")
	f.send(3, "three")
	counted := must(topics.ListTopics(ctx, &pb.ListTopicsRequest{Page: &pb.Page{Skip: 3}, Contents: true}))
	expect(t, "the messages of orders", counted.GetTopics()[0].GetContents().GetMessages(), 3)

	for group, topic := range map[string]string{"audit": "logs", "billing": "orders", "mail": "logs"} {
		must(f.messages.Begin(ctx, &pb.BeginRequest{Topic: topic, Group: group, From: &pb.Point{Kind: &pb.Point_First{First: true}}}))
	}
	for want, request := range map[string]*pb.ListGroupsRequest{
		"billing of 3":       {Page: &pb.Page{Skip: 1, Count: 1}},
		"billing audit of 3": {Page: &pb.Page{Count: 2}, ByLag: true},
		"audit mail of 2":    {Topic: "logs"},
		"mail of 1":          {Topic: "logs", Page: &pb.Page{Contains: "l"}},
	} {
		got := must(f.groups.ListGroups(ctx, request))
		expect(t, request.String(), names(got.GetGroups(), got.GetTotal()), want)
	}
}

func TestTheNewestComeInPages(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t), t.Context()
	page := func(count int32, before ...*pb.Position) *pb.QueryResponse {
		return must(f.messages.Query(ctx, &pb.QueryRequest{Topic: "orders", MaxMessages: count, By: &pb.QueryRequest_Newest{Newest: &pb.Newest{Before: before}}}))
	}
	f.send(0, "a", "b", "c")
	f.send(2, "d", "e", "f", "g")

	first := page(3)
	expect(t, "the first page", bodies(first.GetMessages()), "g f e")
	f.send(2, "h")
	second := page(3, first.GetBefore()...)
	expect(t, "the second page", bodies(second.GetMessages()), "d c b")
	last := page(3, second.GetBefore()...)
	expect(t, "the last page", fmt.Sprint(bodies(last.GetMessages()), last.GetTruncated(), last.GetBefore()), "afalse []")
	expect(t, "one queue", bodies(page(9, &pb.Position{Offset: math.MaxInt64}).GetMessages()), "c b a")

	topics := plaitmqv1connect.NewTopicServiceClient(http.DefaultClient, f.url)
	must(topics.TrimTopic(ctx, &pb.TrimTopicRequest{Name: "orders", Positions: []*pb.Position{{Offset: 3}, {Queue: 2, Offset: 3}}}))
	expect(t, "after a trim", bodies(page(9).GetMessages()), "h g")
}
