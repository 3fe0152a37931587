package admin

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestACallOverItsLimitWaitsOrIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	send := func(client string, count int) (int, string) {
		messages := strings.TrimSuffix(strings.Repeat(`{"body":"aGk="},`, count), ",")
		return f.http("/plaitmq.v1.MessageService/Send", `{"topic":"orders","messages":[`+messages+`]}`, "Plaitmq-Client", client)
	}
	status, _ := f.http("/plaitmq.v1.LimitService/SetLimit", `{"kind":"client","name":"*","rates":{"sendMessages":50,"readMessages":200}}`)
	expect(t, "setting a limit", status, http.StatusOK)

	began := time.Now()
	send("bulk", 60)
	status, _ = send("bulk", 2000)
	expect(t, "a send that waited", status == http.StatusOK && time.Since(began) >= 200*time.Millisecond, true)
	status, text := send("bulk", 1)
	expect(t, "the refusal "+text, status == http.StatusTooManyRequests && strings.Contains(text, `client \"bulk\"`), true)
	status, _ = send("payments", 1)
	expect(t, "another client's send", status, http.StatusOK)

	f.send(0, "a", "b", "c")
	expect(t, "messages in one read", len(must(f.messages.Read(t.Context(), readAt(0))).GetMessages()), 2)
}
