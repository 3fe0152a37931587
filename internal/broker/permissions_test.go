package broker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/disk/disktest"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/txn"
)

const testPassword = "a test's password"

// inSecured is inBroker for one that requires a login. The harness's own session may do everything.
func inSecured(t *testing.T, test func(*testing.T, *harness)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := startWith(t, disktest.New(), false, true)
		defer h.stop()
		test(t, h)
	})
}

// grants reads texts such as "read,write topic a*".
func grants(texts ...string) (all []auth.Grant) {
	for _, text := range texts {
		words := append(strings.Fields(text), "")
		on := auth.Resource{Kind: ok(auth.ParseKind(words[1])), Name: words[2]}
		all = append(all, auth.Grant{Actions: ok(auth.ParseActions(strings.Split(words[0], ",")...)), On: on})
	}
	return all
}

func (h *harness) newUser(name string, granted ...string) *Session {
	user := ok(h.PutUser(h.t.Context(), UserSpec{Name: name, Password: testPassword, Grants: grants(granted...)}))
	return h.b.Session(auth.Principal{User: name, Remote: "10.0.0.1:1", Credential: user.Password.ID})
}

func isDenied(err error) bool {
	_, is := errors.AsType[*DeniedError](err)
	return is
}

func wantDenied(t *testing.T, what string, err error) {
	t.Helper()
	if !isDenied(err) {
		t.Fatalf("%s: got %v, want a denial", what, err)
	}
}

// Every exported call of Session must refuse one who has no grant, unless it has a place in one of these.
var (
	// showNothing leave out what may not be seen, so their answers are empty.
	showNothing = strings.Fields(`Topics Groups KnownTopic KnownTopicOf KnownGroup CanTrim Limits Rates NodeAttributes Value Values
		ClusterStatus CatalogQuorum Delivered Holds KafkaTransactions CoordinatedTransactions CoordinatedGroups History`)
	// needALogin are for any user.
	needALogin = strings.Fields(`Sync LoggedIn`)
	// harmless calls touch nothing but their arguments and the caller's own, or what another call has checked.
	harmless = strings.Fields(`Principal Vouched Audit Audited OnDenied OnLogout LogOut MayReadMessage Client Identities PauseOf TimerAt TimerAfter
		SignedWith Renew NotePull NoteFetch AppendReceipt Settle Unsend NewBorrower Send TrySend SendAndWait`)
	// testedBelow refuse in a way of their own.
	testedBelow = strings.Fields(`Watch WatchEverything Disk AdmitWrites Trace`)
)

func TestEveryCallOfASessionHasARule(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		q, g := h.queue("it"), h.subscribe("it", "it")
		h.send(q, "secret")
		h.limit(catalog.TopicSubject, "it", LimitEdit{catalog.SentBytes: 1 << 30})
		must(t, h.PutValue(t.Context(), "it", "it", "secret"))
		h.newUser("it")
		samples := samplesFor(t, q, g)
		callers := map[string]*Session{
			"nobody":            h.b.Session(auth.Principal{}),
			"an unproven name":  h.b.Session(auth.Principal{User: "it"}),
			"a user of another": h.newUser("stranger", "all topic other", "all group other", "all transaction other"),
		}
		for who, s := range callers {
			for method := range reflect.TypeFor[*Session]().Methods() {
				if slices.Contains(harmless, method.Name) || slices.Contains(testedBelow, method.Name) {
					continue
				}
				denied, shown := callWith(reflect.ValueOf(s).MethodByName(method.Name), samples)
				switch {
				case len(shown) > 0:
					t.Errorf("%s shows %s %.200v", method.Name, who, shown)
				case !denied && !slices.Contains(showNothing, method.Name) && (s.LoggedIn() != nil || !slices.Contains(needALogin, method.Name)):
					t.Errorf("%s does not refuse %s; have it check, or say above why it need not", method.Name, who)
				}
			}
			woken := 0
			s.Watch(q, 99, func() { woken++ })()
			s.WatchEverything(q, 99, func() { woken++ })()
			if report := s.Disk(t.Context()); woken != 2 || len(report.Nodes)+len(report.Topics) > 0 {
				t.Errorf("%s was woken %d times, and told %+v", who, woken, report)
			}
			wantDenied(t, "AdmitWrites", s.AdmitWrites(t.Context(), txn.Caller{ID: "it"}, []Queue{q}).Err())
			if trace, err := s.Trace(t.Context(), TraceRequest{Locator: Locator(q.ID(), 0), MaxCount: 1}); !isDenied(err) {
				if trace.Close(); len(trace.Sightings) > 0 {
					t.Errorf("Trace shows %s %v", who, trace.Sightings)
				}
			}
			borrower, source := s.NewBorrower(), Source{Topic: q.Topic, Group: g}
			_, err := borrower.Get(t.Context(), source, true, nil)
			wantDenied(t, "Get", err)
			_, err = borrower.Consume(t.Context(), source, ConsumeOptions{}, &endSink{})
			wantDenied(t, "Consume", err)
			must(t, borrower.Close(t.Context()))
		}
	})
}

