package plaittest

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/plaitmq/plaitmq/internal/secret"
)

// Admin and AdminPassword log in to a node that has SecureFlags.
const (
	Admin         = "admin"
	AdminPassword = "the first admin's password"
)

const adminPasswordFlag = "--admin-password-file"

// SecureFlags make a node require a login. The nodes of a cluster need the same ones. Such a node's
// own methods and clients log in as Admin.
func SecureFlags(t testing.TB) []string {
	t.Helper()
	return append(KeyFlags(t), "--auth", "on", adminPasswordFlag, secretFile(t, AdminPassword))
}

// KeyFlags give a node a new cluster key.
func KeyFlags(t testing.TB) []string {
	t.Helper()
	return []string{"--cluster-key-file", secretFile(t, secret.New().Reveal())}
}

func secretFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// loginFlags are for the command line, and empty for a node without SecureFlags.
func (n *Node) loginFlags() []string {
	if at := slices.Index(n.flags, adminPasswordFlag); at >= 0 {
		return []string{"--user", Admin, "--password-file", n.flags[at+1]}
	}
	return nil
}

// WebAs returns an HTTP client that logs in with a password, or not at all if user is empty.
func WebAs(user, password string) *http.Client {
	return &http.Client{Transport: &login{http.Transport{DisableKeepAlives: true}, user, password}, Timeout: Patience}
}

type login struct {
	transport      http.Transport
	user, password string
}

func (l *login) RoundTrip(request *http.Request) (*http.Response, error) {
	if l.user != "" {
		request = request.Clone(request.Context())
		request.SetBasicAuth(l.user, l.password)
	}
	return l.transport.RoundTrip(request)
}

// AddFlags takes effect at the next start. A flag that comes again replaces its earlier value.
func (n *Node) AddFlags(flags ...string) { n.flags = append(n.flags, flags...) }
