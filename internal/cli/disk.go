package cli

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

func (p *program) diskCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "disk", Short: "Show what fills the disks, how long they last, and what would help", Args: arguments(0, 0),
		Long: `Show each node's volume and how long it lasts, the topics and clients that fill it, what keeps
old messages from being deleted, and commands that would help. It changes nothing. Growth
is that of the last few minutes, and a topic's size is that of one copy.`,
	}
	most := command.Flags().Int32P("count", "n", 5, "show at most `N` in each list, up to 1000")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *most < 1 {
			return usagef("flag --count: give 1 or more, not %d", *most)
		}
		report, err := p.disk.GetDisk(command.Context(), &pb.GetDiskRequest{Count: *most})
		if err != nil {
			return err
		}
		p.show(report, func() { p.showDisk(report) })
		for _, problem := range report.GetProblems() {
			p.note("%s", problem)
		}
		return nil
	}
	return command
}

func (p *program) showDisk(report *pb.GetDiskResponse) {
	p.showVolumes(report.GetNodes())
	topicRow := func(t *pb.TopicDisk) []string {
		return row(t.GetName(), roughSize(t.GetBytes()), roughSize(t.GetHeldBytes()), t.GetMessages(), roughRate(t.GetBytesPerSecond()))
	}
	section(p, report.GetLargestTopics(), topicRow, "LARGEST TOPICS", "SIZE", "IN HOLDS", "MESSAGES", "GROWTH")
	section(p, report.GetGrowingTopics(), topicRow, "GROWING TOPICS", "SIZE", "IN HOLDS", "MESSAGES", "GROWTH")
	section(p, report.GetClients(), func(c *pb.ClientDisk) []string {
		return row(c.GetName(), roughRate(c.GetBytesPerSecond()), c.GetSlowed())
	}, "CLIENT", "SENDS", "SLOWED")
	section(p, report.GetPins(), func(pin *pb.Pin) []string {
		return row(strings.TrimSpace(pin.GetKind()+" "+pin.GetGroup()+pin.GetOwner().GetQueue()), pin.GetTopic(), pin.GetMessages(), roughSize(pin.GetBytes()), roughSize(pin.GetOldBytes()))
	}, "KEPT FOR", "TOPIC", "MESSAGES", "SIZE", "PAST RETENTION")
	if len(report.GetRemedies()) > 0 {
		p.printf("\nREMEDIES\n")
	}
	p.showRemedies("", report.GetRemedies())
}

func (p *program) showVolumes(nodes []*pb.NodeDisk) {
	rows := [][]string{{"NODE", "VOLUME", "FREE", "RESERVE", "LOG", "GROWTH", "FULL IN"}}
	var alerts []*pb.DiskAlert // each group's worst, as every replica raises one
	for _, n := range nodes {
		if !n.GetAnswered() {
			rows = append(rows, row(n.GetAddress(), "", "", "", "", "", "no answer"))
			continue
		}
		left := ""
		if n.GetFull() {
			left = "full: sends are refused"
		} else if n.TimeLeft != nil {
			left = roughDuration(n.GetTimeLeft().AsDuration())
		}
		rows = append(rows, row(n.GetAddress(), roughSize(n.GetTotalBytes()), roughSize(n.GetFreeBytes()), roughSize(n.GetReserveBytes()),
			roughSize(n.GetLogBytes()), roughRate(n.GetBytesPerSecond()), left))
		for _, alert := range n.GetAlerts() {
			if at := slices.IndexFunc(alerts, func(a *pb.DiskAlert) bool { return a.GetGroup() == alert.GetGroup() }); at < 0 {
				alerts = append(alerts, alert)
			} else if alert.GetUnreadBytes() > alerts[at].GetUnreadBytes() {
				alerts[at] = alert
			}
		}
	}
	p.table(rows)
	p.showAlerts(alerts, "")
}

func (p *program) showAlerts(alerts []*pb.DiskAlert, advice string) {
	if len(alerts) > 0 {
		p.printf("\n")
	}
	for _, a := range alerts {
		why := "a tenth of the volume or more"
		if a.GetOldBytes() > 0 {
			why = roughSize(a.GetOldBytes()) + " of it past its retention"
		}
		p.sentence("alert: group %q has not read %s (%s), most of all in topic %q%s", a.GetGroup(), roughSize(a.GetUnreadBytes()), why, a.GetTopic(), advice)
	}
}

// section prints a table after an empty line, unless it has no rows.
func section[T any](p *program, items []T, rowOf func(T) []string, headings ...string) {
	rows := [][]string{nil, headings}
	for _, item := range items {
		rows = append(rows, rowOf(item))
	}
	if len(items) > 0 {
		p.table(rows)
	}
}

// shellCommand is for a POSIX shell, and for the server that this run speaks to.
func (p *program) shellCommand(arguments []string) string {
	words := []string{"plaitmq"}
	for _, argument := range arguments {
		words = append(words, shellWord(argument))
	}
	if at := slices.Index(words, "--"); p.server != "" && at < 0 {
		words = append(words, "--server", shellWord(p.server))
	} else if p.server != "" {
		words = slices.Insert(words, at, "--server", shellWord(p.server))
	}
	return strings.Join(words, " ")
}

func roughRate(bytesPerSecond int64) string {
	if bytesPerSecond == 0 {
		return ""
	}
	return roughSize(bytesPerSecond) + "/s"
}

func roughDuration(d time.Duration) string {
	if d >= 48*time.Hour {
		return config.FormatDuration(d.Truncate(24 * time.Hour))
	} else if d >= time.Hour {
		return strings.TrimSuffix(d.Truncate(time.Minute).String(), "0s")
	}
	return d.Truncate(time.Second).String()
}