// samplesFor has an argument of each type that names something. The others are zero.
func samplesFor(t *testing.T, q Queue, g *catalog.Group) map[reflect.Type]reflect.Value {
	samples := map[reflect.Type]reflect.Value{reflect.TypeFor[context.Context](): reflect.ValueOf(t.Context())}
	for _, sample := range []any{
		"it", q, q.Topic, g, q.ID(), Locator(q.ID(), message.HeldOffset), HoldID{Queue: q}, Position{Queue: q}, LeaseChange{Queue: q},
		auth.Read, auth.Topic("it"), Source{Topic: q.Topic, Group: g}, txn.Caller{ID: "it"},
		ReadRequest{Queue: q}, KeyRequest{Topic: q.Topic}, LeaseRequest{Group: g, Queues: []Queue{q}}, TrimRequest{Before: []Position{{Queue: q}}},
		DeadLetterFilter{Group: "it"}, Failure{Group: "it"}, Unwanted{Group: "it", From: Position{Queue: q}},
		new(Leases), new(rocketmq.Sent), new(Batch),
	} {
		samples[reflect.TypeOf(sample)] = reflect.ValueOf(sample)
	}
	return samples
}

// callWith looks for a denial in the results, and in what the call passes to its callbacks.
func callWith(method reflect.Value, samples map[reflect.Type]reflect.Value) (denied bool, shown []string) {
	look := func(values []reflect.Value) {
		for _, v := range values {
			switch value := v.Interface().(type) {
			case error:
				denied = denied || isDenied(value)
			case []error:
				denied = denied || slices.ContainsFunc(value, isDenied)
			default:
				if v = reflect.Indirect(v); v.IsValid() && !v.IsZero() && (v.Kind() != reflect.Slice && v.Kind() != reflect.Map || v.Len() > 0) && v.Kind() != reflect.Int64 {
					shown = append(shown, fmt.Sprint(value))
				}
			}
		}
	}
	var arguments []reflect.Value
	for in := range method.Type().Ins() {
		argument, known := samples[in]
		switch {
		case known:
		case in.Kind() == reflect.Slice && samples[in.Elem()].IsValid():
			argument = reflect.Append(reflect.Zero(in), samples[in.Elem()])
		case in.Kind() == reflect.Func && in.NumOut() == 0:
			argument = reflect.MakeFunc(in, func(passed []reflect.Value) []reflect.Value { look(passed); return nil })
		default:
			argument = reflect.Zero(in)
		}
		arguments = append(arguments, argument)
	}
	if method.Type().IsVariadic() {
		look(method.CallSlice(arguments))
	} else {
		look(method.Call(arguments))
	}
	return denied, shown
}

// endSink counts deliveries, and keeps why they ended.
type endSink struct {
	deliveries int
	ended      error
}

