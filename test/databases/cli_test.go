package databases

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/plaitmq/plaitmq/client/inbox"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/internal/database/dbtest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestTheCommandsRunAnOutbox(t *testing.T) {
	onEach(t, func(r *rig) {
		for name, want := range map[string]string{"outbox": outbox.Schema(r.dialect), "inbox": inbox.Schema(r.dialect)} {
			if got := r.run(0, name, "schema", "--dialect", string(r.dialect)); got != want {
				r.Errorf("the %s's schema is\n%s", name, got)
			}
		}
		r.exec(`INSERT INTO plait_outbox (topic, message_key, body, headers) VALUES ('a', 'x', '1', 'bad'), ('a', 'y', '1', 'bad')`)
		for _, key := range []string{"x", "y", "z"} {
			r.add("a", key, "2")
		}
		command := exec.Command(plaittest.Binary(r), "outbox", "relay", "--db", r.url, "--server", r.broker.Address(), "--metrics", "127.0.0.1:0")
		command.Env = plaittest.Environment()
		relay := plaittest.Spawn(r, command)
		relay.AwaitLine("ready")
		var metrics string
		plaittest.Eventually(r, "the metrics", func() bool {
			response, err := http.Get("http://" + strings.Fields(relay.Stdout())[2] + "/metrics")
			r.ok(err)
			defer response.Body.Close()
			page, err := io.ReadAll(response.Body)
			r.ok(err)
			metrics = string(page)
			return strings.Contains(metrics, "plaitmq_outbox_blocked_rows 2\n") && strings.Contains(metrics, "plaitmq_outbox_pending_rows 0\n") &&
				strings.Contains(metrics, "plaitmq_outbox_sent_total 1\n")
		})
		r.contains(metrics, "_active 1\n", "_refused_total 2\n", "_failed_rows 2\n", "_errors_total 0\n", "_oldest_pending_seconds 0\n")
		for line := range strings.Lines(metrics) {
			if !strings.HasPrefix(line, "#") {
				r.contains(r.manual(), "`"+strings.Fields(line)[0]+"`")
			}
		}

		onOutbox := func(code int, args ...string) string {
			return r.run(code, append(append([]string{"outbox"}, args...), "--db", r.url)...)
		}
		r.contains(onOutbox(0, "list"), "not a JSON object", "0 pending, 2 failed, 2 blocked")
		var listed struct{ FailedRows []struct{ ID int } }
		r.ok(json.Unmarshal([]byte(onOutbox(0, "list", "--json")), &listed))
		first := fmt.Sprint(listed.FailedRows[0].ID)
		r.contains(onOutbox(2, "drop", first), "1 row would be dropped", "add --yes")
		r.contains(onOutbox(4, "drop", first, "3", "--yes"), "no failed row has the id 3")
		r.contains(onOutbox(2, "retry"), "ids or --all")
		r.contains(onOutbox(0, "drop", first, "--yes"), "dropped 1 row")
		r.exec("UPDATE plait_outbox SET headers = NULL WHERE error IS NOT NULL")
		r.contains(onOutbox(0, "retry", "--all"), "retried 1 row")
		r.awaitEmpty()
		r.expect("a", "x:2 y:1 y:2 z:2")

		relay.Signal(syscall.SIGTERM)
		if relay.Wait() != 0 || r.number("SELECT version FROM plait_outbox_state") > 0 || strings.Contains(relay.Stderr(), dbtest.Password) {
			r.Errorf("the relay did not hand over, or told its password:\n%s", relay.Stderr())
		}
		r.exec("DROP TABLE plait_outbox")
		r.contains(onOutbox(1, "list"), "plaitmq outbox schema --dialect "+string(r.dialect))
		if r.dialect != outbox.SQLite {
			if text := r.run(1, "outbox", "list", "--db", strings.Replace(r.url, dbtest.Password, "wrong-pw", 1)); strings.Contains(text, "wrong-pw") {
				r.Error(text)
			}
		}
	})
}

func TestNoMistakePrintsThePassword(t *testing.T) {
	t.Parallel()
	nobody := "127.0.0.1:" + plaittest.FreePort(t, "127.0.0.1")
	mistakes := [][]string{}
	for _, url := range []string{
		"postgres://app:SECRET@HOST/shop", "mysql://app:SECRET@HOST/shop", "postgres://HOST/shop?password=SECRET", "mysql://HOST/shop?password=SECRET",
		"postgres://app:SECRET%zz@HOST/shop", "postgres://app:SECRET @HOST/shop", "postgres://app:SECRET/x@HOST/shop", "postgres://app:SECRET@HOST/shop?sslmode=x",
		"postgres://HOST/SECRET@HOST/shop", "postgres://HOST?SECRET@HOST/shop", "mysql://HOST#SECRET@HOST/shop", "postgres://HOST/shop?password=a&SECRET",
		"postgres://HOST/shop;password=SECRET", "mysql://HOST/shop?pass=SECRET", "postgres:app:SECRET@HOST", "postgres:/app:SECRET@HOST/shop", "postgre://app:SECRET@HOST/shop",
		"app:SECRET@tcp(HOST)/shop", "host=HOST password=SECRET", "sqlite://app:SECRET@HOST/shop",
	} {
		mistakes = append(mistakes, []string{"relay", "--db", url})
	}
	const url = `postgres://app:SECRET"@HOST/shop`
	mistakes = append(mistakes, []string{url}, []string{"relay", url}, []string{"relay", "-db=" + url}, []string{"relay", "--poll=" + url},
		[]string{"relay", "--db" + url}, []string{"schema", "--dialect", url}, []string{"drop", url}, []string{"list", "password=SECRET"})
	for _, args := range mistakes {
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "HOST", nobody)
		}
		p := plaittest.Run(t, append([]string{"outbox"}, args...)...)
		if text := p.Stdout() + p.Stderr(); p.Wait() == 0 || strings.Contains(text, "SECRET") {
			t.Errorf("%q ended with %d:\n%s", args, p.Wait(), text)
		}
	}
}
