package test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	"github.com/plaitmq/plaitmq/internal/secret"
	"github.com/plaitmq/plaitmq/internal/secure"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func writeTemp(t *testing.T, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func trusting(ca string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	return &tls.Config{RootCAs: roots}
}

func connectionsOf(node *plaittest.Node, port, outcome string) float64 {
	return node.Metric(fmt.Sprintf("plaitmq_tls_connections_total{outcome=%q,port=%q}", outcome, port))
}

func TestEveryProtocolWithTLSOnACluster(t *testing.T) {
	t.Parallel()
	keyFile := writeTemp(t, "cluster.key", strings.TrimSpace(plaittest.Run(t, "key", "new").Stdout())+"\r\n")
	ca := plaittest.Run(t, "key", "ca", "--cluster-key-file", keyFile).Stdout()
	caFile, trusted := writeTemp(t, "ca.pem", ca), trusting(ca)
	// The Go RocketMQ client has no TLS, so it goes through tunnels.
	nodes := startCluster(t, func(host string) []string {
		bound, mapped := plaittest.FreePort(t, host), plaittest.FreePort(t, outside)
		for _, offset := range []int{0, 4, 8} {
			above := func(host, port string) string {
				number, _ := strconv.Atoi(port)
				return net.JoinHostPort(host, strconv.Itoa(number+offset))
			}
			tunnel(t, above(outside, mapped), above(host, bound), new(atomic.Int64), trusted)
		}
		return []string{"--cluster-key-file", keyFile, "--rocketmq-port", bound, "--advertise", outside + ":" + mapped + "@" + outside + "/32"}
	})
	nodes[0].CreateTopic("orders", 3)
	large := make([]byte, 1<<20)
	for i := range large {
		large[i] = byte(i * i >> 7)
	}

	t.Run("clients", func(t *testing.T) {
		t.Run("RocketMQ", func(t *testing.T) {
			t.Parallel()
			gateway := &plaittest.Node{NameServer: net.JoinHostPort(outside, plaittest.FreePort(t, outside))}
			tunnel(t, gateway.NameServer, nodes[0].NameServer, new(atomic.Int64), trusted)
			member := subscription{group: "billing", topic: "orders"}.start(t, gateway)
			member.expect(fillQueues(t, gateway, "orders", "secured")...)
		})
		t.Run("gRPC", func(t *testing.T) {
			t.Parallel()
			nodes[0].CreateTopic("calls", 1)
			c := grpctest.Dial(t, nodes[1].GRPC, "calls", "callers", grpc.WithTransportCredentials(credentials.NewTLS(trusted)))
			_, err := c.Send(c.Message(string(large)))
			check(t, err)
			equal(t, "the body came back", string(leaseSome(t, c, 1)[0].Body) == string(large), true)
			equal(t, "open connections", nodes[1].Metric(`plaitmq_rocketmq5_connections{security="tls"}`), 1)
		})
		t.Run("Kafka", func(t *testing.T) {
			t.Parallel()
			nodes[0].CreateTopic("events", 3)
			c := streamClient(t, nodes[:1], kgo.DialTLSConfig(trusted), kgo.ConsumeTopics("events"),
				kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
			for range 9 {
				check(t, c.ProduceSync(t.Context(), &kgo.Record{Topic: "events", Value: large[:500_000]}).FirstErr())
			}
			for _, record := range pollRecords(t, c, 9) {
				equal(t, "the value came back", string(record.Value) == string(large[:500_000]), true)
			}
		})
		t.Run("AMQP", func(t *testing.T) {
			t.Parallel()
			conn, err := amqp.DialTLS("amqps://guest:guest@"+nodes[2].AMQP, trusted.Clone())
			check(t, err)
			r := rabbit{t: t, conn: conn}.another()
			r.declare("jobs", nil)
			r.publish("jobs", string(large), "small")
			deliveries := r.consume("jobs", true)
			equal(t, "the body came back", string(nextOf(t, deliveries).Body) == string(large), true)
			expectDeliveries(t, deliveries, "small")
			check(t, conn.Close())
		})
		t.Run("HTTP/2", func(t *testing.T) {
			t.Parallel()
			web := &http.Transport{TLSClientConfig: trusted.Clone(), ForceAttemptHTTP2: true}
			defer web.CloseIdleConnections()
			response, err := (&http.Client{Transport: web}).Get("https://" + nodes[0].HTTP + "/healthz")
			check(t, err)
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			equal(t, "the answer", response.Proto+" "+string(body), "HTTP/2.0 ok\n")
		})
		t.Run("nodes without the key", func(t *testing.T) {
			t.Parallel()
			peer := peerAddressOf(t, nodes[0])
			keyless := plaittest.New(t, "127.0.0.14", "--peers", peer)
			stranger := plaittest.New(t, "127.0.0.15", "--peers", peer, "--cluster-key-file", writeTemp(t, "other.key", secret.New().Reveal()))
			keyless.Launch()
			stranger.Launch()
			fingerprint := strings.TrimSpace(plaittest.Run(t, "key", "fingerprint", "--cluster-key-file", keyFile).Stdout())
			plaittest.Eventually(t, "both to name the key that they lack", func() bool {
				return strings.Contains(keyless.Log(), "fingerprint="+fingerprint) && strings.Contains(stranger.Log(), `and the other \"`+fingerprint)
			})
			if status := nodes[0].CLI("cluster", "status", "--ca", caFile); strings.Contains(status, "127.0.0.14") || strings.Contains(status, "127.0.0.15") {
				t.Errorf("one has joined:\n%s", status)
			}
		})
	})
	for _, node := range nodes {
		for _, port := range []string{"rocketmq-broker", "kafka", "peer"} {
			equal(t, port+" had TLS and nothing else", connectionsOf(node, port, "tls") > 0 && connectionsOf(node, port, "plain") == 0, true)
		}
	}

	// The SDK is given one node, which then dies.
	before := connectionsOf(nodes[1], "http", "tls")
	sdk, err := client.Connect(t.Context(), client.Options{Nodes: []string{nodes[0].HTTP}, CAFile: caFile, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer sdk.Close()
	plaittest.Eventually(t, "the SDK to find another node", func() bool { return connectionsOf(nodes[1], "http", "tls") > before })
	nodes[0].Kill()
	_, err = sdk.Send(t.Context(), client.Message{Topic: "orders", Body: large})
	check(t, err)
}

func peerAddressOf(t *testing.T, node *plaittest.Node) string {
	t.Helper()
	host, _, _ := net.SplitHostPort(node.HTTP)
	for word := range strings.FieldsSeq(node.CLI("node", "list")) {
		if strings.HasPrefix(word, host+":") {
			return word
		}
	}
	t.Fatal("the node does not list itself")
	return ""
}

func TestARequiredCertificateIsReplacedWithoutARestart(t *testing.T) {
	t.Parallel()
	certificateFile, keyFile := writeTemp(t, "cert.pem", ""), writeTemp(t, "key.pem", "")
	install := func() (caFile string) {
		authority, err := secure.NewAuthority(secret.New())
		check(t, err)
		pair, err := authority.Issue([]string{"127.0.0.1"}, time.Now())
		check(t, err)
		key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
		check(t, err)
		check(t, os.WriteFile(certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), 0o600))
		check(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
		return writeTemp(t, "ca.pem", string(authority.PEM()))
	}
	first := install()
	node := plaittest.Start(t, "--tls", "required", "--tls-cert", certificateFile, "--tls-key", keyFile)
	node.CLI("send", "orders", "paid", "--ca", first)
	for want, args := range map[string][]string{
		"this broker requires TLS":       {"--server", node.HTTP},
		"give the broker's CA with --ca": {"--server", "https://" + node.HTTP},
		"--tls-names":                    {"--server", strings.Replace(node.HTTP, "127.0.0.1", "localhost", 1), "--ca", first},
	} {
		if run := plaittest.Run(t, append([]string{"status"}, args...)...); run.Wait() != 6 || !strings.Contains(run.Stderr(), want) {
			t.Errorf("%v: exit code %d, %s", args, run.Wait(), run.Stderr())
		}
	}
	second := install()
	plaittest.Eventually(t, "the reload", func() bool { return strings.Contains(node.Log(), "a new TLS certificate is in use") })
	expectOutput(t, node.CLI("consume", "orders", "--ca", second), "paid")
}