func (s *endSink) Deliver(*Delivery) { s.deliveries++ }
func (*endSink) Flush()              {}
func (s *endSink) Ended(why error)   { s.ended = why }

func TestARevocationEndsWaitsAndConsumersAtOnce(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		q, s, ctx := h.queue("orders"), h.newUser("ann", "read topic ord*", "read group *"), t.Context()
		var leaseErr, logout error
		woken, sink, borrower := false, &endSink{}, s.NewBorrower()
		defer borrower.Close(ctx)
		ok(borrower.Consume(ctx, Source{Topic: q.Topic, Group: ok(s.Subscribe(ctx, "standing", "orders"))}, ConsumeOptions{NoAck: true}, sink)).Start()
		h.send(q, "seen")
		request := LeaseRequest{Group: ok(s.Subscribe(ctx, "polling", "orders")), Queues: []Queue{q}, MaxCount: 9, MaxBytes: 999, For: time.Hour, Wait: time.Hour}
		must(t, s.Lease(ctx, request, new(Leases)))
		go func() { leaseErr = s.Lease(ctx, request, new(Leases)) }()
		defer s.Watch(q, 1, func() { woken = true })()
		defer s.OnLogout(func(why error) { logout = why })()

		ok(h.Grant(ctx, "ann", grants("write topic other")...))
		time.Sleep(2 * time.Second)
		if woken || leaseErr != nil || sink.ended != nil || sink.deliveries != 1 {
			t.Fatalf("after another change: woken %v, lease %v, consumer %+v", woken, leaseErr, sink)
		}
		ok(h.Revoke(ctx, "ann", grants("read topic ord*")...))
		synctest.Wait()
		wantDenied(t, "the waiting lease", leaseErr)
		wantDenied(t, "the standing consumer", sink.ended)
		h.send(q, "unseen")
		if time.Sleep(time.Second); !woken || logout != nil || sink.deliveries != 1 {
			t.Fatalf("woken %v, logout %v, consumer %+v", woken, logout, sink)
		}
		must(t, h.SetPassword(ctx, "ann", testPassword))
		synctest.Wait()
		wantDenied(t, "the login", logout)
		wantDenied(t, "a grant that it still has", s.May(auth.Write, auth.Topic("other")))
	})
}

