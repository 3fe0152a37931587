package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// A send that may have reached a broker must never be reported as safe to repeat.
func TestCallsWithoutAnAnswer(t *testing.T) {
	for _, test := range []struct {
		name               string
		handler            http.HandlerFunc
		timeout            time.Duration
		listExit, sendExit int
		want               string
	}{
		{"cut off", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, time.Minute, exitUnavailable, exitUnknown, "no broker"},
		{"silent", func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}, 2 * time.Second, exitUnavailable, exitUnknown, "timed out after 2s"},
		{"foreign host", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "not a name of this broker", http.StatusForbidden)
		}, time.Minute, exitRefused, exitRefused, "not a name of this broker"},
	} {
		t.Run(test.name, func(t *testing.T) {
			server := httptest.NewServer(test.handler)
			defer server.Close()
			base, err := serverURL(server.URL, "http")
			if err != nil {
				t.Fatal(err)
			}
			c := (&program{timeout: test.timeout}).newClient(base)
			_, listErr := c.topics.ListTopics(t.Context(), &pb.ListTopicsRequest{})
			_, sendErr := c.messages.Send(t.Context(), &pb.SendRequest{})
			if exitCode(listErr) != test.listExit || exitCode(sendErr) != test.sendExit || !strings.Contains(explain(listErr), test.want) {
				t.Errorf("list: exit %d, %v\nsend: exit %d, %v", exitCode(listErr), listErr, exitCode(sendErr), sendErr)
			}
		})
	}
}
