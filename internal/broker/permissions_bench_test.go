package broker_test

import (
	"testing"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
)

// BenchmarkPermission is what each message that is sent, and each read, pays.
func BenchmarkPermission(b *testing.B) {
	secured := brokertest.Open(b, brokertest.RequireLogin)
	topic, err := brokertest.Itself(secured).TopicForSend(b.Context(), "orders", 1)
	if err != nil {
		b.Fatal(err)
	}
	user := brokertest.NewUser(b, secured, "ann", auth.Grant{Actions: auth.Write, On: auth.Topic("ord*")})
	for name, who := range map[string]auth.Principal{"open": auth.Itself("a test"), "user": user} {
		b.Run(name, func(b *testing.B) {
			for s := secured.Session(who); b.Loop(); {
				if err := s.MayOnTopic(auth.Write, topic); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("password", func(b *testing.B) {
		for b.Loop() {
			if _, err := secured.LoginWithPassword(b.Context(), user.Remote, user.User, brokertest.Password); err != nil {
				b.Fatal(err)
			}
		}
	})
}
