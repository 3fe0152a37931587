package broker

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

func wantErr(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (h *harness) sign(remote, user, password string) error {
	return errorOf(h.b.LoginWithSignature(h.t.Context(), remote, user, func(secret []byte) bool { return string(secret) == password }))
}

func TestOnePasswordServesEveryLoginAndIsStoredInNone(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		const from = "10.0.0.1:1"
		h.newUser("ann")
		_, token, err := h.CreateToken(t.Context(), "ann", "", 0)
		must(t, err)
		for i := range 200 { // some of it is then in a checkpoint
			h.Audit(t.Context(), "filler", "text", strings.Repeat("x", 200+i))
		}
		ok(h.Grant(t.Context(), "ann", grants("read topic a")...))
		ok(h.Grant(t.Context(), "ann", grants("write topic a")...))
		h.powerCut()
		ctx, b := t.Context(), h.b
		user := ok(h.User("ann"))
		if saved := ok(proto.Marshal(catalog.SavedUser(user))); bytes.Contains(saved, []byte(testPassword)) || bytes.Contains(saved, []byte(token)) {
			t.Fatal("a secret is stored as it is")
		} else if fmt.Sprint(user.Grants) != `[read,write on topic "a"]` {
			t.Fatalf("the grants are %v", user.Grants)
		}
		must(t, b.Session(ok(b.LoginWithToken(ctx, from, token))).May(auth.Read, auth.Topic("a")))
		must(t, h.sign(from, "ann", testPassword))
		for _, m := range auth.Mechanisms {
			ok(b.LoginWithProof(ctx, from, "ann", m, func(s auth.Scram) bool { return s.Matches(testPassword) }))
			wantErr(t, "a proof for nobody", errorOf(b.LoginWithProof(ctx, from, "bob", m, func(auth.Scram) bool { return true })), ErrLogin)
			if madeUp := b.Scram("bob", m); !bytes.Equal(madeUp.Salt, b.Scram("bob", m).Salt) || len(madeUp.Salt) != len(b.Scram("ann", m).Salt) {
				t.Fatalf("an unknown user stands out: %+v", madeUp)
			}
		}
		old := b.Session(ok(b.LoginWithPassword(ctx, from, "ann", testPassword)))
		wrong, unknown := errorOf(b.LoginWithPassword(ctx, from, "ann", "wrong")), errorOf(b.LoginWithPassword(ctx, from, "bob", testPassword))
		if !errors.Is(wrong, ErrLogin) || wrong.Error() != unknown.Error() {
			t.Fatalf("a wrong password gets %v, and an unknown user %v", wrong, unknown)
		}

		must(t, old.SetPassword(ctx, "ann", "another password"))
		wantDenied(t, "the old login", old.LoggedIn())
		wantErr(t, "the old password", errorOf(b.LoginWithPassword(ctx, from, "ann", testPassword)), ErrLogin)
		wantErr(t, "the old signature", h.sign(from, "ann", testPassword), ErrLogin)
		byToken := b.Session(ok(b.LoginWithToken(ctx, from, token)))
		wantDenied(t, "a token that sets the password", byToken.SetPassword(ctx, "ann", testPassword))

		must(t, h.SetScram(ctx, "ann", auth.HashPassword("only a hash")[1]))
		ok(b.LoginWithPassword(ctx, from, "ann", "only a hash"))
		wantErr(t, "the other mechanism", errorOf(b.LoginWithProof(ctx, from, "ann", auth.ScramSHA256, func(auth.Scram) bool { return true })), ErrLogin)
		wantErr(t, "a signature without a sealed password", h.sign(from, "ann", "another password"), ErrLogin)

		must(t, h.DeleteUser(ctx, "ann"))
		h.newUser("ann")
		wantDenied(t, "the token of a namesake", byToken.LoggedIn())
	})
}

func TestTokensAndCookiesEnd(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, b, ann := t.Context(), h.b, h.newUser("ann")
		_, brief, err := ann.CreateToken(ctx, "ann", "brief", time.Minute)
		must(t, err)
		byToken := ok(b.LoginWithToken(ctx, "", brief))
		wantErr(t, "a token that is changed", errorOf(b.LoginWithToken(ctx, "", brief[:30]+"AAAA"+brief[34:])), ErrLogin)
		ended := make(chan error, 1)
		defer b.Session(byToken).OnLogout(func(why error) { ended <- why })()
		ofToken, _ := b.NewCookie(byToken)
		left, _ := b.NewCookie(ann.Principal())
		time.Sleep(59 * time.Second)
		kept, _ := b.NewCookie(ann.Principal())
		if len(ended) > 0 {
			t.Fatalf("the login ended early: %v", <-ended)
		}
		must(t, errors.Join(errorOf(b.LoginWithCookie("", ofToken)), b.Session(ok(b.LoginWithCookie("", left))).LogOut(ctx)))
		time.Sleep(time.Second + accessTick)
		synctest.Wait()
		if len(ended) == 0 {
			t.Fatal("the login outlasted its token")
		}
		wantDenied(t, "the login of an expired token", <-ended)
		wantErr(t, "an expired token", errorOf(b.LoginWithToken(ctx, "", brief)), ErrLogin)
		for what, cookie := range map[string]string{"of an expired token": ofToken, "after a logout": left, "that is changed": kept[:len(kept)-4] + "AAAA", "that is cut": kept[:9]} {
			wantErr(t, "a cookie "+what, errorOf(b.LoginWithCookie("", cookie)), ErrLogin)
		}
		ok(b.LoginWithCookie("", kept))
	})
}

