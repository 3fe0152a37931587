package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	noPools    = "there are no thread pools to size"
	noCleaner  = "there is no log cleaner to tune"
	noKerberos = "Kerberos is not supported"
)

// brokerSettings are those that can be changed while a broker runs. All tune something
// that we do not have. What we do have comes from a node's flags, and is read-only.
var brokerSettings = settingTable{owner: "changeable broker", source: kmsg.ConfigSourceDynamicBrokerConfig, rows: []setting{
	{"background.threads", "", kmsg.ConfigTypeInt, inert("10", 1, noPools)},
	{"log.cleaner.backoff.ms", "", kmsg.ConfigTypeLong, inert("15000", 0, noCleaner)},
	{"log.cleaner.dedupe.buffer.size", "", kmsg.ConfigTypeLong, inert("134217728", 0, noCleaner)},
	{"log.cleaner.io.buffer.size", "", kmsg.ConfigTypeInt, inert("524288", 0, noCleaner)},
	{"log.cleaner.threads", "", kmsg.ConfigTypeInt, inert("1", 1, noPools)},
	{"num.io.threads", "", kmsg.ConfigTypeInt, inert("8", 1, noPools)},
	{"num.network.threads", "", kmsg.ConfigTypeInt, inert("3", 1, noPools)},
	{"num.recovery.threads.per.data.dir", "", kmsg.ConfigTypeInt, inert("2", 1, noPools)},
	{"num.replica.fetchers", "", kmsg.ConfigTypeInt, inert("1", 1, noPools)},
	{"sasl.kerberos.min.time.before.relogin", "", kmsg.ConfigTypeLong, inert("60000", 0, noKerberos)},
	{"sasl.kerberos.ticket.renew.jitter", "", kmsg.ConfigTypeDouble, inert("0.05", 0, noKerberos)},
	{"sasl.kerberos.ticket.renew.window.factor", "", kmsg.ConfigTypeDouble, inert("0.8", 0, noKerberos)},
}}

// brokerNumber takes no name for all brokers.
func brokerNumber(name string) (uint32, error) {
	if name == "" {
		return catalog.EveryNode, nil
	}
	number, err := strconv.ParseUint(name, 10, 31)
	if err != nil || number == catalog.EveryNode {
		return 0, explained(kerr.InvalidRequest, "%.20q is not a broker's id", name)
	}
	return uint32(number), nil
}

func (c *conn) changeBrokerSettings(ctx context.Context, name string, change configChange) error {
	number, err := brokerNumber(name)
	if err = cmp.Or(c.mayManage("node attributes set", auth.Cluster), err); err != nil {
		return err
	}
	for _, edit := range change.edits {
		if brokerSettings.find(edit.Name) == nil && edit.Op != kmsg.IncrementalAlterConfigOpDelete {
			return explained(kerr.InvalidRequest, "%.100q cannot be changed here; a node takes its settings from its flags and config file", edit.Name)
		}
	}
	if err := c.session.Sync(ctx); err != nil {
		return err
	}
	attributes := map[string]string{}
	maps.Copy(attributes, c.session.NodeAttributes(number))
	edit, err := brokerSettings.apply(attributes, change)
	if err != nil {
		return err
	}
	return c.session.EditNodeAttributes(ctx, number, edit)
}

func (c *conn) brokerConfigs(name string, held broker.Guarantees) ([]describedConfig, error) {
	if err := c.mayMonitor(); err != nil {
		return nil, err
	}
	_ = c.syncCatalog() // what this node knows is still of use without a quorum
	if name == "" {
		return slices.DeleteFunc(c.changeableConfigs(catalog.EveryNode, held), func(config describedConfig) bool { return config.IsDefault }), nil
	}
	self := c.viewNodes().self
	if name != strconv.Itoa(int(self)) {
		return nil, explained(kerr.InvalidRequest, "this is broker %d; ask broker %.20q for its own settings", self, name)
	}
	return append(c.server.fixedConfigs(name, held), c.changeableConfigs(uint32(self), held)...), nil
}

// changeableConfigs prefers a broker's own value to that of all brokers, and that to the default.
func (c *conn) changeableConfigs(number uint32, held broker.Guarantees) (configs []describedConfig) {
	own, shared := c.session.NodeAttributes(number), c.session.NodeAttributes(catalog.EveryNode)
	for _, row := range brokerSettings.rows {
		var values []configSynonym
		if value, set := own[row.name]; set && number != catalog.EveryNode {
			values = append(values, configSynonym{Name: row.name, Value: &value, Source: brokerSettings.source})
		}
		if value, set := shared[row.name]; set {
			values = append(values, configSynonym{Name: row.name, Value: &value, Source: kmsg.ConfigSourceDynamicDefaultBrokerConfig})
		}
		values = append(values, configSynonym{Name: row.name, Value: new(row.standard(held)), Source: kmsg.ConfigSourceDefaultConfig})
		configs = append(configs, describedConfig{
			Name: row.name, Value: values[0].Value, Source: values[0].Source, IsDefault: len(values) == 1,
			ConfigType: row.kind, Documentation: &row.why, ConfigSynonyms: values,
		})
	}
	return configs
}

// fixedConfigs has the defaults of topics and groups, and what tools read to decide what to offer.
func (s *Server) fixedConfigs(number string, held broker.Guarantees) (configs []describedConfig) {
	add := func(name string, kind kmsg.ConfigType, value string, source kmsg.ConfigSource, why string) {
		configs = append(configs, describedConfig{
			Name: name, Value: &value, Source: source, IsDefault: source == kmsg.ConfigSourceDefaultConfig, ReadOnly: true,
			ConfigType: kind, Documentation: &why, ConfigSynonyms: []configSynonym{{Name: name, Value: &value, Source: source}},
		})
	}
	const static = kmsg.ConfigSourceStaticBrokerConfig
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(s.broker.AutoCreateTopics()), static, "whether a first send creates its topic")
	add("broker.id", kmsg.ConfigTypeInt, number, static, "the node's number in the cluster")
	add("default.replication.factor", kmsg.ConfigTypeInt, strconv.Itoa(held.Replicas), static, "how many nodes hold every partition")
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, "true", kmsg.ConfigSourceDefaultConfig, "topics can be deleted")
	add("node.id", kmsg.ConfigTypeInt, number, static, "the node's number in the cluster")
	add("num.partitions", kmsg.ConfigTypeInt, strconv.Itoa(s.options.DefaultPartitions), static, "how many partitions a topic gets when its creator does not say")
	for _, setting := range slices.Concat(topicSettings.rows, groupSettings.rows) {
		if setting.synonym != "" {
			add(setting.synonym, setting.kind, setting.standard(held), kmsg.ConfigSourceDefaultConfig, setting.why)
		}
	}
	return configs
}
