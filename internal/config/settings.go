// Package config owns the broker's settings: one table that flags, environment
// variables, the config file and the manual all follow. Of plaitmq it imports
// only advertise and secret.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// LargestMessageBytes is the highest value of the max-message-size setting.
const LargestMessageBytes = 15 << 20

// Settings is what a node runs with. Table describes each field.
type Settings struct {
	Data              string
	Host              string
	Advertise         advertise.List
	Peers             []advertise.Address
	ClusterKeyFile    string
	ClusterKey        secret.Key // from KeyVariable
	Flush             string
	Insecure          bool
	Auth              string
	AdminPasswordFile string
	AdminPassword     Secret // from AdminPasswordVariable
	ResetAdmin        bool
	TLS               string
	TLSCertificate    string
	TLSKey            string
	TLSNames          []string
	NameServerPort    int
	RocketMQPort      int
	GRPCPort          int
	KafkaPort         int
	KafkaAdvertise    advertise.List
	KafkaPartitions   int
	AMQPPort          int
	AMQPAckTimeout    time.Duration
	HTTPPort          int
	PeerPort          int
	CopyRate          int64 // bytes per second
	RepackRate        int64 // bytes per second
	CompactionRate    int64 // likewise
	RepackAfter       time.Duration
	ReplayCache       int64
	ScrubInterval     time.Duration
	TraceBytes        int64
	Retention         time.Duration
	SegmentBytes      int64
	DiskReserveBytes  int64
	MaxMessageBytes   int64
	YoungTopicAge     time.Duration
	TxnCheckAfter     time.Duration
	TxnCheckInterval  time.Duration
	TxnMaxChecks      int
	TxnRollbackAge    time.Duration
	AutoCreateTopics  bool
	LogLevel          string
	LogFormat         string
	Profiling         bool
}

// Default returns the settings of a node that was given none.
func Default() Settings {
	return Settings{
		Data:             "./plaitmq-data",
		Host:             "127.0.0.1",
		Flush:            "sync",
		Auth:             AuthAuto,
		TLS:              TLSAuto,
		NameServerPort:   9876,
		RocketMQPort:     10911,
		GRPCPort:         8081,
		KafkaPort:        9092,
		KafkaPartitions:  1,
		AMQPPort:         5672,
		AMQPAckTimeout:   30 * time.Minute,
		HTTPPort:         9800,
		PeerPort:         9801,
		CopyRate:         64 << 20,
		RepackRate:       256 << 20,
		CompactionRate:   64 << 20,
		RepackAfter:      time.Minute,
		ReplayCache:      2 << 30,
		ScrubInterval:    day,
		TraceBytes:       256 << 20,
		Retention:        7 * day,
		SegmentBytes:     64 << 20,
		MaxMessageBytes:  4 << 20,
		YoungTopicAge:    day,
		TxnCheckAfter:    6 * time.Second,
		TxnCheckInterval: 30 * time.Second,
		TxnMaxChecks:     15,
		TxnRollbackAge:   time.Minute,
		AutoCreateTopics: true,
		LogLevel:         "info",
		LogFormat:        "text",
	}
}

// Setting is one row of the table. Name is both the flag and the file key.
type Setting struct {
	Name  string
	Value Value
	Help  string
}

// Variable returns the name of the setting's environment variable.
func (s Setting) Variable() string { return variable(s.Name) }

