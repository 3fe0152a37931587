package node

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// A data directory has the key that its node made, or the fingerprint of the one that it was given.
const (
	ownKeyFile      = "cluster.key"
	fingerprintFile = "cluster.fingerprint"

	howToGiveKey = "--cluster-key-file or " + config.KeyVariable
)

// clusterKey is the key that a node runs with. It is zero in a cluster that was given none.
type clusterKey struct {
	secret.Key
	// unsaved names the file that the data directory has yet to get.
	unsaved string
}

// Key returns the cluster key that a node with these settings has. It makes none.
func Key(settings *config.Settings) (secret.Key, error) {
	if given, err := settings.GivenKey(); err != nil || !given.IsZero() {
		return given, err
	}
	own, err := readOwnKey(vfs.Default, settings.Data)
	if err == nil && own.IsZero() {
		err = fmt.Errorf("%s has no %s; give the key with %s, or the directory of a node that made its own with --data", settings.Data, ownKeyFile, howToGiveKey)
	}
	return own, err
}

// chooseKey writes nothing, so that a node that was turned away can be given the right key.
func chooseKey(fs vfs.FS, settings *config.Settings) (clusterKey, error) {
	given, givenErr := settings.GivenKey()
	own, ownErr := readOwnKey(fs, settings.Data)
	ownPath, fingerprintPath := fs.PathJoin(settings.Data, ownKeyFile), fs.PathJoin(settings.Data, fingerprintFile)
	known, knownErr := readShortFile(fs, fingerprintPath)
	if err := errors.Join(givenErr, ownErr, knownErr); err != nil {
		return clusterKey{}, err
	}
	const toChange = "to change the key, remove %s; RocketMQ users then need their passwords set again, and clients the new CA"
	key := clusterKey{Key: own}
	if !given.IsZero() {
		key.Key = given
	}
	switch {
	case !own.IsZero() && own != key.Key:
		return key, fmt.Errorf("the cluster key %s was given, but this node has made its own, %s; give every node a copy of that one\n"+toChange, given, own, ownPath)
	case known != "" && key.IsZero():
		return key, fmt.Errorf("this node last ran with the cluster key %.16s, and now has none; give it with %s\n"+toChange, known, howToGiveKey, fingerprintPath)
	case known != "" && known != key.Fingerprint():
		return key, fmt.Errorf("this node last ran with the cluster key %.16s, and now has %s; give it the right one\n"+toChange, known, key.Key, fingerprintPath)
	case known == "" && !given.IsZero():
		key.unsaved = fingerprintFile
	case !key.IsZero():
	case len(settings.Peers) == 0:
		key = clusterKey{secret.New(), ownKeyFile}
	case settings.GuardsPeers():
		return key, fmt.Errorf("the nodes of a cluster need a common key, or anyone could join them; give each the same one with %s\n"+
			`for a new cluster "plaitmq key new FILE" makes one; a node that began alone has its own in DATA/%s`, howToGiveKey, ownKeyFile)
	}
	return key, nil
}

func (n *Node) keyFiles() vfs.FS {
	if n.memory != nil {
		return n.memory
	}
	return disk.Private
}

// saveKey needs the data directory to be locked.
func (n *Node) saveKey() error {
	if n.key.unsaved == "" {
		return nil
	}
	fs := n.keyFiles()
	path, text := fs.PathJoin(n.settings.Data, n.key.unsaved), n.key.Fingerprint()
	if n.key.unsaved == ownKeyFile {
		text = n.key.Reveal()
	}
	err := disk.Replace(fs, path, func(w io.Writer) error {
		_, err := io.WriteString(w, text+"\n")
		return err
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	} else if n.key.unsaved == ownKeyFile && n.memory == nil {
		n.logger.Info("made a cluster key; backups do not hold it, so keep a copy", "path", path, "fingerprint", n.key.Fingerprint())
	}
	return nil
}

// warnOfOtherKeys is for a backup that was restored without its key, or a key that was changed.
func (n *Node) warnOfOtherKeys(b *broker.Broker) {
	users, _ := b.Session(auth.Itself("check the cluster key")).Users() // the broker may do everything
	var names []string
	var cause error
	for _, user := range users {
		if _, err := n.key.Open("", user.Password.Sealed); errors.Is(err, secret.ErrOtherKey) {
			names, cause = append(names, user.Name), err
		}
	}
	if len(names) > 0 && b.RequiresLogin() {
		n.logger.Warn("some passwords were stored under another cluster key, and fail with RocketMQ clients until they are set again or the node has that key",
			"count", len(names), "users", names[:min(len(names), 10)], "reason", cause)
	}
}

func readOwnKey(fs vfs.FS, dir string) (secret.Key, error) {
	path := fs.PathJoin(dir, ownKeyFile)
	text, err := readShortFile(fs, path)
	if err != nil || text == "" {
		return secret.Key{}, err
	}
	key, err := secret.Parse(text)
	if err != nil {
		return key, fmt.Errorf("%s holds no cluster key: %w", path, err)
	}
	return key, nil
}

// readShortFile returns nothing for a file that is not there.
func readShortFile(fs vfs.FS, path string) (string, error) {
	file, err := fs.Open(path)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) { // opening the data directory explains the latter
		return "", nil
	} else if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(file, 1<<10))
	return strings.TrimSpace(string(text)), errors.Join(err, file.Close())
}
