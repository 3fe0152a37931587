package access

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestARestartedNodeDoesNotGoByOldUsers(t *testing.T) {
	t.Parallel()
	flags := append(plaittest.SecureFlags(t), "--segment-size", "64KiB")
	nodes := plaittest.LaunchCluster(t, func(string) []string { return flags })
	s, away := newScene(t, nodes[0]), newScene(t, nodes[1])
	u := s.newUser("$", "admin")
	var grants []string
	for i := range 300 {
		grants = append(grants, fmt.Sprintf("read topic %d%s", i, strings.Repeat("x", 240)))
	}
	for range 4 { // each fills a segment, so that the user is in a checkpoint
		s.grant(u, grants...)
	}
	s.do("User/DeleteUser", fmt.Sprintf(`{"name": %q}`, u.name))
	for _, node := range nodes {
		node.Kill()
	}

	away.Launch()
	plaittest.Eventually(t, "the HTTP port to answer", func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+away.HTTP+"/healthz", nil)
		response, err := plaittest.WebAs("", "").Do(request)
		return err == nil && response.Body.Close() == nil
	})
	answer, err := away.call(u, "User/WhoAmI", `{}`)
	if failure, is := errors.AsType[*apiError](err); !is || failure.Code != "unavailable" {
		t.Fatalf("a deleted user got %.200s, %v", answer, err)
	}
	away.do("Node/GetStatus", `{}`)
}
