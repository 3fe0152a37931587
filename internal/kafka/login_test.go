package kafka

import (
	"crypto/pbkdf2"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	plainsasl "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
)

func startSecured(t testing.TB, adjust ...func(*limits)) *testServer {
	t.Helper()
	return serveBroker(t, brokertest.Open(t, brokertest.RequireLogin), adjust...)
}

func (w *wire) handshake(mechanism string) int16 {
	w.t.Helper()
	return ask[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).ErrorCode
}

func (w *wire) token(text string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	return ask[*kmsg.SASLAuthenticateResponse](w, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(text)})
}

func (w *wire) logIn(user, password string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	expectCode(w.t, "handshake", w.handshake(plain), nil)
	return w.token("\x00" + user + "\x00" + password)
}

// as makes a user, and logs in with a token, which takes no hashing.
func (s *testServer) as(spec broker.UserSpec) *wire {
	s.t.Helper()
	must(s.session.PutUser(s.t.Context(), spec))
	_, token, err := s.session.CreateToken(s.t.Context(), spec.Name, "", 0)
	if err != nil {
		s.t.Fatal(err)
	}
	w := s.dial()
	expectCode(s.t, "login", w.logIn(spec.Name, token).ErrorCode, nil)
	return w
}

func (s *testServer) asUser(name string, grants ...auth.Grant) *wire {
	return s.as(broker.UserSpec{Name: name, Grants: grants})
}

func (s *testServer) asAdmin() *wire { return s.as(broker.UserSpec{Name: "root", Admin: new(true)}) }

func TestEachMechanismAfterEachHandshake(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	for version := range int16(2) {
		versions, user := kversion.Stable(), fmt.Sprint("user", version)
		versions.SetMaxKeyVersion(kmsg.SASLHandshake.Int16(), version)
		brokertest.NewUser(t, s.broker, user)
		for password, right := range map[string]bool{brokertest.Password: true, "another": false} {
			for _, mechanism := range []sasl.Mechanism{
				plainsasl.Auth{User: user, Pass: password}.AsMechanism(),
				scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
				scram.Auth{User: user, Zid: user, Pass: password}.AsSha512Mechanism(),
			} {
				client := s.client(kgo.SASL(mechanism), kgo.MaxVersions(versions), kgo.RequestRetries(0))
				if _, err := client.SeedBrokers()[0].Request(t.Context(), &kmsg.MetadataRequest{}); (err == nil) != right {
					t.Errorf("%s after handshake %d, with the password %q: %v", mechanism.Name(), version, password, err)
				}
			}
		}
	}
}

// scramLogin returns the server's two answers. nonceOf makes the second message's nonce.
func scramLogin(w *wire, user string, nonceOf func(own, whole string) string) (first string, last *kmsg.SASLAuthenticateResponse) {
	m, bare := auth.ScramSHA256, "n="+user+",r=own"
	expectCode(w.t, "handshake", w.handshake(m.String()), nil)
	first = string(w.token("n,," + bare).SASLAuthBytes)
	var whole, salt string
	var iterations int
	must(fmt.Sscanf(strings.ReplaceAll(first, ",", " "), "r=%s s=%s i=%d", &whole, &salt, &iterations))
	salted := must(pbkdf2.Key(m.New, brokertest.Password, must(base64.StdEncoding.DecodeString(salt)), iterations, m.New().Size()))
	unproven, proof := "c=biws,r="+nonceOf("own", whole), m.HMAC(salted, []byte("Client Key"))
	for i, b := range m.HMAC(m.Sum(proof), []byte(bare+","+first+","+unproven)) {
		proof[i] ^= b
	}
	return first, w.token(unproven + ",p=" + base64.StdEncoding.EncodeToString(proof))
}

