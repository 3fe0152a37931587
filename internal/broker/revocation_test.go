package broker

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/secret"
)

func TestARedriveEndsWithItsGrant(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, q := t.Context(), h.queue("orders")
		for offset := range int64(3) {
			h.send(q, "body")
			must(t, h.SendBack(ctx, Locator(q.ID(), offset), "id", Failure{Group: "g", Level: -1}))
		}
		s, redriven := h.newUser("ann", "read topic orders", "read,manage group g"), 0
		err := s.Redrive(ctx, DeadLetterFilter{Group: "g"}, 1, func(*DeadLetter, error) error {
			if redriven++; redriven == 1 {
				ok(h.Revoke(ctx, "ann", grants("manage group g")...))
			}
			return nil
		})
		if wantDenied(t, "the redrive", err); redriven != 1 {
			t.Fatalf("%d were redriven", redriven)
		}
	})
}

func TestAChangeToUsersIsJudgedByTheCurrentOnes(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, ann := t.Context(), h.newUser("ann")
		ok(h.b.EnsureAdmin(ctx, ""))
		ok(h.PutUser(ctx, UserSpec{Name: "ann", Admin: new(true)}))
		// The demotion arrives between the first check and the change, as it does on a node that is behind.
		checks := 0
		may := func(name string) error {
			err := ann.mayAdminister(name)
			if checks++; checks == 1 {
				ok(h.PutUser(ctx, UserSpec{Name: "ann", Admin: new(false)}))
			}
			return err
		}
		wantDenied(t, "the change", errorOf(ann.editUser(ctx, may, "ann", h.b.applySpec(UserSpec{Name: "ann", Admin: new(true)}), "user set")))
	})
}

func TestARecallNamesNoOtherTopic(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		handle := RecallHandle(h.queue("hidden"), message.HeldOffset, "id")
		_, err := h.newUser("ann", "write topic own").RecallByHandle(t.Context(), "own", handle)
		if !errors.Is(err, ErrNotRecalled) || strings.Contains(err.Error(), "hidden") {
			t.Fatal(err)
		}
	})
}

func TestRightLoginsThatWaitAreNoGuesses(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, hashers, outcomes := t.Context(), h.b.access.logins.hashers, make(chan error)
		// Any hash will do, and one of a single iteration takes no time.
		salt := []byte("the salt of all these users")
		password := auth.Password{ID: 1, Scrams: []auth.Scram{auth.NewScram(auth.ScramSHA256, salt, 1, auth.ScramSHA256.HMAC([]byte(testPassword), append(salt, 0, 0, 0, 1)))}}
		for range cap(hashers) {
			hashers <- struct{}{}
		}
		count := perAddress.burst + 10
		for i := range count {
			ok(h.b.changeUser(ctx, fmt.Sprint("user", i), func(*auth.User) (*auth.User, error) {
				return &auth.User{Name: fmt.Sprint("user", i), Password: password}, nil
			}))
		}
		for i := range count {
			go func() {
				outcomes <- errorOf(h.b.LoginWithPassword(ctx, "10.0.0.1:1", fmt.Sprint("user", i), testPassword))
			}()
		}
		synctest.Wait()
		for range cap(hashers) {
			<-hashers
		}
		for range count {
			if err := <-outcomes; err != nil {
				t.Error(err)
			}
		}
	})
}

func TestADeadLetterOfADeadLetterKeepsItsFirstTopic(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, q := t.Context(), h.queue("orders")
		h.send(q, "secret")
		s := h.newUser("ann", "write topic orders", "all group own*")
		for _, name := range []string{"own1", "own2", "own3"} {
			g := ok(s.EnsureGroup(ctx, name))
			must(t, s.GiveUp(ctx, Reader{Group: g}, Position{Queue: q}, false))
			q = Queue{Topic: ok(s.Topic("%DLQ%" + name))}
		}
		must(t, errors.Join(s.DeleteGroup(ctx, "own1"), s.DeleteGroup(ctx, "own2")))
		wantDenied(t, "a producer's look at the copy", errorOf(s.FindByLocator(ctx, Locator(q.ID(), 0))))
		ok(h.Grant(ctx, "ann", grants("read topic orders")...))
		ok(s.FindByLocator(ctx, Locator(q.ID(), 0)))
	})
}

func TestARedrivenCopyOfADeadLetterIsLeasedOnlyWithItsFirstTopic(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, q := t.Context(), h.queue("orders")
		h.send(q, "secret")
		first, second := ok(h.EnsureGroup(ctx, "first")), ok(h.EnsureGroup(ctx, "second"))
		must(t, h.GiveUp(ctx, Reader{Group: first}, Position{Queue: q}, false))
		q = Queue{Topic: ok(h.Topic("%DLQ%first"))}
		must(t, h.GiveUp(ctx, Reader{Group: second}, Position{Queue: q}, false))
		must(t, h.Redrive(ctx, DeadLetterFilter{Group: "second"}, 0, func(_ *DeadLetter, err error) error { return err }))

		s := h.newUser("ann", "read group *")
		leased := func() int {
			var leases Leases
			must(t, s.Lease(ctx, LeaseRequest{
				Group: second, Queues: []Queue{q}, Retries: true, MaxCount: 1, MaxBytes: 1 << 20, For: time.Minute, Wait: 5 * time.Second, MaxRetries: -1,
			}, &leases))
			return len(leases.Messages)
		}
		if leased() != 0 {
			t.Fatal("it was leased without a grant on its topic")
		}
		ok(h.Grant(ctx, "ann", grants("read topic orders")...))
		if leased() != 1 {
			t.Fatal("it was not kept for one who may read it")
		}
	})
}

func TestANewHashEndsTheOldPasswordWithoutAClusterKey(t *testing.T) {
	inBroker(t, func(t *testing.T, h *harness) {
		h.b.opts.Key = secret.Key{}
		ok(h.PutUser(t.Context(), UserSpec{Name: "ann", Password: "the old password"}))
		must(t, h.SetScram(t.Context(), "ann", auth.HashPassword("the new password")[1]))
		if hashes := ok(h.Users())[0].Password.Scrams; len(hashes) != 1 {
			t.Fatalf("%d hashes are left", len(hashes))
		}
	})
}
