package diagnose

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// sayf makes a sentence fit a protobuf string, whatever clients have put in it.
func sayf(format string, arguments ...any) string { return text(fmt.Sprintf(format, arguments...)) }

func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// Command returns the arguments for plaitmq. It keeps a name that begins with a dash from reading as a flag.
func Command(words string, names []string, flags ...string) []string {
	command := slices.Concat(strings.Fields(words), names, flags)
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") }) {
		command = slices.Concat(strings.Fields(words), flags, []string{"--"}, names)
	}
	for i := range command {
		command[i] = text(command[i])
	}
	return command
}

func run(command []string, effect string, arguments ...any) *pb.Remedy {
	return &pb.Remedy{Command: command, Effect: sayf(effect, arguments...)}
}

func look(words, effect string) *pb.Remedy { return run(strings.Fields(words), "%s", effect) }

// advise is for what no command of plaitmq can do.
func advise(format string, arguments ...any) *pb.Remedy { return run(nil, format, arguments...) }

// about is a command on a subject, by the name that it was asked about.
func (s Subject) about(words string, flags ...string) []string {
	if s.Queue == nil {
		return Command(words, []string{s.Group.Name}, flags...)
	}
	return Command(words, []string{s.Queue.Name}, append([]string{"--vhost", s.VirtualHost}, flags...)...)
}

// Kind is "group" or "queue".
func (s Subject) Kind() string {
	if s.Queue != nil {
		return "queue"
	}
	return "group"
}

func count[N int | int32 | int64 | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// span has no more than two units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%dd", d/day)
	case d >= time.Hour:
		return strings.TrimSuffix(d.Truncate(time.Minute).String(), "0s")
	case d >= time.Second:
		return d.Truncate(time.Second).String()
	}
	return d.Truncate(time.Millisecond).String()
}

func perSecond(rate float64) string {
	if rate < 10 {
		return fmt.Sprintf("%g/s", math.Round(rate*10)/10)
	}
	return fmt.Sprintf("%.0f/s", rate)
}

// some names the first few.
func some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func describeMember(m *pb.InvolvedMember) string {
	switch {
	case m == nil:
		return "its consumer"
	case m.GetName() == "":
		return "the consumer at " + m.GetAddress()
	case m.GetAddress() == "":
		return fmt.Sprintf("%.200q", m.GetName())
	}
	return fmt.Sprintf("%.200q at %s", m.GetName(), m.GetAddress())
}
