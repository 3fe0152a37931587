package kafkaclients

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// scramClient is what sarama leaves to its user.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (c *scramClient) Begin(user, password, as string) error {
	client, err := c.hash.NewClient(user, password, as)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

func TestSaramaLogsIn(t *testing.T) {
	t.Parallel()
	s := saramaSetup{securedNode(t), sarama.DefaultVersion}
	for i, way := range []struct {
		mechanism sarama.SASLMechanism
		handshake int16
		hash      scram.HashGeneratorFcn
	}{
		{sarama.SASLTypePlaintext, 0, nil}, {sarama.SASLTypePlaintext, 1, nil},
		{sarama.SASLTypeSCRAMSHA256, 0, scram.SHA256}, {sarama.SASLTypeSCRAMSHA512, 1, scram.SHA512},
	} {
		topic := fmt.Sprint("app-", i)
		client := s.client(t, func(c *sarama.Config) {
			login := &c.Net.SASL
			login.Enable, login.Mechanism, login.Version, login.User, login.Password = true, way.mechanism, way.handshake, "app", "app-password"
			login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: way.hash} }
			c.ApiVersionsRequest, c.Consumer.MaxWaitTime, c.Producer.Retry.Max = way.handshake > 0, 10*time.Millisecond, 0
		})
		check(t, send(client, &sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder("mine")}))
		equal(t, "the record", string(read(t, client, topic, 0, 1)[0].Value), "mine")
		equal(t, "another topic is refused", errors.Is(send(client, &sarama.ProducerMessage{Topic: "hidden"}), sarama.ErrTopicAuthorizationFailed), true)
	}
}
