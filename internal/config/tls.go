package config

import (
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/advertise"
)

// The values of the tls setting.
const (
	TLSAuto     = "auto"
	TLSRequired = "required"
	TLSOptional = "optional"
	TLSOff      = "off"
)

// CAVariable names the file with the certificates that the command line's client commands trust.
const CAVariable = variablePrefix + "CA"

type hostNames struct{ field *[]string }

func (v hostNames) String() string { return strings.Join(*v.field, ",") }
func (hostNames) Type() string     { return "HOST,..." }
func (hostNames) Accepts() string  { return "host names or IP addresses, without ports" }
func (hostNames) isList()          {}

func (v hostNames) Set(text string) error {
	var names []string
	for _, item := range advertise.Split(text) {
		name, valid := advertise.ParseHost(item)
		if !valid {
			return notAccepted(item, v)
		}
		names = append(names, name)
	}
	*v.field = names
	return nil
}

// Hosts lists every name and address by which the settings know the node or its peers.
func (s *Settings) Hosts() []string {
	hosts := append([]string{s.Host}, s.TLSNames...)
	for _, entries := range []advertise.List{s.Advertise, s.KafkaAdvertise} {
		for _, entry := range entries {
			hosts = append(hosts, entry.Host)
		}
	}
	for _, peer := range s.Peers {
		hosts = append(hosts, peer.Host)
	}
	return hosts
}

func (s *Settings) tlsConflicts(origin func(name string) string) (problems []error) {
	if (s.TLSCertificate == "") != (s.TLSKey == "") {
		problems = append(problems, fmt.Errorf("%s and %s go together; give both or neither", origin("tls-cert"), origin("tls-key")))
	} else if s.TLSCertificate != "" && s.TLS == TLSOff {
		problems = append(problems, fmt.Errorf("%s would not be used, since %s is off", origin("tls-cert"), origin("tls")))
	}
	return problems
}