func TestGuessingIsLimitedAndLocksNobodyElseOut(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, b := t.Context(), h.b
		h.newUser("ann")
		h.newUser("bob")
		for range 3 * perUserAtAddress.burst { // one stale client beside a right one
			wantErr(t, "one wrong password, again", errorOf(b.LoginWithPassword(ctx, "10.0.0.1:1", "ann", "stale")), errWrongPassword)
		}
		ok(b.LoginWithPassword(ctx, "10.0.0.1:2", "ann", testPassword))

		must(t, h.sign("[2001:db8::1]:1", "bob", testPassword))
		for i := range perUserAtAddress.burst {
			wantErr(t, "a guess", h.sign(fmt.Sprintf("[2001:db8::%d]:1", i), "ann", "guess"), errWrongPassword)
		}
		wantErr(t, "the right one after many guesses", errorOf(b.LoginWithPassword(ctx, "[2001:db8::99]:1", "ann", testPassword)), ErrLoginRate)
		for i := range perAddress.burst {
			_ = h.sign("[2001:db8::1]:1", fmt.Sprint("user", i), "guess")
		}
		wantErr(t, "a guess at one more user", h.sign("[2001:db8::1]:1", "more", "guess"), ErrLoginRate)
		must(t, h.sign("[2001:db8::1]:1", "bob", testPassword))

		began := time.Now()
		for i := range perUser.burst {
			_ = h.sign(fmt.Sprintf("10.1.0.%d:1", i), "ann", "guess")
		}
		if must(t, h.sign("10.2.0.1:1", "ann", testPassword)); time.Since(began) < siegeDelay {
			t.Error("guesses from many addresses were not slowed")
		}
		time.Sleep(perUserAtAddress.every)
		must(t, h.sign("[2001:db8::1]:1", "ann", testPassword))

		failures := &b.access.logins.failures
		for i := range 2 * maxFailureRecords {
			failures.note(newAttempt(fmt.Sprintf("10.3.%d.%d:1", i/256, i%256), "ann"), digest{})
		}
		if failures.sources.Len() != maxFailureRecords || failures.addresses.Len() != maxFailureRecords {
			t.Errorf("it remembers %d", failures.sources.Len())
		}
	})
}

func TestTheLastAdminStays(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx := t.Context()
		wantErr(t, "readiness without an admin", h.b.Ready(), ErrUnavailable)
		chosen := ok(h.b.EnsureAdmin(ctx, ""))
		if must(t, h.sign("", FirstAdmin, chosen)); ok(h.b.EnsureAdmin(ctx, "")) != chosen {
			t.Fatal("another node would choose another password")
		}
		for _, given := range []string{testPassword, "comes too late", ""} {
			if must(t, h.b.Ready()); ok(h.b.EnsureAdmin(ctx, given)) != "" || h.sign("", FirstAdmin, testPassword) != nil {
				t.Fatalf("after %q the first password that was given does not hold", given)
			}
		}
		wantErr(t, "deleting it", h.DeleteUser(ctx, FirstAdmin), ErrRefused)
		wantErr(t, "demoting it", errorOf(h.PutUser(ctx, UserSpec{Name: FirstAdmin, Admin: new(false)})), ErrRefused)
		wantErr(t, "taking its password", h.DeleteScram(ctx, FirstAdmin, auth.ScramSHA256), ErrRefused)
		ok(h.PutUser(ctx, UserSpec{Name: "root", Password: testPassword, Admin: new(true)}))
		if must(t, h.DeleteUser(ctx, FirstAdmin)); ok(h.b.EnsureAdmin(ctx, "")) != "" || len(ok(h.Users())) != 1 {
			t.Fatal("it has come back")
		}
	})
}

func TestTheAuditLogIsBoundedAndKeepsChangesToUsers(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, ann := t.Context(), h.newUser("ann")
		wantDenied(t, "DeleteTopic", ann.DeleteTopic(ctx, "orders"))
		for i := range 10_100 {
			if h.Audit(ctx, "filler", "number", i); i%1000 == 0 {
				must(t, h.b.flushAudit(ctx))
			}
		}
		before, _, err := h.AuditLog(ctx)
		must(t, err)
		must(t, h.b.cluster.ChangeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_Audit{Audit: &catalogpb.Audit{Entries: before[:1]}}}))
		h.powerCut()
		entries, current, err := h.AuditLog(ctx)
		if must(t, err); !current || len(entries) != 10_002 || entries[0].Number != 10_102 || entries[9_999].Details[1] != "100" {
			t.Fatalf("%d entries, from %v", len(entries), entries[0])
		}
		denied, created := entries[10_000], entries[10_001]
		if got := fmt.Sprintln(denied.User, denied.Remote, denied.What, denied.Details, denied.Outcome, created.What, created.Details[:2], created.Outcome); got !=
			"ann 10.0.0.1:1 topic deleted [topic orders] DENIED user set [user ann] DONE\n" {
			t.Fatal(got)
		}
	})
}
