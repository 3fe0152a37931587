package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

type (
	describedConfig = kmsg.DescribeConfigsResponseResourceConfig
	configSynonym   = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

// valueFor returns what holds for its owner. That is not a stored value which we would
// refuse today, as after a change of --flush, or one set through another protocol.
func (s *setting) valueFor(attributes map[string]string, held broker.Guarantees) (value string, set bool) {
	if stored, set := attributes[s.name]; set {
		if value, err := s.check(stored, held); err == nil {
			return value, true
		}
	}
	return s.standard(held), false
}

func (c *conn) describeConfigs(ctx context.Context, request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	var syncErr error
	if slices.ContainsFunc(request.Resources, func(r kmsg.DescribeConfigsRequestResource) bool {
		return r.ResourceType == kmsg.ConfigResourceTypeTopic || r.ResourceType == kmsg.ConfigResourceTypeGroupConfig
	}) {
		syncErr = c.session.Sync(ctx)
	}
	held, response := c.server.broker.Guarantees(), kmsg.NewPtrDescribeConfigsResponse()
	seen := map[configResource]bool{}
	for _, wanted := range request.Resources {
		resource := configResource{wanted.ResourceType, wanted.ResourceName}
		if seen[resource] { // or a small request could have a huge reply
			continue
		}
		seen[resource] = true
		configs, err := c.configsOf(resource, held, syncErr)
		described := kmsg.DescribeConfigsResponseResource{
			ResourceType: resource.kind, ResourceName: resource.name, ErrorCode: configCodes.of(err), ErrorMessage: messageOf(err),
		}
		for _, config := range configs {
			if len(wanted.ConfigNames) > 0 && !slices.Contains(wanted.ConfigNames, config.Name) {
				continue
			}
			if !request.IncludeSynonyms {
				config.ConfigSynonyms = nil
			}
			if !request.IncludeDocumentation {
				config.Documentation = nil
			}
			described.Configs = append(described.Configs, config)
		}
		response.Resources = append(response.Resources, described)
	}
	return response
}

func (c *conn) configsOf(resource configResource, held broker.Guarantees, syncErr error) ([]describedConfig, error) {
	switch kind := resource.kind; {
	case kind == kmsg.ConfigResourceTypeBroker:
		return c.brokerConfigs(resource.name, held)
	case kind != kmsg.ConfigResourceTypeTopic && kind != kmsg.ConfigResourceTypeGroupConfig:
		return nil, errNoSettings(kind)
	case syncErr != nil:
		return nil, syncErr
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		if err := c.session.May(auth.See, auth.Group(resource.name)); err != nil {
			return nil, refusedAs(kerr.GroupAuthorizationFailed, err)
		}
		return groupSettings.describe(c.groupAttributes(resource.name), held), nil
	}
	if err := c.mayUseNamed(resource.name); err != nil {
		return nil, err
	}
	topic := c.listedTopic(resource.name)
	if topic == nil {
		return nil, fmt.Errorf("%w: %.300q", broker.ErrNoTopic, resource.name)
	}
	configs := topicSettings.describe(topic.Attributes, held)
	for at := range configs {
		configs[at].ReadOnly = topic.Name == broker.OffsetsTopicName
	}
	return configs, nil
}

func errNoSettings(kind kmsg.ConfigResourceType) error {
	return explained(kerr.InvalidRequest, "only topics, groups and brokers have settings, not resources of type %d", kind)
}

// describe calls a value a default even if a flag gives it: tools copy every value of
// another source as the topic's own.
func (t *settingTable) describe(attributes map[string]string, held broker.Guarantees) (configs []describedConfig) {
	for at := range t.rows {
		row := &t.rows[at]
		value, set := row.valueFor(attributes, held)
		config := describedConfig{
			Name: row.name, Value: &value, Source: kmsg.ConfigSourceDefaultConfig, IsDefault: !set, ConfigType: row.kind, Documentation: &row.why,
		}
		if set {
			config.Source, config.ConfigSynonyms = t.source, []configSynonym{{Name: row.name, Value: &value, Source: t.source}}
		}
		if row.synonym != "" {
			config.ConfigSynonyms = append(config.ConfigSynonyms,
				configSynonym{Name: row.synonym, Value: new(row.standard(held)), Source: kmsg.ConfigSourceDefaultConfig})
		}
		configs = append(configs, config)
	}
	return configs
}

// listConfigResources lists, as Kafka does, only the groups that have a setting.
func (c *conn) listConfigResources(ctx context.Context, request *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	response := kmsg.NewPtrListConfigResourcesResponse()
	if request.Version == 0 { // it asks for subscriptions to clients' metrics, and there are none
		return response
	} else if err := c.session.Sync(ctx); err != nil {
		response.ErrorCode = configCodes.of(err)
		return response
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		if len(request.ResourceTypes) == 0 || slices.Contains(request.ResourceTypes, int8(kind)) {
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	slices.Sort(request.ResourceTypes)
	request.ResourceTypes = slices.Compact(request.ResourceTypes)
	if c.mayMonitor() == nil {
		for _, node := range c.server.broker.Nodes() {
			add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(node.Number)))
		}
	}
	for _, topic := range c.listedTopics() {
		add(kmsg.ConfigResourceTypeTopic, topic.Name)
	}
	for _, g := range c.session.Groups() {
		if slices.ContainsFunc(groupSettings.rows, func(s setting) bool { return g.Attributes[s.name] != "" }) {
			add(kmsg.ConfigResourceTypeGroupConfig, g.Name)
		}
	}
	return response
}