func TestWhatALoginRefuses(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	brokertest.NewUser(t, s.broker, "ann")
	whole := func(_, whole string) string { return whole }

	first, last := scramLogin(s.dial(), "ann", func(own, whole string) string { return own + whole })
	expectCode(t, "the nonce of an old librdkafka", last.ErrorCode, nil)
	w := s.dial()
	_, last = scramLogin(w, "ann", func(string, string) string { return first[2:strings.Index(first, ",")] })
	expectCode(t, "the nonce of an earlier login", last.ErrorCode, kerr.SaslAuthenticationFailed)
	w.expectClosed()

	madeUp, last := scramLogin(s.dial(), "nobody", whole)
	again, _ := scramLogin(s.dial(), "nobody", whole)
	if salt := strings.Index(first, ",s="); len(madeUp) != len(first) || madeUp[salt:] != again[salt:] {
		t.Errorf("an unknown user is told %q and %q, and a known one %q", madeUp, again, first)
	}
	expectText(t, "an unknown user's refusal", *last.ErrorMessage, *s.dial().logIn("ann", "wrong").ErrorMessage)

	for token, mechanism := range map[string]string{
		"root\x00ann\x00" + brokertest.Password: plain, "ann": plain, "\x00\x00": plain,
		"n,a=root,n=ann,r=x": "SCRAM-SHA-256", "p=tls-unique,,n=ann,r=x": "SCRAM-SHA-256", "n,,n=ann,r=x,tokenauth=true": "SCRAM-SHA-512", "": "SCRAM-SHA-512",
	} {
		w := s.dial()
		w.handshake(mechanism)
		expectCode(t, fmt.Sprintf("%q", token), w.token(token).ErrorCode, kerr.SaslAuthenticationFailed)
		w.expectClosed()
	}

	w = s.dial()
	expectCode(t, "a token before the handshake", w.token("").ErrorCode, kerr.IllegalSaslState)
	expectCode(t, "Kerberos", w.handshake("GSSAPI"), kerr.UnsupportedSaslMechanism)
	expectCode(t, "a login after those", w.logIn("ann", brokertest.Password).ErrorCode, nil)
	expectCode(t, "a second handshake", w.handshake(plain), kerr.IllegalSaslState)
	expectCode(t, "a second login", w.token("\x00ann\x00"+brokertest.Password).ErrorCode, kerr.IllegalSaslState)
}

func TestNobodyGetsLittleRoomAndTime(t *testing.T) {
	t.Parallel()
	s := startSecured(t, func(l *limits) { l.login = 2 * patience })
	for key := range apisByKey {
		if request := kmsg.RequestForKey(key); key != 17 && key != 18 && key != 36 {
			w := s.dial()
			request.SetVersion(apisByKey[key].max)
			w.handshake(plain)
			w.send(request)
			w.expectClosed()
		}
	}
	w := s.dial()
	must(w.Write(frameOf(&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("x", 2*maxLoginBytes)}, 0)[:12]))
	w.expectClosed()
	w = s.dial()
	ask[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Mechanism: plain})
	must(w.Write(be.AppendUint32(nil, maxLoginBytes+1)))
	w.expectClosed()

	startSecured(t, func(l *limits) { l.login = 10 * time.Millisecond }).dial().expectClosed()
}

func TestTheOldestStrangerGivesWay(t *testing.T) {
	t.Parallel()
	s := startSecured(t, func(l *limits) { l.login, l.strangers = 2*patience, 1 })
	brokertest.NewUser(t, s.broker, "early")
	user := s.dial()
	expectCode(t, "a login", user.logIn("early", brokertest.Password).ErrorCode, nil)
	oldest := s.dial()
	oldest.handshake(plain)
	s.dial().handshake(plain)
	oldest.expectClosed()
	expectCode(t, "the user's next request", user.handshake(plain), kerr.IllegalSaslState)
}

func FuzzScram(f *testing.F) {
	f.Add("n,,n=ann,r=own", "c=biws,r=NONCE,p=AAAA")
	f.Add("y,a=ann,n=ann,r=own,x=y", "c=eSxhPWFubiw=,r=ownNONCE,x=y,p="+strings.Repeat("A", 43)+"=")
	stored := auth.NewScram(auth.ScramSHA256, []byte("salt"), auth.MinIterations, []byte("secret"))
	f.Fuzz(func(t *testing.T, first, second string) {
		x, err := beginScram(first)
		if err != nil {
			return
		}
		x.challenge(stored)
		if x.readAnswer(strings.ReplaceAll(second, "NONCE", x.nonce)) == nil && x.verify(stored) != nil {
			t.Fatal("a client got in without the password")
		}
	})
}
