package config

import (
	"errors"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/secret"
)

// KeyVariable holds the cluster key. It has no flag, which other users could see.
const KeyVariable = variablePrefix + "CLUSTER_KEY"

// GivenKey returns the cluster key that the operator gave, or the zero Key.
func (s *Settings) GivenKey() (secret.Key, error) {
	if s.ClusterKeyFile == "" {
		return s.ClusterKey, nil
	}
	text, err := readText(s.ClusterKeyFile)
	if err != nil {
		return secret.Key{}, fmt.Errorf("cluster-key-file: %w", err)
	}
	key, err := secret.Parse(text)
	if err != nil {
		return key, fmt.Errorf("cluster-key-file: %s holds no cluster key: %w", s.ClusterKeyFile, err)
	}
	return key, nil
}

// GuardsPeers reports whether other nodes must prove that they have the cluster key.
func (s *Settings) GuardsPeers() bool {
	return s.ClusterKeyFile != "" || !s.ClusterKey.IsZero() || s.RequiresLogin()
}

func (s *Settings) setKey(text string) (err error) {
	if text == "" {
		return nil
	} else if s.ClusterKeyFile != "" {
		return errors.New("cluster-key-file is set too; give the key in one way")
	} else if s.ClusterKey, err = secret.Parse(text); err != nil {
		return fmt.Errorf("it holds no cluster key: %w", err)
	}
	return nil
}
