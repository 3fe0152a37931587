package rocketmq5

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

var (
	useOrders   = auth.Grant{Actions: auth.Read | auth.Write, On: auth.Topic("orders")}
	readBilling = auth.Grant{Actions: auth.Read, On: auth.Group("billing")}
)

func (h *harness) dialNewUser(name string, grants ...auth.Grant) *grpctest.Client {
	brokertest.NewUser(h.t, h.options.Broker, name, grants...)
	c := h.dial()
	c.User, c.Password = name, brokertest.Password
	return c
}

// The signature is what `openssl dgst -sha1 -hmac secret` makes of the date.
const sampleDate, sampleMAC = "20270105T120000Z", "110316946a9f5dac9648d1cc8962b244ea4f8cff"

func TestSignaturesAreThoseOfTheSDKs(t *testing.T) {
	for authorization, valid := range map[string]bool{
		"MQv2-HMAC-SHA1 Credential=app, SignedHeaders=x-mq-date-time, Signature=" + strings.ToUpper(sampleMAC): true,
		"MQv2-HMAC-SHA1 Credential=app//Rocketmq, SignedHeaders=x-mq-date-time, Signature=" + sampleMAC:        true,
		"MQv2-HMAC-SHA1 Credential=, SignedHeaders=x-mq-date-time, Signature=" + sampleMAC:                     false,
		"MQv2-HMAC-SHA1 Credential=app, Signature=" + sampleMAC[:8]:                                            false,
		"MQv2-HMAC-SHA1 Credential=app":                false,
		"Basic Credential=app, Signature=" + sampleMAC: false,
	} {
		s, err := parseSignature(authorization, sampleDate)
		if got := err == nil && s.user == "app" && s.isMadeWith([]byte("secret")) && !s.isMadeWith([]byte("other")); got != valid || (err == nil) != valid {
			t.Errorf("%s: valid is %t, with error %v", authorization, got, err)
		}
	}
}

func FuzzSignature(f *testing.F) {
	f.Add("MQv2-HMAC-SHA1 Credential=app//Rocketmq, Signature="+sampleMAC, sampleDate)
	f.Fuzz(func(t *testing.T, authorization, date string) {
		if s, err := parseSignature(authorization, date); err != nil && wireCode(err) != pb.Code_UNAUTHORIZED {
			t.Fatal(err)
		} else if err == nil && (s.user == "" || s.until.Sub(s.from) > 27*time.Hour) {
			t.Fatalf("accepted as %+v", s)
		}
	})
}

func TestEachCallHasAGoodSignatureAndDate(t *testing.T) {
	t.Parallel()
	h, now := openHarness(t, true), time.Now().UTC()
	c := h.dialNewUser("app", useOrders)
	h.send(c, c.Message(strings.Repeat("a first call that is large ", 40_000)))
	for date, want := range map[string]pb.Code{
		now.Add(14 * time.Hour).Format(dateLayout):                pb.Code_OK,
		now.Add(-12 * time.Hour).Format(dateLayout):               pb.Code_OK,
		now.Add(15 * time.Hour).Format(dateLayout):                pb.Code_UNAUTHORIZED,
		now.Add(-13 * time.Hour).Format(dateLayout):               pb.Code_UNAUTHORIZED,
		now.Format(dateLayout) + "Z":                              pb.Code_OK,
		now.Add(-time.Hour).Format(dateLayout) + "Z":              pb.Code_UNAUTHORIZED,
		now.In(time.FixedZone("", 3600)).Format(time.RFC3339Nano): pb.Code_OK,
		"yesterday": pb.Code_UNAUTHORIZED,
	} {
		c.Date = date
		_, err := c.Send(c.Message("a"))
		refused(t, date, err, want)
	}

	c.Date = now.Format(dateLayout)
	h.dialNewUser("other")
	for _, try := range []struct {
		user, password string
		want           pb.Code
	}{
		{"app", brokertest.Password, pb.Code_OK}, {"", "", pb.Code_UNAUTHORIZED}, {"app", "a wrong password", pb.Code_UNAUTHORIZED},
		{"other", brokertest.Password, pb.Code_FORBIDDEN}, {"app", brokertest.Password, pb.Code_OK},
	} {
		c.User, c.Password = try.user, try.password
		_, err := c.Send(c.Message("a"))
		refused(t, "user "+try.user, err, try.want)
	}

	stream, err := c.Greet(c.Producer())
	ok(t, err)
	_, err = h.session.PutUser(t.Context(), broker.UserSpec{Name: "app", Password: "another password"})
	ok(t, err)
	for err == nil {
		_, err = stream.NextCheck()
	}
	if status.Code(err) != codes.Unauthenticated {
		t.Errorf("the stream of an old password ended with %v", err)
	}
	_, err = c.Send(c.Message("a"))
	refused(t, "the same signature as before", err, pb.Code_UNAUTHORIZED)
}

