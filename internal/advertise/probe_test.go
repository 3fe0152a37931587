package advertise

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
)

func TestAProbeTellsWhichListenerAnswers(t *testing.T) {
	known := []string{Identity(1, 2, "kafka"), Identity(1, 2, "amqp"), Identity(1, 3, "kafka")}
	for identity, want := range map[string]int{known[1]: 1, known[2]: 2, Identity(9, 2, "kafka"): -1} {
		near, far := net.Pipe()
		answered := make(chan error, 1)
		go func() { answered <- AnswerProbe(far, identity) }()
		if got, err := Probe(near, known); got != want || err != nil || <-answered != nil {
			t.Errorf("%s was taken for number %d, want %d: %v", identity, got, want, err)
		}
	}
}

func FuzzAnswerProbe(f *testing.F) {
	f.Add(probePrefix + "0123456789abcdef")
	f.Add("\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, sent string) {
		var answer bytes.Buffer
		err := AnswerProbe(struct {
			io.Reader
			io.Writer
		}{strings.NewReader(sent), &answer}, "secret")
		if valid := strings.HasPrefix(sent, probePrefix) && len(sent) >= probeBytes; valid != (err == nil) || valid != (answer.Len() > 0) {
			t.Fatalf("%q got %x, %v", sent, &answer, err)
		}
	})
}
