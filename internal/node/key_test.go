package node

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// startWith goes through what a start does with the key.
func startWith(settings config.Settings) (secret.Key, error) {
	n := &Node{settings: settings, logger: slog.New(slog.DiscardHandler)}
	var err error
	if n.key, err = chooseKey(vfs.Default, &settings); err == nil {
		err = n.saveKey()
	}
	return n.key.Key, err
}

func expectKey(t *testing.T, settings config.Settings, want secret.Key) {
	t.Helper()
	if got, err := startWith(settings); err != nil || got != want {
		t.Fatalf("got the key %v, %v; want %v", got, err, want)
	}
}

func expectRefusal(t *testing.T, settings config.Settings, wants ...string) {
	t.Helper()
	_, err := startWith(settings)
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v; want %q", err, want)
		}
	}
}

func TestALoneNodeMakesAKeyAndGrowsWithIt(t *testing.T) {
	settings := config.Default()
	settings.Data, settings.Host = t.TempDir(), "192.0.2.1"
	own, err := startWith(settings)
	path := filepath.Join(settings.Data, ownKeyFile)
	if info, _ := os.Stat(path); err != nil || own.IsZero() || info.Mode().Perm() != 0o600 {
		t.Fatalf("got %v, %v, and the file %v", own, err, info)
	}
	settings.Peers = []advertise.Address{{Host: "192.0.2.2"}}
	expectKey(t, settings, own)

	joiner := settings
	joiner.Data = t.TempDir()
	expectRefusal(t, joiner, "need a common key", "--cluster-key-file")
	joiner.ClusterKeyFile = path
	expectKey(t, joiner, own)

	settings.ClusterKey = secret.New()
	expectRefusal(t, settings, "has made its own", own.Fingerprint(), path)
}

func TestANodeKeepsToTheKeyThatItWasGiven(t *testing.T) {
	settings, key := config.Default(), secret.New()
	settings.Data, settings.ClusterKeyFile = t.TempDir(), filepath.Join(t.TempDir(), "key")
	expectRefusal(t, settings, "cluster-key-file", "no such file")
	write := func(text string) {
		if err := os.WriteFile(settings.ClusterKeyFile, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(key.Reveal()[:40])
	expectRefusal(t, settings, settings.ClusterKeyFile, "cut short")
	write(key.Reveal() + "\r\n")
	expectKey(t, settings, key)
	write("\xff\xfe" + strings.Join(strings.Split(key.Reveal()+"\r\n", ""), "\x00") + "\x00") // as PowerShell writes it
	expectKey(t, settings, key)

	settings.ClusterKeyFile = ""
	expectRefusal(t, settings, key.Fingerprint(), "now has none")
	settings.ClusterKey = secret.New()
	expectRefusal(t, settings, key.Fingerprint(), settings.ClusterKey.Fingerprint(), fingerprintFile)
	if err := os.Remove(filepath.Join(settings.Data, fingerprintFile)); err != nil {
		t.Fatal(err)
	}
	expectKey(t, settings, settings.ClusterKey)
}

func TestAClusterOnLoopbackNeedsNoKey(t *testing.T) {
	settings := config.Default()
	settings.Data, settings.Peers = t.TempDir(), []advertise.Address{{Host: "127.0.0.2"}}
	expectKey(t, settings, secret.Key{})
}
