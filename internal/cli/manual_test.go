package cli

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/plaitmq/plaitmq/internal/config"
)

var update = flag.Bool("update", false, "rewrite the generated parts of the manual")

func TestManualIsCurrent(t *testing.T) {
	root := new(program).rootCommand()
	send, _, err := root.Find([]string{"send"})
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []struct{ page, name, want string }{
		{"settings.md", "settings", settingsTable()},
		{"cli.md", "client flags", flagTable(send.PersistentFlags())},
		{"cli.md", "exit codes", exitCodeTable()},
		{"cli.md", "commands", strings.TrimSpace(commandReference(root)) + "\n"},
	} {
		path := "../../docs/" + part.page
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		begin, end := "<!-- generated: "+part.name+" -->\n", "<!-- end: "+part.name+" -->\n"
		before, rest, _ := strings.Cut(string(page), begin)
		got, after, marked := strings.Cut(rest, end)
		switch {
		case !marked:
			t.Errorf("docs/%s lacks the markers of its %s", part.page, part.name)
		case *update:
			if err := os.WriteFile(path, []byte(before+begin+part.want+end+after), 0o600); err != nil {
				t.Fatal(err)
			}
		case got != part.want:
			t.Errorf("docs/%s has stale %s; run go test ./internal/cli -run Manual -update", part.page, part.name)
		}
	}
}

func markdownRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(cell, "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func markdownHeader(cells ...string) string {
	return markdownRow(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func settingsTable() string {
	rows := []string{markdownHeader("Flag and key", "Variable", "Default", "Meaning", "Accepts")}
	defaults := config.Default()
	for _, s := range defaults.Table() {
		rows = append(rows, markdownRow(code(s.Name), code(s.Variable()), code(s.Value.String()), s.Help, s.Value.Accepts()))
	}
	return strings.Join(rows, "")
}

func exitCodeTable() string {
	rows := []string{markdownHeader("Code", "Meaning")}
	for number, exit := range exitCodes {
		rows = append(rows, markdownRow(fmt.Sprint(number), exit.meaning))
	}
	return strings.Join(rows, "")
}

func flagTable(flags *pflag.FlagSet) string {
	table := markdownHeader("Flag", "Meaning")
	flags.VisitAll(func(f *pflag.Flag) {
		placeholder, help := pflag.UnquoteUsage(f)
		spelling := strings.TrimSpace("--" + f.Name + " " + placeholder)
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		if strings.Trim(f.DefValue, "0[]") != "" && f.DefValue != "false" {
			help += " (default " + f.DefValue + ")"
		}
		table += markdownRow(code(spelling), help)
	})
	return table
}

func commandReference(command *cobra.Command) string {
	var text string
	for _, child := range command.Commands() {
		text += commandReference(child)
	}
	if command.HasSubCommands() {
		return text
	}
	description := command.Long
	if description == "" {
		description = command.Short + "."
	}
	for _, alias := range command.Aliases {
		description += fmt.Sprintf(" `%s` is another name for it.", alias)
	}
	text = fmt.Sprintf("### `%s %s`\n\n%s\n\n", command.Parent().CommandPath(), command.Use, description)
	if flags := command.LocalNonPersistentFlags(); command.Name() == "serve" {
		text += "Its flags are the [settings](settings.md).\n\n"
	} else if flags.HasFlags() {
		text += flagTable(flags) + "\n"
	}
	if command.Example != "" {
		text += "```sh" + strings.ReplaceAll("\n"+command.Example, "\n  ", "\n") + "\n```\n\n"
	}
	return text
}
