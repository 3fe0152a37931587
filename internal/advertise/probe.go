package advertise

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A probe asks a listener who it is, before and without its protocol. The answer is a hash of
// the question and the identity, so it tells nothing to one who does not know the identities already.
const (
	// ProbeMark is a probe's first byte. It begins nothing in TLS or in any client's protocol.
	ProbeMark   = 0xff
	probePrefix = "\xffplaitmq who 1\n"
	probeBytes  = len(probePrefix) + 16
)

// Identity names one listener of one node.
func Identity(cluster, node uint64, listener string) string {
	return fmt.Sprintf("%016x/%016x/%s", cluster, node, listener)
}

func answerTo(probe []byte, identity string) [sha256.Size]byte {
	return sha256.Sum256(append(slices.Clip(probe), identity...))
}

// AnswerProbe reads one, and answers it. The caller sets a deadline.
func AnswerProbe(conn io.ReadWriter, identity string) error {
	probe := make([]byte, probeBytes)
	if _, err := io.ReadFull(conn, probe); err != nil {
		return err
	} else if string(probe[:len(probePrefix)]) != probePrefix {
		return errors.New("it is not a probe")
	}
	answer := answerTo(probe, identity)
	_, err := conn.Write(answer[:])
	return err
}

// Probe returns which of some identities is at the other end, or -1. The caller sets a deadline.
func Probe(conn io.ReadWriter, identities []string) (int, error) {
	probe := append([]byte(probePrefix), make([]byte, probeBytes-len(probePrefix))...)
	_, _ = rand.Read(probe[len(probePrefix):]) // it never fails
	if _, err := conn.Write(probe); err != nil {
		return -1, err
	}
	var answer [sha256.Size]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return -1, err
	}
	return slices.IndexFunc(identities, func(identity string) bool { return answerTo(probe, identity) == answer }), nil
}
