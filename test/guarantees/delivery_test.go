package guarantees

import (
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// doomedVariable turns the test binary into a consumer that is killed.
const doomedVariable = "GUARANTEES_DOOMED"

type moment string

const (
	beforeTheEffect moment = "before the effect"
	// halfway is after the handler's statement, and before the commit of any transaction around it.
	halfway        moment = "halfway"
	afterTheEffect moment = "after the effect"
)

func (a *app) mayDie(now moment) {
	if a.Dies == now {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// lease is short for a doomed consumer, since its successor has to wait for it.
func (a *app) lease() time.Duration {
	if a.Dies != "" {
		return time.Second
	}
	return plaittest.Patience
}

func runDoomed(t *testing.T, spec string) {
	a := new(app)
	check(t, json.Unmarshal([]byte(spec), a))
	a.open(t)
	t.Fatal(protocols[a.Protocol].consume(t.Context(), a, func(db database, body string) error {
		a.mayDie(beforeTheEffect)
		defer a.mayDie(halfway)
		return record(db, body)
	}))
}

// effectsAfterACrash has one message consumed by a process that dies, and then by its successor.
func effectsAfterACrash(t *testing.T, protocol string, d design, when moment) string {
	a := newApp(t, protocol, d)
	a.send(message{id: "17", body: "charge"})

	a.Dies = when
	spec, err := json.Marshal(a)
	check(t, err)
	self, err := os.Executable()
	check(t, err)
	command := exec.Command(self, "-test.run=^TestRecipes$")
	command.Env = append(os.Environ(), doomedVariable+"="+string(spec))
	equal(t, "exit code of the consumer that is killed", plaittest.Spawn(t, command).Wait(), -1)

	a.Dies = ""
	a.consume(record)
	a.await("a redelivery, or nothing left to deliver", func() bool { return a.dealtWith.Load() > 0 || a.settled() })
	return a.effects()
}

func atMostOnce(t *testing.T, protocol string) {
	equal(t, "without the recipe", effectsAfterACrash(t, protocol, design{}, afterTheEffect), "charge charge")
	equal(t, "with it", effectsAfterACrash(t, protocol, design{AtMostOnce: true}, afterTheEffect), "charge")
}

func atLeastOnce(t *testing.T, protocol string) {
	equal(t, "without the recipe", effectsAfterACrash(t, protocol, design{AtMostOnce: true}, beforeTheEffect), "")
	equal(t, "with it", effectsAfterACrash(t, protocol, design{}, beforeTheEffect), "charge")
}

func exactlyOnceEffects(t *testing.T, protocol string) {
	equal(t, "without the recipe", effectsAfterACrash(t, protocol, design{}, halfway), "charge charge")
	for _, when := range []moment{halfway, afterTheEffect} {
		equal(t, "with it, killed "+string(when), effectsAfterACrash(t, protocol, design{ExactlyOnce: true}, when), "charge")
	}
}
