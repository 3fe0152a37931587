package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// asShop turns the test binary into the program.
const asShop = "SHOP_TEST_RUNS_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asShop) != "" {
		main()
		return
	}
	plaittest.Main(m)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, args ...string) *plaittest.Process {
	self, err := os.Executable()
	check(t, err)
	command := exec.Command(self, args...)
	command.Env = append(os.Environ(), asShop+"=1")
	return plaittest.Spawn(t, command)
}

func TestOneCommandRunsTheShopAndItsAuditFindsEachKindOfError(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "my shop?")
	shop := start(t, "-dir", dir)
	if code := shop.Wait(); code != 0 || !strings.Contains(shop.Stdout(), "The books balance") || !strings.Contains(shop.Stdout(), "order 5 is closed") {
		t.Fatalf("exit code %d", code)
	}

	for tampering, want := range map[string]string{
		`UPDATE orders SET state = 'paid' WHERE id = 5`:                                        "only if it was charged: 5",
		`UPDATE accounts SET balance = balance - 450 WHERE name = 'bob'`:                       "the provider charged: bob",
		`UPDATE accounts SET balance = balance + 450 WHERE name = 'refunds'`:                   "for a closed one: refunds",
		`UPDATE stock SET remaining = remaining + 1 WHERE item = 'tea'`:                        "the paid orders: tea",
		`INSERT INTO stream VALUES (0, 1000, 5, 'closed')`:                                     "once and in order: 5",
		`UPDATE stream SET position = position + 1000 WHERE order_id = 2 AND state = 'placed'`: "once and in order: 2",
		`INSERT INTO notices VALUES (5, 'closed')`:                                             "of its end: 5",
		`DELETE FROM notices WHERE order_id = 7`:                                               "of its end: 7",
	} {
		db, err := openDatabase(t.Context(), dir) // which has one connection
		check(t, err)
		_, err = db.ExecContext(t.Context(), `BEGIN; `+tampering)
		check(t, err)
		if err := audit(t.Context(), db); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %s, the audit says %v", tampering, err)
		}
		check(t, db.Close())
	}
}
