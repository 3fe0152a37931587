package cli

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

const completionTimeout = 2 * time.Second

// A name from the broker goes to a shell, which must find nothing in it to expand.
var completable = regexp.MustCompile(`^[\w%.][\w%.-]*$`)

func (p *program) completionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	command := &cobra.Command{
		Use: "completion bash|zsh|fish", Short: "Print a shell's script for completing commands", Args: arguments(1, 1), ValidArgs: shells,
		Long: `Print a script with which a shell completes commands, flags, and the broker's topics and groups.
The Debian package installs these.`,
		Example: "  source <(plaitmq completion bash)\n  plaitmq completion zsh > \"${fpath[1]}/_plaitmq\"\n  plaitmq completion fish > ~/.config/fish/completions/plaitmq.fish",
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		switch root := command.Root(); args[0] {
		case "bash":
			return root.GenBashCompletionV2(p.stdout, true)
		case "zsh":
			return root.GenZshCompletion(p.stdout)
		case "fish":
			return root.GenFishCompletion(p.stdout, true)
		}
		return usagef("%q is not valid; use bash, zsh or fish%s", args[0], config.Suggest(args[0], shells))
	}
	return command
}

// addCompletions goes by the words that stand for values in each command's usage.
func (p *program) addCompletions(command *cobra.Command) {
	for _, child := range command.Commands() {
		p.addCompletions(child)
	}
	if words := strings.Fields(command.Use); len(words) > 1 && command.ValidArgs == nil {
		command.ValidArgsFunction = func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if 1+len(args) >= len(words) {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return p.complete(command, strings.Trim(words[1+len(args)], "[]."), typed)
		}
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		if flag.Name == "topic" || flag.Name == "group" {
			placeholder = strings.ToUpper(flag.Name)
		}
		// It fails only for a flag that has its completion already.
		_ = command.RegisterFlagCompletionFunc(flag.Name, func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return p.complete(command, placeholder, typed)
		})
	})
}

func (p *program) complete(command *cobra.Command, placeholder, typed string) ([]string, cobra.ShellCompDirective) {
	var words []string
	switch placeholder {
	case "FILE", "DIR", "NEW":
		return nil, cobra.ShellCompDirectiveDefault
	case "TOPIC", "GROUP":
		words = p.namesOf(command, placeholder)
	default:
		words = slices.DeleteFunc(strings.Split(placeholder, "|"), func(word string) bool {
			return word == placeholder || word != strings.ToLower(word)
		})
	}
	return slices.DeleteFunc(words, func(word string) bool {
		return !strings.HasPrefix(word, typed) || !completable.MatchString(word)
	}), cobra.ShellCompDirectiveNoFileComp
}

// namesOf returns nothing on any failure, as there is nowhere to report one.
func (p *program) namesOf(command *cobra.Command, kind string) (names []string) {
	p.stdin = nil                   // so that no password is asked for
	p.stdin = strings.NewReader("") // so that no password is asked for
	connects := command
	for connects != nil && connects.PersistentPreRunE == nil {
		connects = connects.Parent()
	}
	if connects == nil || connects.PersistentPreRunE(command, nil) != nil || p.topics == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
	defer cancel()
	if kind == "TOPIC" {
		list, _ := p.topics.ListTopics(ctx, &pb.ListTopicsRequest{})
		for _, topic := range list.GetTopics() {
			names = append(names, topic.GetName())
		}
		return names
	}
	list, _ := p.groups.ListGroups(ctx, &pb.ListGroupsRequest{})
	for _, group := range list.GetGroups() {
		names = append(names, group.GetName())
	}
	return names
}
