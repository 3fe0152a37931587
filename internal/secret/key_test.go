package secret

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	key := New()
	text := key.Reveal()
	for _, same := range []string{text, text + "\n", text + "\r\n", "\ufeff" + text + "\r\n\r\n", "  " + text + " "} {
		if got, err := Parse(same); err != nil || got != key {
			t.Errorf("%q: got %v, %v", same, got, err)
		}
	}
	for wrong, want := range map[string]string{
		"\r\n":                                 "empty",
		"correct horse battery staple":         "does not start with",
		text[:len(text)-4]:                     "cut short",
		text + text:                            "checksum",
		text[:20] + New().Reveal()[20:]:        "checksum",
		strings.Replace(text, "-1-", "-2-", 1): "newer version",
	} {
		if _, err := Parse(wrong); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), text[14:20]) {
			t.Errorf("%q: got %v; want %q", wrong, err, want)
		}
	}
}

// Stored passwords and clients' trust depend on these staying as they are.
func TestDerivationIsFixed(t *testing.T) {
	if got := fmt.Sprintf("%x", Key{}.Derive("seal")); got != "76e9b4d8efba9d6f7c3be516243612a0833713ad687a7a72e0c7b192f5d720c4" {
		t.Errorf("got %s", got)
	}
}

func TestAKeyIsNeverPrinted(t *testing.T) {
	key := New()
	var log bytes.Buffer
	slog.New(slog.NewTextHandler(&log, nil)).Info("", "key", key)
	slog.New(slog.NewJSONHandler(&log, nil)).Info("", "key", key)
	if !strings.Contains(log.String(), "key="+key.Fingerprint()+"\n") || !strings.Contains(log.String(), `"key":{}`) {
		t.Errorf("logged %s", &log)
	}
	if got, want := fmt.Sprintf("%x %#v", key, key), key.Fingerprint()+" "+key.Fingerprint(); got != want {
		t.Errorf("printed %s", got)
	}
}

func TestSeal(t *testing.T) {
	key := New()
	sealed := key.Seal("a", []byte("password"))
	if plain, err := key.Open("a", sealed); err != nil || string(plain) != "password" || bytes.Contains(sealed, plain) {
		t.Fatalf("got %q, %v", plain, err)
	}
	if _, err := key.Open("b", sealed); err == nil {
		t.Error("it opened under another label")
	}
	if _, err := New().Open("a", sealed); !errors.Is(err, ErrOtherKey) || !strings.Contains(err.Error(), key.Fingerprint()) {
		t.Errorf("with another key: %v", err)
	}
	for i := range sealed {
		changed := bytes.Clone(sealed)
		changed[i] ^= 1
		_, changedErr := key.Open("a", changed)
		if _, shortErr := key.Open("a", sealed[:i]); changedErr == nil || shortErr == nil {
			t.Errorf("at byte %d: changed %v, cut %v", i, changedErr, shortErr)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(New().Reveal() + "\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		key, err := Parse(text)
		if unwrapped := strings.NewReplacer("\r", "", "\n", "").Replace(text); err == nil && !strings.Contains(unwrapped, key.Reveal()) {
			t.Fatalf("%q was read as %s", text, key.Reveal())
		}
	})
}
