package dial

import (
	"net/url"
	"testing"
)

func TestALoginLeavesTheMachineOnlyByTLS(t *testing.T) {
	for address, want := range map[string]string{
		"127.0.0.1": "http", "127.0.0.2:9800": "http", "[::1]:9800": "http", "LocalHost:1": "http",
		"192.0.2.1:9800": "https", "mq": "https", "localhost.example": "https", "127.0.0.1.example": "https",
	} {
		if got := Scheme(address, false, true); got != want || Scheme(address, false, false) != "http" || Scheme(address, true, false) != "https" {
			t.Errorf("%s: with a login it gets %s", address, got)
		}
	}
	for given, want := range map[url.URL]bool{
		{Scheme: "http", Host: "127.0.0.1:9800"}: false, {Scheme: "https", Host: "127.0.0.1:9800"}: true, {Scheme: "http", Host: "192.0.2.1"}: true,
	} {
		if got := MayFollow(&given, "192.0.2.2:9800", true); got != want || !MayFollow(&given, "192.0.2.2:9800", false) || !MayFollow(&given, "127.0.0.2:9800", true) {
			t.Errorf("from %s: got %t", &given, got)
		}
	}
}
