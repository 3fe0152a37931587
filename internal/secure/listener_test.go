package secure

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/secret"
)

func TestAPlainClientKeepsItsSocketAndItsFirstByte(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{Plain: PlainForLoopback}).listen()
	client := r.dial()
	must(io.WriteString(client, "AMQP"))
	ok(t, client.CloseWrite())
	if got := string(must(io.ReadAll(r.next().(*net.TCPConn)))); got != "AMQP" {
		t.Errorf("read %q", got)
	}
	if afar := (&net.TCPAddr{IP: net.ParseIP("192.0.2.1")}); PlainForLoopback.allows(afar) || !PlainForAll.allows(afar) {
		t.Error("the wrong choice lets in a client from afar")
	}
}

func TestWhatIsTurnedAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{}).listen()
	plain := r.dial()
	must(io.WriteString(plain, "GET /"))
	ok(t, plain.CloseWrite())
	if got := string(must(io.ReadAll(plain))); got != "use TLS" || r.log.count("refused a connection without TLS") != 1 {
		t.Errorf("a plain client read %q", got)
	}
	old := r.trusting.Clone()
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	if err := tls.Client(r.dial(), old).Handshake(); err == nil {
		t.Error("TLS 1.1 was served")
	}
	r.trusting.MaxVersion, r.trusting.ServerName = tls.VersionTLS12, "mq.example"
	if _, server := r.pair(); server.State().Version != tls.VersionTLS12 {
		t.Error("the first to be accepted was not the client of TLS 1.2")
	}
}

func TestSilentClientsRunOutOfTime(t *testing.T) {
	t.Parallel()
	brief := func(l *limits) { l.handshake = 50 * time.Millisecond }
	r := newRig(t, Options{}, brief).listen()
	for _, start := range []string{"", "\x16\x03"} {
		client := r.dial()
		must(io.WriteString(client, start))
		if got := must(io.ReadAll(client)); len(got) > 0 {
			t.Errorf("after %q it read %q", start, got)
		}
	}
	lenient := newRig(t, Options{Plain: PlainForAll}, brief).listen()
	early := lenient.dial()
	server := lenient.next()
	must(io.WriteString(early, "late"))
	must(io.ReadFull(server, make([]byte, 4)))
}

func TestStalledHandshakesGiveWay(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{}, func(l *limits) {
		l.handshake, l.arrivals, l.handshakes, l.grace = time.Hour, 4, 2, 100*time.Millisecond
	}).listen()
	for _, start := range []string{"", "", "", "", "\x16", "\x16", "\x16"} {
		must(io.WriteString(r.dial(), start))
	}
	// On a busy machine the honest client may be slow enough to give way itself.
	for deadline := time.Now().Add(patience); tls.Client(r.dial(), r.trusting).Handshake() != nil; {
		if time.Now().After(deadline) {
			t.Fatal("no handshake succeeded")
		}
	}
	if used := r.handshakes.Used(); used > 2 {
		t.Errorf("%d handshakes are under way", used)
	}
}

func TestOnlyPeersWithTheKeyGetIn(t *testing.T) {
	t.Parallel()
	key := secret.New()
	r := newRig(t, Options{Key: key, Plain: PlainForAll})
	guarded, reach, err := r.GuardPeers(loopback())
	ok(t, err)
	r.serve(guarded)

	stranger := newRig(t, Options{})
	unused, reachAsStranger, err := stranger.GuardPeers(loopback())
	ok(t, errors.Join(err, unused.Close()))
	if _, err := reachAsStranger(t.Context(), r.dial()); !errors.Is(err, ErrKeyMismatch) || !strings.Contains(err.Error(), key.Fingerprint()) {
		t.Errorf("with another key: %v", err)
	}
	keyless := newRig(t, Options{}).serve(loopback())
	socket := keyless.dial()
	must(keyless.next().Write([]byte{0, 0, 0, 4, 0, 0, 0, 0, 0})) // gRPC's greeting
	if _, err := reach(t.Context(), socket); !errors.Is(err, ErrKeyMismatch) || r.log.count("was given none") != 1 {
		t.Errorf("to a node without a key: %v", err)
	}
	if got := KeyOfPeer(t.Context(), r.address); got != key.Fingerprint() {
		t.Errorf("the peer's key is %q", got)
	}
	own := must(peerConfig(key)).Certificates[0]
	for name, shown := range map[string][]tls.Certificate{
		"no certificate":           nil,
		"another key's":            must(peerConfig(secret.New())).Certificates,
		"one of the cluster's CA":  {*r.certificate.current.Load()},
		"a node's without its key": {{Certificate: own.Certificate, PrivateKey: must(peerConfig(secret.New())).Certificates[0].PrivateKey}},
	} {
		client := tls.Client(r.dial(), &tls.Config{InsecureSkipVerify: true, Certificates: shown})
		if _, err := client.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "remote error") {
			t.Errorf("%s: %v", name, err)
		}
	}
	plain := r.dial()
	must(io.WriteString(plain, "PRI * HTTP/2.0"))
	if got, _ := io.ReadAll(plain); len(got) > 0 {
		t.Errorf("without TLS it read %q", got)
	}

	must(io.WriteString(must(reach(t.Context(), r.dial())), "raft"))
	got := make([]byte, 4)
	if must(io.ReadFull(r.next(), got)); string(got) != "raft" {
		t.Errorf("the first to be accepted sent %q", got)
	}
}
