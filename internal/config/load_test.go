package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plaitmq.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	path := writeFile(t, "data = 'file'\nhttp-port = 1\nretention = '1d12h'\n")
	got, err := Load(Sources{
		Flags: map[string]string{"data": "flag"},
		Environment: []string{
			"PLAITMQ_CONFIG=" + path, "PLAITMQ_DATA=variable", "PLAITMQ_HTTP_PORT=2\r", "PLAITMQ_RETENTION=", "HOME=/",
			"PLAITMQ_SERVICE_HOST=127.0.0.1", "PLAITMQ_PORT=tcp://127.0.0.1:9876", "PLAITMQ_PORT_9876_TCP_ADDR=127.0.0.1",
		},
	})
	want := Default()
	want.Data, want.HTTPPort, want.Retention = "flag", 2, 36*time.Hour
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "flush = \"async\"\nsegment-size = \"1MiB\"\nauto-create-topics = false\n"
	want := Default()
	want.Flush, want.SegmentBytes, want.AutoCreateTopics = "async", 1<<20, false
	for name, text := range map[string]string{
		"plain":        plain,
		"CRLF":         strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":          "\uFEFF" + plain,
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"case and _":   "Flush = 'ASYNC'\nSEGMENT_SIZE = '1 mib'\nauto_create_topics = 'No'",
		"size in full": "flush = 'async'\nsegment-size = 1_048_576\nauto-create-topics = 0",
	} {
		if got, err := Load(Sources{File: writeFile(t, text)}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestPeersAsPeopleTypeThem(t *testing.T) {
	want := []string{"127.0.0.1:9801", "[::1]:9801", "mq.test:7"}
	for _, value := range []string{
		`"127.0.0.1,::1,mq.test:7"`,
		`" MQ.test:7, [::1] ; 127.0.0.1 127.0.0.1:9801, "`,
		`["[::1]:9801", "mq.test:7", "127.0.0.1"]`,
	} {
		if got, err := Load(Sources{File: writeFile(t, "peers = "+value)}); err != nil || !slices.Equal(got.PeerAddresses(), want) {
			t.Errorf("%s: got %v, %v", value, got.PeerAddresses(), err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, test := range []struct{ flag, variable, file, want string }{
		{flag: "flush=asink", want: `flag --flush: "asink" is not valid; use sync or async; did you mean async?`},
		{flag: "http-port=65536", want: "0 to 65535"},
		{flag: "http-port=9876", want: "the default nameserver-port and flag --http-port are both 9876"},
		{flag: "retention=7", want: "12h or 7d"},
		{flag: "retention=0", want: "above zero"},
		{flag: "retention=6M", want: "is not valid"},
		{flag: "retention=1 2h", want: "is not valid"},
		{flag: "retention=300000d", want: "is not valid"},
		{flag: "segment-size=64M", want: "unknown unit"},
		{flag: "segment-size=1,5MiB", want: "64KiB to 1GiB"},
		{flag: "max-message-size=16MiB", want: "1KiB to 15MiB"},
		{flag: "host=127.0.0.1:9876", want: "without a port"},
		{flag: "host=127.0.0", want: "an IP address"},
		{flag: "host=", want: "an IP address"},
		{flag: "auth=off", variable: "PLAITMQ_HOST=::", want: `environment variable PLAITMQ_HOST is "::", which is not a loopback address`},
		{flag: "advertise=0.0.0.0", want: "others cannot connect"},
		{flag: "advertise=mq.test@10.0.0", want: "write one as 10.0.0.0/8"},
		{flag: "advertise=mq.test:65530", want: "no room for the other lanes"},
		{flag: "peers=127.0.0.1,127.0.0", want: `"127.0.0" is not HOST or HOST:PORT`},
		{flag: "peers=http://mq.test", want: "is not HOST or HOST:PORT"},
		{flag: "peers=mq.test:0", want: "1 to 65535"},
		{flag: "peers=192.0.2.1", want: "could not reach this node"},
		{flag: "peers=127.0.0.2", variable: "PLAITMQ_PEER_PORT=0", want: "needs a port"},
		{flag: "http-port=10915", want: "flag --http-port and lane 1 (the default rocketmq-port + 4) are both 10915"},
		{flag: "rocketmq-port=65530", want: "would be port 65538"},
		{file: "peers = [9801]", want: "text in quotes"},
		{file: "data = ['a']", want: "not a list"},
		{variable: "PLAITMQ_RETENSION=1d", want: "PLAITMQ_RETENSION: no such setting; did you mean PLAITMQ_RETENTION?"},
		{variable: "plaitmq_flush=async", want: "did you mean PLAITMQ_FLUSH?"},
		{variable: "PLAITMQ_INSECURE=maybe", want: "true or false"},
		{flag: "flush=sync", variable: "PLAITMQ_FLUSH=never", want: "environment variable PLAITMQ_FLUSH"},
		{file: "data_dir = 'x'", want: "plaitmq.toml: no such setting; did you mean data?"},
		{file: "httpPort = 1", want: "did you mean http-port?"},
		{file: "\nflush = sync", want: "plaitmq.toml, line 2"},
		{file: "[server]\nhost = 'localhost'", want: "no sections"},
		{file: "log.level = 'info'", want: "no sections or dotted keys"},
		{file: "http-port = 1\nHTTP_PORT = 2", want: `already set as "http-port"`},
		{file: "http-port = 9.800", want: "a whole number"},
		{file: `data = "C:\temp"`, want: "single quotes"},
		{file: "data = '~/mq'", want: "full path"},
		{file: strings.Repeat("#", maxFileBytes+1), want: "larger than 64KiB"},
	} {
		sources := Sources{Environment: []string{test.variable}, File: writeFile(t, test.file)}
		if name, text, ok := strings.Cut(test.flag, "="); ok {
			sources.Flags = map[string]string{name: text}
		}
		if _, err := Load(sources); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v; want %q", err, test.want)
		}
	}
}

func TestValidate(t *testing.T) {
	for _, test := range []struct {
		change func(*Settings)
		valid  bool
	}{
		{func(*Settings) {}, true},
		{func(s *Settings) { s.Host = "127.0.0.2" }, true},
		{func(s *Settings) { s.Host, s.Insecure = "0.0.0.0", true }, true},
		{func(s *Settings) { s.HTTPPort, s.RocketMQPort = 0, 0 }, true},
		{func(s *Settings) { s.Host, s.Auth = "0.0.0.0", AuthOff }, false},
		{func(s *Settings) { s.ResetAdmin = true }, false},
		{func(s *Settings) { s.Flush = "ASYNC" }, false},
		{func(s *Settings) { s.SegmentBytes = 1 }, false},
	} {
		settings := Default()
		test.change(&settings)
		if err := settings.Validate(); (err == nil) != test.valid {
			t.Errorf("%+v: got %v", settings, err)
		}
	}
}

func TestALoginIsRequiredOffLoopback(t *testing.T) {
	for flags, want := range map[string]bool{
		"": false, "auth=on": true, "host=0.0.0.0": true, "host=mq.test": true, "host=0.0.0.0 insecure=true": false,
		"host=0.0.0.0 insecure=true auth=on": true,
	} {
		sources := Sources{Flags: map[string]string{}, Environment: []string{AdminPasswordVariable + "=hunter22"}}
		for flag := range strings.FieldsSeq(flags) {
			name, value, _ := strings.Cut(flag, "=")
			sources.Flags[name] = value
		}
		if settings, err := Load(sources); err != nil || settings.RequiresLogin() != want || strings.Contains(fmt.Sprintf("%+v", settings), "hunter") {
			t.Errorf("%q: got %+v, %v", flags, settings, err)
		}
	}
}

func TestNothingFarIsSuggested(t *testing.T) {
	if got := Suggest("PLAITMQ_ZEBRA", []string{"PLAITMQ_HOST", "PLAITMQ_FLUSH"}); got != "" {
		t.Errorf("got %q", got)
	}
}

// Whatever a setting accepts, it prints in a form that reads back the same.
func FuzzValuesReadBack(f *testing.F) {
	for _, seed := range []string{"1.5d", "1d 12h", "106751d23h", "64 KiB", "0.5gb", "[::1]", "Warn", "9800", "on", "a:1@::1, [::1]:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range names() {
			first, second := Default(), Default()
			if first.set(name, text) != nil {
				continue
			}
			for _, setting := range first.Table() {
				if err := second.set(setting.Name, setting.Value.String()); err != nil {
					t.Fatalf("%s=%q: %v", name, text, err)
				}
			}
			if !reflect.DeepEqual(first, second) {
				t.Fatalf("%s=%q: %+v became %+v", name, text, first, second)
			}
		}
	})
}
