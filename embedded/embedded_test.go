package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	web   = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	quiet = slog.New(slog.DiscardHandler)
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func send(t testing.TB, b *Broker, topic string, body []byte) error {
	_, err := api.NewMessageServiceClient(web, "http://"+b.Address()).Send(t.Context(),
		&pb.SendRequest{Topic: topic, Messages: []*pb.NewMessage{{Body: body, Queue: new(int32(0))}}})
	return err
}

func expectStored(t *testing.T, b *Broker, want ...string) {
	t.Helper()
	read, err := api.NewMessageServiceClient(web, "http://"+b.Address()).Read(t.Context(),
		&pb.ReadRequest{Topic: "orders", Positions: []*pb.Position{{}}})
	check(t, err)
	var got []string
	for _, m := range read.Messages {
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the topic holds %q, want %q", got, want)
	}
}

func inMemoryAndOnDisk(t *testing.T, test func(*testing.T, Options)) {
	t.Run("memory", func(t *testing.T) { test(t, Options{}) })
	t.Run("disk", func(t *testing.T) { test(t, Options{Dir: t.TempDir()}) })
}

func TestClientsThatAreStillConnectedAtCloseLeaveNothingRunning(t *testing.T) {
	inMemoryAndOnDisk(t, func(t *testing.T, options Options) {
		t.Cleanup(func() { goleak.VerifyNone(t, goleak.IgnoreAnyFunction("testing.(*T).Run")) })
		b := StartTestWith(t, options)
		_, err := api.NewTopicServiceClient(web, "http://"+b.Address()).CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: "orders", Settings: &pb.TopicSettings{ReadQueues: new(int32(1)), WriteQueues: new(int32(1))}})
		check(t, err)
		check(t, send(t, b, "orders", []byte("native")))

		kafka, err := kgo.NewClient(kgo.SeedBrokers(b.KafkaAddress()))
		check(t, err)
		defer kafka.Close()
		check(t, kafka.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte("kafka")}).FirstErr())

		rocket := grpctest.Dial(t, b.GRPCAddress(), "orders", "billing")
		_, err = rocket.Send(rocket.Ordered("key", "grpc"))
		check(t, err)

		rabbit, err := amqp.Dial("amqp://" + b.AMQPAddress())
		check(t, err)
		defer rabbit.Close()
		channel, err := rabbit.Channel()
		check(t, err)
		_, err = channel.QueueDeclare("", false, false, true, false, nil)
		check(t, err)

		remoting, err := net.Dial("tcp", b.NameServerAddress())
		check(t, err)
		defer remoting.Close()

		expectStored(t, b, "native", "kafka", "grpc")
		check(t, b.Close())
	})
}

func TestARestartKeepsTheDataAndEveryPort(t *testing.T) {
	inMemoryAndOnDisk(t, func(t *testing.T, options Options) {
		b := StartTestWith(t, options)
		check(t, send(t, b, "orders", []byte("first")))
		check(t, b.Restart(t.Context()))
		check(t, send(t, b, "orders", []byte("second")))
		check(t, b.Stop())
		check(t, b.Stop())
		for protocol, address := range b.addresses {
			if _, err := net.Dial("tcp", address); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("dialling %s of a stopped broker: %v", protocol, err)
			}
			local, err := net.ResolveTCPAddr("tcp", address)
			check(t, err)
			if _, err := (&net.Dialer{LocalAddr: local}).Dial("tcp", b.Address()); !errors.Is(err, syscall.EADDRINUSE) {
				t.Errorf("taking the port of %s from a stopped broker: %v", protocol, err)
			}
		}
		check(t, b.Restart(t.Context()))
		expectStored(t, b, "first", "second")
		for _, address := range b.addresses {
			connection, err := net.Dial("tcp", address)
			check(t, err)
			connection.Close()
		}
		check(t, b.Close())
		if err := b.Restart(t.Context()); !errors.Is(err, ErrClosed) {
			t.Fatalf("Restart after Close: %v", err)
		}
	})
}

func TestADirectoryServesOneBrokerAfterAnother(t *testing.T) {
	options := Options{Dir: t.TempDir(), Logger: quiet, Settings: map[string]string{"http-port": plaittest.FreePort(t, "127.0.0.1")}}
	first := StartTestWith(t, options)
	check(t, send(t, first, "orders", []byte("kept")))
	alias := filepath.Join(t.TempDir(), "alias")
	check(t, os.Symlink(options.Dir, alias))
	if _, err := Start(t.Context(), Options{Dir: alias, Logger: quiet}); err == nil || !strings.Contains(err.Error(), "another plaitmq") {
		t.Fatalf("a second broker in the directory: %v", err)
	}
	check(t, first.Close())
	second := StartTestWith(t, options)
	if second.Address() != first.Address() {
		t.Errorf("http-port gave %s and then %s", first.Address(), second.Address())
	}
	expectStored(t, second, "kept")
}