// Table lists every setting, bound to the fields of s.
func (s *Settings) Table() []Setting {
	return []Setting{
		{"data", directory{&s.Data}, "directory that holds everything the broker stores"},
		{"host", host{&s.Host}, "address that every port listens on"},
		{"advertise", advertised{&s.Advertise, "rocketmq-port", slices.Max(advertise.LaneOffsets[:])},
			"where routes send clients, behind NAT or a port mapping; a client that no entry is for gets the node's own address"},
		{"peers", peers{&s.Peers}, "the nodes to found a cluster with, this one included, or some nodes of a cluster to join"},
		{"cluster-key-file", optionalFile{&s.ClusterKeyFile},
			"file with the secret that all nodes share, unless that is in " + KeyVariable + "; a node without peers makes its own"},
		{"insecure", toggle{&s.Insecure}, "ask clients for no login even on a host other than loopback, and accept any AMQP login"},
		{"auth", choice{&s.Auth, []string{AuthAuto, AuthOn, AuthOff}}, "whether clients must log in; auto is on unless the host is loopback or insecure is set"},
		{"admin-password-file", optionalFile{&s.AdminPasswordFile},
			"file with the first password of user admin, unless that is in " + AdminPasswordVariable + "; without either, one is written to admin.password in the data directory"},
		{"reset-admin", toggle{&s.ResetAdmin}, "give user admin its rights and a new password at this start, as at the first"},
		{"tls", choice{&s.TLS, []string{TLSAuto, TLSRequired, TLSOptional, TLSOff}},
			"whether clients must use TLS; auto requires it where they must log in, except from loopback, and is otherwise optional"},
		{"tls-cert", optionalFile{&s.TLSCertificate}, "PEM file with the certificate chain of every client port, read again when it changes; without one, the cluster key's CA issues a certificate"},
		{"tls-key", optionalFile{&s.TLSKey}, "PEM file with the private key of tls-cert"},
		{"tls-names", hostNames{&s.TLSNames}, "further names by which clients reach this node, such as a load balancer's, for its own certificate and the HTTP port"},
		{"flush", choice{&s.Flush, []string{"sync", "async"}},
			"acknowledge a send once it is synced to disk (sync) or once it is written (async)"},
		{"nameserver-port", port{&s.NameServerPort}, "port of the RocketMQ NameServer; 0 picks a free one"},
		{"rocketmq-port", port{&s.RocketMQPort}, "port of the RocketMQ broker, which also takes this + 4 and + 8; 0 picks free ones"},
		{"grpc-port", port{&s.GRPCPort}, "port for RocketMQ 5's gRPC clients; 0 picks a free one"},
		{"kafka-port", port{&s.KafkaPort}, "port of the Kafka broker; 0 picks a free one"},
		{"kafka-advertise", advertised{&s.KafkaAdvertise, "kafka-port", 0},
			"where metadata sends Kafka clients, if not to the hosts of advertise at kafka-port"},
		{"kafka-partitions", count{&s.KafkaPartitions, 1, 10_000}, "partitions of a topic that a Kafka client creates without giving a number"},
		{"amqp-port", port{&s.AMQPPort}, "port for RabbitMQ clients (AMQP 0-9-1); 0 picks a free one"},
		{"amqp-ack-timeout", duration{&s.AMQPAckTimeout, 0},
			"how long an AMQP client may leave a delivery unacknowledged before its channel is closed; 0 is for ever"},
		{"http-port", port{&s.HTTPPort}, "port of the native API, health checks and metrics; 0 picks a free one"},
		{"peer-port", port{&s.PeerPort}, "port on which nodes talk to each other; 0 picks a free one"},
		{"copy-rate", size{&s.CopyRate, 64 << 10, 64 << 30}, "most that this node sends per second to replicas that catch up or repair"},
		{"compaction-rate", size{&s.CompactionRate, 1 << 20, 64 << 30}, "most that the compaction of topics reads per second"},
		{"repack-rate", size{&s.RepackRate, 0, 64 << 30}, "most that repacking reads and writes per second, or a sixteenth of it under heavy traffic; 0 turns it off"},
		{"repack-after", duration{&s.RepackAfter, 0}, "how long a backlog stays unread, or a log file partly deleted, before it is repacked"},
		{"replay-cache", size{&s.ReplayCache, 1 << 20, 1 << 40}, "most of the system's page cache that readers of old messages keep"},
		{"scrub-interval", duration{&s.ScrubInterval, 0}, "time in which all stored data is checked for damage once; 0 never checks"},
		{"trace-size", size{&s.TraceBytes, 1 << 20, 16 << 30}, "disk space for this node's history of deliveries, which plaitmq trace reads; it takes at most a hundredth of the volume"},
		{"retention", duration{&s.Retention, time.Millisecond}, "how long messages that every group has read are kept, unless their topic has a retention of its own"},
		{"segment-size", size{&s.SegmentBytes, 64 << 10, 1 << 30}, "size at which a log file is sealed"},
		{"disk-reserve", size{&s.DiskReserveBytes, 0, 1 << 40},
			"free space below which sends are refused; 0 takes a fifth of the volume, and at most 1GiB"},
		{"max-message-size", size{&s.MaxMessageBytes, 1 << 10, LargestMessageBytes}, "largest message body"},
		{"young-topic-age", duration{&s.YoungTopicAge, 0},
			"a new group that starts from last reads a whole queue while its first message is younger than this"},
		{"txn-check-after", duration{&s.TxnCheckAfter, time.Millisecond}, "age at which a half message's producers are first asked for its verdict"},
		{"txn-check-interval", duration{&s.TxnCheckInterval, 10 * time.Millisecond}, "time between checks of a half message"},
		{"txn-max-checks", count{&s.TxnMaxChecks, 1, 100_000}, "checks after which a half message is parked for an operator"},
		{"txn-rollback-age", duration{&s.TxnRollbackAge, 0},
			"a check's answer to roll back counts as unknown until the message is this old, as its local transaction may still be running"},
		{"auto-create-topics", toggle{&s.AutoCreateTopics}, "create a topic on the first send to it"},
		{"log-level", choice{&s.LogLevel, []string{"debug", "info", "warn", "error"}}, "least severe log line to write"},
		{"log-format", choice{&s.LogFormat, []string{"text", "json"}}, "format of the log on standard error"},
		{"profiling", toggle{&s.Profiling}, "serve Go's profiler at /debug/pprof/ on the HTTP port"},
	}
}

// Validate reports every setting that is out of range or conflicts with another.
func (s *Settings) Validate() error {
	var problems []error
	scratch := *s
	for _, setting := range scratch.Table() {
		given := setting.Value.String()
		if err := setting.Value.Set(given); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", setting.Name, err))
		} else if usual := setting.Value.String(); usual != given {
			problems = append(problems, fmt.Errorf("%s: write %q as %q", setting.Name, given, usual))
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	return s.conflicts(func(name string) string { return name })
}

// conflicts checks the rules that span settings. origin names a setting as the user gave it.
func (s *Settings) conflicts(origin func(name string) string) error {
	return errors.Join(slices.Concat(s.loginConflicts(origin), s.portConflicts(origin), s.peerConflicts(origin), s.tlsConflicts(origin))...)
}

// isLoopback resolves no names: what a name points at can change after the check.
func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}
