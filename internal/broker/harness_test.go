package broker

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/disk/disktest"
	"github.com/plaitmq/plaitmq/internal/message"
)

const testRetention = 10 * time.Minute

type harness struct {
	*Session
	t     *testing.T
	fs    *disktest.FS
	async bool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ok unwraps a result that the test relies on.
func ok[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func storage(fs *disktest.FS, async bool) cluster.Options {
	return cluster.Options{
		FS: fs, Dir: "/var/data", Logger: slog.New(slog.DiscardHandler), Async: async, Listener: bufconn.Listen(1), Address: "here",
		SegmentBytes: 24 << 10, SegmentAge: SegmentAge(testRetention),
	}
}

func start(t *testing.T, fs *disktest.FS, async bool, adjust ...func(*cluster.Options)) *harness {
	t.Helper()
	return startWith(t, fs, async, false, adjust...)
}

func startWith(t *testing.T, fs *disktest.FS, async, requireLogin bool, adjust ...func(*cluster.Options)) *harness {
	t.Helper()
	opts := storage(fs, async)
	for _, change := range adjust {
		change(&opts)
	}
	c, err := cluster.Open(t.Context(), opts)
	must(t, err)
	must(t, c.AwaitReady(t.Context()))
	b := New(c, Options{
		Logger: slog.New(slog.DiscardHandler), MaxMessageBytes: 1 << 20, AutoCreateTopics: true,
		Retention: testRetention, YoungTopicAge: time.Minute, RequireLogin: requireLogin,
		Checks: Checks{After: 6 * time.Second, Interval: 30 * time.Second, Max: 3, RollbackAge: time.Minute},
	})
	return &harness{b.Session(auth.Itself("")), t, fs, async}
}

func inBroker(t *testing.T, test func(*testing.T, *harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, disktest.New(), false)
		defer h.stop()
		test(t, h)
	})
}

func (h *harness) stop() {
	h.b.Close()
	must(h.t, h.b.cluster.Close())
}

func (h *harness) powerCut() {
	fs := h.fs.PowerCut(rand.New(rand.NewPCG(1, 1)))
	h.stop()
	*h = *startWith(h.t, fs, h.async, h.b.RequiresLogin())
}

func (h *harness) queue(topic string) Queue {
	return Queue{Topic: ok(h.TopicForSend(h.t.Context(), topic, 1))}
}

func (h *harness) subscribe(group string, topics ...string) *catalog.Group {
	return ok(h.Subscribe(h.t.Context(), group, topics...))
}

func (h *harness) send(q Queue, bodies ...string) []int64 {
	var batch Batch
	for _, body := range bodies {
		must(h.t, h.Add(&batch, q, ok(Encode(&message.Message{Body: []byte(body)}))))
	}
	return ok(h.SendAndWait(h.t.Context(), &batch))
}

func (h *harness) bodies(q Queue) (bodies []string) {
	h.t.Helper()
	result := ReadResult{Bounds: ok(h.Status(h.t.Context(), q)).Bounds}
	for result.Next = result.Start; result.Next < result.End; {
		var err error
		result, err = h.Read(h.t.Context(), ReadRequest{Queue: q, Offset: result.Next, MaxCount: 100, MaxBytes: 2 << 20}, func(r *message.Stored) {
			var m message.Message
			must(h.t, Decode(r, &m))
			bodies = append(bodies, string(m.Body))
		})
		must(h.t, err)
	}
	return bodies
}