func TestBrokersShareNothing(t *testing.T) {
	t.Setenv("PLAITMQ_AUTO_CREATE_TOPICS", "false")
	var brokers []*Broker
	for i := range 4 {
		brokers = append(brokers, StartTest(t))
		check(t, send(t, brokers[i], "orders", fmt.Append(nil, i)))
	}
	for i, b := range brokers {
		expectStored(t, b, fmt.Sprint(i))
		check(t, b.Close())
	}
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsTakenAsNeededUpToItsBoundAndGivenBack(t *testing.T) {
	const bound = 32 << 20
	before := liveBytes()
	b := StartTestWith(t, Options{MemoryBytes: bound, Logger: quiet})
	expectHeap := func(when string, most int64) {
		t.Helper()
		grown := liveBytes() - before
		if t.Logf("%s: %d KiB", when, grown>>10); grown > most {
			t.Errorf("that is over %d KiB", most>>10)
		}
	}
	check(t, send(t, b, "orders", []byte("small")))
	expectHeap("nearly empty", 8<<20)

	body, stored := make([]byte, 256<<10), 0
	var err error
	for ; err == nil && stored <= bound; stored += len(body) {
		err = send(t, b, "orders", body)
	}
	if connect.CodeOf(err) != connect.CodeResourceExhausted || stored < bound*2/3 {
		t.Fatalf("after %d KiB: %v", stored>>10, err)
	}
	expectHeap("full", 2*bound)

	_, err = api.NewTopicServiceClient(web, "http://"+b.Address()).DeleteTopic(t.Context(), &pb.DeleteTopicRequest{Name: "orders"})
	check(t, err)
	plaittest.Eventually(t, "room again", func() bool { return send(t, b, "others", body) == nil })
	check(t, b.Close())
	expectHeap("closed", 2<<20)
	runtime.KeepAlive(b)
}

func TestWrongOptionsAreRefusedByName(t *testing.T) {
	for want, options := range map[string]Options{
		"did you mean retention?":   {Settings: map[string]string{"retension": "1h"}},
		"use the field Dir":         {Settings: map[string]string{"data": "here"}},
		"is not a loopback address": {Settings: map[string]string{"host": "0.0.0.0", "auth": "off"}},
		"needs an AdminPassword":    {Settings: map[string]string{"auth": "on"}},
		"at least 32 MiB":           {MemoryBytes: 1 << 20},
		"one or the other":          {MemoryBytes: 64 << 20, Dir: t.TempDir()},
	} {
		if _, err := options.settings(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// BenchmarkStart times Start on a new store, and reports the time until a first send is stored and that of Close.
func BenchmarkStart(b *testing.B) {
	for _, place := range []string{"memory", "disk"} {
		b.Run(place, func(b *testing.B) {
			var starting, sending, closing, slowest time.Duration
			for b.Loop() {
				options := Options{Logger: quiet}
				if place == "disk" {
					options.Dir = b.TempDir()
				}
				began := time.Now()
				broker, err := Start(b.Context(), options)
				check(b, err)
				started := time.Now()
				check(b, send(b, broker, "orders", []byte("first")))
				sent := time.Now()
				check(b, broker.Close())
				starting, sending, closing = starting+started.Sub(began), sending+sent.Sub(started), closing+time.Since(sent)
				slowest = max(slowest, started.Sub(began))
			}
			b.ReportMetric(float64(starting)/float64(b.N), "ns/op")
			b.ReportMetric(slowest.Seconds()*1e3, "slowest-ms")
			b.ReportMetric(sending.Seconds()*1e3/float64(b.N), "first-send-ms")
			b.ReportMetric(closing.Seconds()*1e3/float64(b.N), "close-ms")
		})
	}
}

func TestAnAdminPasswordRequiresALogin(t *testing.T) {
	b := StartTestWith(t, Options{AdminPassword: plaittest.AdminPassword, Logger: quiet})
	check(t, b.Restart(t.Context()))
	if err := send(t, b, "orders", nil); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Fatalf("a send as nobody: %v", err)
	}
	_, err := api.NewUserServiceClient(plaittest.WebAs("admin", plaittest.AdminPassword), "http://"+b.Address()).ListUsers(t.Context(), &pb.ListUsersRequest{})
	check(t, err)
}
