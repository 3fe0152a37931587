package cli

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// stampedVersion is set by the linker in a package's build.
var stampedVersion string

// version is otherwise what the Go toolchain stamped: a tag, or a commit's pseudo-version.
func version() string {
	if stampedVersion != "" {
		return stampedVersion
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "devel"
}

func (p *program) versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version of this program; status prints the broker's", Args: arguments(0, 0)}
	command.Flags().BoolVar(&p.json, "json", false, "print JSON")
	command.Run = func(*cobra.Command, []string) {
		format := "plaitmq %s (%s, %s)\n"
		if p.json {
			format = `{"version":%q,"go":%q,"platform":%q}` + "\n"
		}
		p.printf(format, version(), runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	}
	return command
}

func (p *program) statusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Show the broker's version, readiness and usage", Args: arguments(0, 0)}
	command.RunE = func(command *cobra.Command, _ []string) error {
		status, err := p.node.GetStatus(command.Context(), &pb.GetStatusRequest{})
		if err != nil {
			return err
		}
		p.show(status, func() {
			rows := [][]string{row("version", status.GetVersion()), row("started", status.GetStartedAt()), row("ready", status.GetReady())}
			if usage := status.GetUsage(); usage != nil {
				rows = append(rows,
					row("topics", usage.GetTopics()),
					row("groups", usage.GetGroups()),
					row("messages in", usage.GetMessagesIn()),
					row("messages out", usage.GetMessagesOut()),
					row("oldest message", usage.GetOldestStoredAt()),
					row("log", fmt.Sprintf("%.1f MiB in %s", float64(usage.GetLogBytes())/(1<<20), count(usage.GetSegments(), "segment"))),
					row("disk used", fmt.Sprintf("%.0f%%", 100*usage.GetDiskUsedRatio())),
				)
			}
			p.table(rows)
			p.showAlerts(status.GetAlerts(), "; see plaitmq disk")
		})
		if !status.GetReady() {
			return connect.NewError(connect.CodeUnavailable, errors.New(status.GetProblem()))
		}
		return nil
	}
	return command
}
