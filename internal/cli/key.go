package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/node"
	"github.com/plaitmq/plaitmq/internal/secret"
	"github.com/plaitmq/plaitmq/internal/secure"
)

func (p *program) keyCommand() *cobra.Command {
	fingerprint := &cobra.Command{Use: "fingerprint", Short: "Print the fingerprint by which logs and errors name a cluster key"}
	ca := &cobra.Command{
		Use: "ca", Short: "Print the CA that issues the nodes' certificates",
		Long: `Print the certificate of the CA that comes from a cluster key, as PEM. Clients that trust it accept
every node that has no --tls-cert. It is no secret.`,
		Example: "  plaitmq key ca --cluster-key-file cluster.key > ca.pem\n  plaitmq key ca --data /var/lib/plaitmq > ca.pem",
	}
	return parent("key", "Make a cluster key, and show what comes from it",
		p.newKeyCommand(), p.withKey(ca, p.printCA), p.withKey(fingerprint, p.printFingerprint))
}

func (p *program) printFingerprint(key secret.Key) error {
	if p.json {
		p.printf(`{"fingerprint":%q}`+"\n", key.Fingerprint())
	} else {
		p.printf("%s\n", key.Fingerprint())
	}
	return nil
}

func (p *program) printCA(key secret.Key) error {
	authority, err := secure.NewAuthority(key)
	if err == nil && p.json {
		p.printf(`{"fingerprint":%q,"ca":%q}`+"\n", key.Fingerprint(), authority.PEM())
	} else if err == nil {
		p.printf("%s", authority.PEM())
	}
	return err
}

func (p *program) newKeyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "new [FILE]", Short: "Make a cluster key", Args: arguments(0, 1),
		Long: `Make a cluster key, the secret that all nodes of a cluster share. It is written to a new
FILE that only its owner can read, or else to standard output.`,
		Example: "  plaitmq key new cluster.key\n  export " + config.KeyVariable + "=$(plaitmq key new)",
	}
	command.Flags().BoolVar(&p.json, "json", false, "print JSON")
	command.RunE = func(_ *cobra.Command, args []string) error {
		key := secret.New()
		if len(args) > 0 {
			if err := writeNewSecret(args[0], key.Reveal()+"\n"); err != nil {
				return err
			}
		}
		switch {
		case len(args) > 0 && p.json:
			p.printf(`{"fingerprint":%q}`+"\n", key.Fingerprint())
		case len(args) > 0:
			p.sentence("wrote the cluster key %s to %s", key.Fingerprint(), args[0])
		case p.json:
			p.printf(`{"fingerprint":%q,"key":%q}`+"\n", key.Fingerprint(), key.Reveal())
		default:
			p.printf("%s\n", key.Reveal())
		}
		return nil
	}
	return command
}

func writeNewSecret(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists, and a cluster may depend on it; remove it first, or name another file", path)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // the first error says more
	}
	return err
}

// withKey makes command find the cluster key where serve would.
func (p *program) withKey(command *cobra.Command, show func(secret.Key) error) *cobra.Command {
	sources, defaults := config.Sources{Flags: map[string]string{}, Environment: os.Environ()}, config.Default()
	flags := command.Flags()
	flags.StringVar(&sources.File, "config", "", "TOML `FILE` of the node's settings (default $"+config.ConfigVariable+")")
	flags.BoolVar(&p.json, "json", false, "print JSON")
	help := map[string]string{
		"cluster-key-file": "file with the cluster key, unless that is in $" + config.KeyVariable,
		"data":             "data directory of a node that made its own key",
	}
	for _, setting := range defaults.Table() {
		if usage := help[setting.Name]; usage != "" {
			flags.Var(settingFlag{setting, sources.Flags}, setting.Name, usage)
		}
	}
	command.Args = arguments(0, 0)
	command.RunE = func(*cobra.Command, []string) error {
		settings, _, err := config.Merge(sources)
		if err != nil {
			return usageError{err}
		}
		key, err := node.Key(&settings)
		if err != nil {
			return err
		}
		return show(key)
	}
	return command
}
