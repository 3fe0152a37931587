package auth

import (
	"encoding/base64"
	"testing"
)

func TestActions(t *testing.T) {
	var u User
	for _, g := range []Grant{
		{Read, Topic("orders")}, {Write, Topic("ord*")}, {Manage, Group(Any)}, {Read, Queue("shop", Any)}, {Write, Exchange(Any, "events")},
	} {
		if u.Grant(g); g.Check() != nil {
			t.Fatal(g.Check())
		}
	}
	for on, want := range map[Resource]Action{
		Topic("orders"): Read | Write, Topic("orders2"): Write, Topic("or"): 0, Topic(Any): 0, Group("orders"): Manage, Transaction("orders"): 0,
		Queue("shop", "a"): Read, Queue("/", "a"): 0, Exchange("any", "events"): Write, Exchange("shop", "a"): 0, Cluster: 0,
	} {
		if got := u.Actions(on); got != want {
			t.Errorf("on %s: got %d, want %d", on, got, want)
		}
	}
	if u.Revoke(Grant{Write, Topic("orders")}) || !u.Revoke(Grant{All, Topic("ord*")}) || u.Actions(Topic("orders")) != Read {
		t.Errorf("after revoking: %v", u.Grants)
	}
	if u.Grant(Grant{Manage, Cluster}); u.Actions(Topic("any")) != Watch || u.Actions(Cluster) != Read|Manage|Watch {
		t.Errorf("with the cluster: %v", u.Grants)
	}
}

func TestBadGrants(t *testing.T) {
	for _, g := range []Grant{
		{0, Topic("a")}, {Administer, Cluster}, {Read, Resource{}}, {Read, Topic("")}, {Read, Topic("*a")}, {Read, Topic("**")}, {Read, Group("a\n")},
		{Read, Queue("", "a")}, {Read, Resource{TopicKind, "/", "a"}}, {Read, Resource{Kind: ClusterKind, Name: "a"}},
	} {
		if g.Check() == nil {
			t.Errorf("%+v passes", g)
		}
	}
}

func TestALogoutIsNeverForgotten(t *testing.T) {
	var u User
	for until := range int64(2 * maxLogouts) {
		u.LogOut(2 * until)
	}
	if len(u.Logouts) != maxLogouts || !u.hasLoggedOut(0) || !u.hasLoggedOut(2*maxLogouts) || u.hasLoggedOut(2*maxLogouts+1) {
		t.Error(u.Logouts)
	}
}

// The example of RFC 7677, section 3.
func TestScramSignsAsTheRFCDoes(t *testing.T) {
	const nonce, salt = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0", "W22ZaJ0SNY7soEsUEjb6gQ=="
	raw, _ := base64.StdEncoding.DecodeString(salt)
	s := hashWith(ScramSHA256, raw, 4096, "pencil")
	signature := ScramSHA256.HMAC(s.ServerKey, []byte("n=user,r=rOprNGfwEbeRWgbNEkqO,r="+nonce+",s="+salt+",i=4096,c=biws,r="+nonce))
	if got := base64.StdEncoding.EncodeToString(signature); got != "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" || !s.Matches("pencil") || s.Matches("pen") {
		t.Error(got)
	}
}

func FuzzParseToken(f *testing.F) {
	token, text, _ := NewToken("ann", "")
	f.Add(text)
	f.Add(text[:len(text)-1])
	f.Add(tokenPrefix)
	f.Fuzz(func(t *testing.T, given string) {
		if user, id := ParseToken(given); token.Matches(given) != (given == text) || given == text && (user != "ann" || id != token.ID) {
			t.Errorf("%q reads as %s of %q", given, id, user)
		}
	})
}
