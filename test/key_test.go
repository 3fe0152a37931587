package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestALoneNodesKeyServesItsClusterAndItsBackup(t *testing.T) {
	t.Parallel()
	login := []string{"--auth", "on", "--admin-password-file", writeTemp(t, "password", plaittest.AdminPassword)}
	first := plaittest.Start(t, login...)
	caFile := writeTemp(t, "ca.pem", plaittest.Run(t, "key", "ca", "--data", first.Data).Stdout())
	withKey := append([]string{"--cluster-key-file", filepath.Join(first.Data, "cluster.key")}, login...)
	first.CLI("send", "orders", "paid", "--ca", caFile)
	backup := filepath.Join(t.TempDir(), "backup")
	first.CLI("backup", backup, "--ca", caFile)

	second := plaittest.New(t, "127.0.0.1", append([]string{"--peers", peerAddressOf(t, first)}, withKey...)...)
	second.Start()
	expectOutput(t, second.CLI("consume", "orders", "--ca", caFile), "paid")
	equal(t, "the nodes use TLS", connectionsOf(first, "peer", "tls") > 0, true)

	restore := func(flags []string) *plaittest.Node {
		node := plaittest.New(t, "127.0.0.1", flags...)
		equal(t, "restore's exit code", plaittest.Run(t, "restore", backup, "--data", node.Data).Wait(), 0)
		node.Start()
		return node
	}
	const warning = "passwords were stored under another cluster key"
	same := restore(withKey)
	expectOutput(t, same.CLI("consume", "orders", "--ca", caFile), "paid")
	equal(t, "a warning with the right key", strings.Contains(same.Log(), warning), false)

	other := restore(login)
	expectOutput(t, other.CLI("consume", "orders"), "paid")
	fingerprint := strings.TrimSpace(plaittest.Run(t, "key", "fingerprint", "--data", first.Data).Stdout())
	plaittest.Eventually(t, "a warning", func() bool { return strings.Contains(other.Log(), warning) })
	expectOutput(t, other.Log(), fingerprint, "admin")
}