func TestAClientIsItsUsersAlone(t *testing.T) {
	t.Parallel()
	h := openHarness(t, true)
	app, other := h.dialNewUser("app", useOrders, readBilling), h.dialNewUser("other", useOrders)
	_, err := app.Greet(app.Consumer("*"))
	ok(t, err)
	other.ID = app.ID
	ok(t, other.Call(pb.NotifyClientTermination, &pb.NotifyClientTerminationRequest{}, &pb.StatusResponse{}))
	_, err = other.Greet(other.Producer())
	ok(t, err)
	if members, producers := h.options.Presence.Members("billing"), h.options.Presence.Producers("orders"); len(members) != 1 || len(producers) != 0 {
		t.Errorf("%d members, and %d producers who would be shown half messages", len(members), len(producers))
	}
	_, err = h.session.Revoke(t.Context(), "app", readBilling)
	ok(t, err)
	eventually(t, "the member to leave", func() bool { return len(h.options.Presence.Members("billing")) == 0 })
}

func TestStrangersDoNotStay(t *testing.T) {
	t.Parallel()
	dialIdle := func(h *harness) net.Conn {
		idle, err := net.Dial("tcp", h.address)
		ok(t, err)
		t.Cleanup(func() { idle.Close() })
		return idle
	}
	awaitClosed := func(idle net.Conn) {
		ok(t, idle.SetDeadline(time.Now().Add(brokertest.Patience)))
		if _, err := io.Copy(io.Discard, idle); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the connection stayed open")
		}
	}
	h := openHarness(t, true, func(l *limits) { l.strangers, l.login = 1, time.Hour })
	oldest := dialIdle(h)
	eventually(t, "a connection", func() bool { return valueOf(h.metrics.connections.WithLabelValues(securityNone)) == 1 })
	stubborn := h.dial()
	for range maxRefusedLogins {
		if _, err := stubborn.Send(stubborn.Message("a")); err == nil {
			t.Fatal("sent without a signature")
		}
	}
	awaitClosed(oldest)
	if dropped := valueOf(h.metrics.dropped); dropped != 2 {
		t.Errorf("%v connections were dropped", dropped)
	}
	awaitClosed(dialIdle(openHarness(t, true, func(l *limits) { l.login = 10 * time.Millisecond })))
}

func TestAStrangerIsReadOnlySoFar(t *testing.T) {
	t.Parallel()
	h := openHarness(t, true)
	near, far := net.Pipe()
	c, err := h.admit(near)
	ok(t, err)
	go far.Write(make([]byte, 2*maxStrangerBytes)) //nolint:errcheck // it ends when the pipe does
	_, err = io.ReadFull(c, make([]byte, maxStrangerBytes))
	ok(t, err)
	time.AfterFunc(20*time.Millisecond, func() { c.Close() })
	if n, err := c.Read(make([]byte, 1)); n > 0 || !errors.Is(err, net.ErrClosed) {
		t.Errorf("read %d bytes more, with error %v", n, err)
	}
}
