package catalog

import (
	"strconv"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

func TestValuesAreBoundedInCountAndBytes(t *testing.T) {
	for _, fill := range []struct {
		text string
		fits int
	}{{"", MaxValues}, {strings.Repeat("x", 16<<10), MaxValuesBytes/(16<<10) - 1}} {
		var v values
		v.init()
		expect := func(key string, text *string, want Refusal) {
			t.Helper()
			if got := v.set(&catalogpb.Value{Namespace: "n", Key: key, Text: text}); got != want {
				t.Fatalf("key %s: got %q, want %q", key, got, want)
			}
		}
		for i := range fill.fits {
			expect(strconv.Itoa(i), &fill.text, "")
		}
		expect("more", &fill.text, ErrTooManyValues)
		expect("0", &fill.text, "")
		expect("0", nil, "")
		expect("more", &fill.text, "")
	}
}