func TestAGroupsTopicsShowNothingOfATopicThatMayNotBeRead(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ctx, open, closed := t.Context(), h.queue("open"), h.queue("closed")
		for _, q := range []Queue{open, closed, open} {
			var batch Batch
			must(t, h.Add(&batch, q, ok(Encode(&message.Message{Key: []byte("key"), Body: []byte(q.Topic.Name)}))))
			locator := Locator(q.ID(), ok(h.SendAndWait(ctx, &batch))[0])
			must(t, h.SendBack(ctx, locator, "id", Failure{Group: "g", Level: -1}))
			must(t, h.SendBack(ctx, locator, "id", Failure{Group: "g", MaxRetries: -1}))
		}
		s := h.newUser("ann", "read topic open", "read group g")
		dead := Queue{Topic: ok(s.Topic("%DLQ%g"))}
		visits := 0
		read := func(offset int64) (ReadResult, error) {
			return s.Read(ctx, ReadRequest{Queue: dead, Offset: offset, MaxCount: 9, MaxBytes: 1 << 20}, func(*message.Stored) { visits++ })
		}
		if result := ok(read(0)); visits != 1 || result.Next != 1 {
			t.Fatalf("a read saw %d and ended at %+v; it must stop before the second, and not skip it", visits, result)
		}
		_, err := read(1)
		wantDenied(t, "Read", err)
		_, _, err = s.ReadRecords(ctx, dead, 1, 1<<20, new(Records))
		wantDenied(t, "ReadRecords", err)
		_, err = s.FindByLocator(ctx, Locator(dead.ID(), 1))
		wantDenied(t, "FindByLocator", err)
		wantDenied(t, "SendBack", s.SendBack(ctx, Locator(closed.ID(), 0), "id", Failure{Group: "g"}))

		listed := 0
		must(t, s.DeadLetters(ctx, DeadLetterFilter{Group: "g"}, func(*DeadLetter) error { listed++; return nil }))
		retries, _, err := s.Holds(ctx, HoldRequest{MaxCount: 9})
		found := ok(s.FindByKey(ctx, KeyRequest{Topic: dead.Topic, Key: "key", ToMs: 1 << 60, MaxCount: 9, MaxBytes: 1 << 20}))
		if must(t, err); listed != 2 || len(found) != 2 || len(retries) != 2 || len(ok(s.FindHolds(ctx, "key", 9))) != 2 {
			t.Fatalf("listed %d, found %d, with %d retries; want 2 of each", listed, len(found), len(retries))
		}

		must(t, h.SendBack(ctx, Locator(dead.ID(), 1), "id", Failure{Group: "repair", Level: -1}))
		h.subscribe("g", "open", "closed")
		ok(h.Grant(ctx, "ann", grants("read group repair")...))
		_, err = s.FindByLocator(ctx, Locator(ok(s.Topic("%DLQ%repair")).Queues[0], 0))
		wantDenied(t, "the dead letter of a dead letter", err)

		var leases Leases
		request := LeaseRequest{Group: ok(s.Subscribe(ctx, "g", dead.Topic.Name)), Queues: []Queue{dead}, MaxCount: 9, MaxBytes: 1 << 20, For: time.Hour}
		if must(t, s.Lease(ctx, request, &leases)); len(leases.Messages) != 1 {
			t.Fatalf("%d were lent", len(leases.Messages))
		}
		wantDenied(t, "Lease", s.Lease(ctx, request, &leases))
		sink, borrower := &endSink{}, s.NewBorrower()
		ok(borrower.Consume(ctx, Source{Topic: dead.Topic, Group: request.Group}, ConsumeOptions{NoAck: true}, sink)).Start()
		time.Sleep(3 * time.Second)
		if must(t, borrower.Close(ctx)); sink.deliveries != 0 || !isDenied(sink.ended) {
			t.Fatalf("a consumer got %+v", sink)
		}
	})
}

func TestADenialNamesItsRemedy(t *testing.T) {
	for want, denial := range map[string]DeniedError{
		"plaitmq user grant ann read group g":                         {Action: auth.See, Resource: auth.Group("g")},
		"plaitmq user grant ann manage cluster":                       {Action: auth.Manage, Resource: auth.Cluster},
		"plaitmq user grant ann write queue --vhost shop 'amq.gen-*'": {Action: auth.Write, Resource: auth.Queue("shop", "amq.gen-x")},
		`plaitmq user grant ann read group -- '-a'\''; b?'`:           {Action: auth.Read, Resource: auth.Group("-a'; b\x1b")},
	} {
		if denial.User = "ann"; !strings.Contains(denial.Error(), "`"+want+"`") {
			t.Errorf("got %s, want %s", &denial, want)
		}
	}
}

func TestAUsersLimitHoldsForAllItsClients(t *testing.T) {
	inSecured(t, func(t *testing.T, h *harness) {
		ann, bob := h.newUser("ann"), h.newUser("bob")
		h.limit(catalog.UserSubject, "ann", LimitEdit{catalog.SentBytes: 1000})
		first := ann.Client("one", Client{})
		first.Charge(Sending, nil, 3000, 1)
		if a := ann.Client("two", Client{}).Allowance(Sending, nil); a.ClientWait != 2*time.Second || a.By.Name != "ann" {
			t.Errorf("her other client has %+v", a)
		} else if a := bob.Client("one", first).Allowance(Sending, nil); a.Wait != 0 {
			t.Errorf("another user has %+v", a)
		}
		if must(t, h.DeleteUser(t.Context(), "ann")); h.b.HasLimits() {
			t.Error("the limit has outlasted its user")
		}
	})
}
