//go:build console

package console

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) { plaittest.Main(m) }

func TestConsole(t *testing.T) {
	crowded := plaittest.New(t, "127.0.0.11")
	crowded.Start()
	var filling errgroup.Group
	filling.Go(func() error { return createTopics(t, crowded, 10_000) })

	secure := plaittest.SecureFlags(t)
	nodes := plaittest.StartCluster(t, func(string) []string { return secure })
	cluster := api.NewClusterServiceClient(plaittest.WebAs(plaittest.Admin, plaittest.AdminPassword), "http://"+nodes[0].HTTP)
	status, err := cluster.GetClusterStatus(t.Context(), &pb.GetClusterStatusRequest{})
	if err != nil {
		t.Fatal(err)
	}
	survivor := status.GetNodes()[slices.IndexFunc(status.GetNodes(), (*pb.Node).GetSelf)].GetAddress()
	successor := plaittest.New(t, "127.0.0.14", slices.Concat(secure, []string{"--peers", survivor})...)
	successor.Kafka = "successor" // what the suite asks for it by, until it has an address
	if err := filling.Wait(); err != nil {
		t.Fatal(err)
	}

	suite := plaittest.NodeTest("console.test.js")
	suite.Env = append(os.Environ(), "CONSOLE_PASSWORD="+plaittest.AdminPassword)
	plaittest.RunSuite(t, suite, append(nodes, successor, crowded)...)
}

func createTopics(t *testing.T, node *plaittest.Node, count int) error {
	const atOnce = 64
	transport := &http.Transport{MaxIdleConnsPerHost: atOnce}
	defer transport.CloseIdleConnections()
	topics := api.NewTopicServiceClient(&http.Client{Transport: transport}, "http://"+node.HTTP)
	var calls errgroup.Group
	calls.SetLimit(atOnce)
	for i := range count {
		calls.Go(func() error {
			_, err := topics.CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: fmt.Sprintf("tenant-%04d", i)})
			return err
		})
	}
	return calls.Wait()
}
