package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/backup"
	"github.com/plaitmq/plaitmq/internal/config"
)

const (
	backupTries = 3
	// backupPause gives the cluster time to elect a leader, or to repair a segment.
	backupPause = time.Second
)

func (p *program) backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup DIR",
		Short: "Copy a running node or cluster into a directory on this machine",
		Long: `Copy a running node or cluster, as it is at one instant, into a directory on
this machine. Run again into the same directory, it copies only what is new, and
replaces the last backup once the new one is complete. An interrupted run resumes.`,
		Example: "  plaitmq backup /mnt/backups/plaitmq --server 10.0.0.1 --rate 200MiB",
		Args:    arguments(1, 1),
	}
	rate := int64(64 << 20)
	command.Flags().Var(config.Size(&rate, 64<<10, 64<<30), "rate", "most to copy per second")
	command.RunE = func(command *cobra.Command, args []string) error {
		report, err := p.onFiles(command, "run it again to resume", func(ctx context.Context, bar *progressBar) (*pb.BackupReport, error) {
			return p.takeBackup(ctx, args[0], rate, bar)
		})
		if err == nil {
			p.confirmBackup(command.Context(), report)
			p.show(report, func() {
				p.sentence("backed up cluster %s as of %s: %s in %s; copied %s in %s", report.ClusterId, formatCell(report.TakenAt),
					roughSize(report.Bytes), count(report.Files, "file"), roughSize(report.CopiedBytes), count(report.CopiedFiles, "file"))
			})
		}
		return err
	}
	return command
}

func (p *program) confirmBackup(ctx context.Context, report *pb.BackupReport) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	if _, err := p.backups.ConfirmBackup(ctx, &pb.ConfirmBackupRequest{TakenAt: report.TakenAt}); err != nil {
		cause, _, _ := strings.Cut(explain(err), "\n")
		p.note("the backup is complete, but the node's metrics may not show it: %s", cause)
	}
}

// takeBackup goes on from a new instant if a node fails, or finds damage, on the way.
func (p *program) takeBackup(ctx context.Context, dir string, rate int64, bar *progressBar) (*pb.BackupReport, error) {
	for try := 1; ; try++ {
		source := &backupSource{p: p, rate: rate}
		report, err := backup.Take(ctx, dir, source.begin, bar)
		code := connect.CodeOf(err)
		if !source.planned || try == backupTries || ctx.Err() != nil || code != connect.CodeUnavailable && code != connect.CodeDataLoss {
			return report, err
		}
		bar.clear()
		cause, _, _ := strings.Cut(explain(err), "\n")
		p.note("trying again after: %s", cause)
		select {
		case <-time.After(time.Duration(try) * backupPause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

type backupSource struct {
	p       *program
	rate    int64
	planned bool
}

// begin implements backup.Source. --timeout bounds a silence, and not the whole.
func (s *backupSource) begin(ctx context.Context, request *pb.BackupRequest) (func() (*pb.BackupResponse, error), error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var stream *connect.ServerStreamForClient[pb.BackupResponse]
	await := func(call func() error) error {
		defer time.AfterFunc(s.p.timeout, func() { cancel(context.DeadlineExceeded) }).Stop()
		err := call()
		if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			err = connect.NewError(connect.CodeDeadlineExceeded, context.DeadlineExceeded)
		}
		return s.p.peer.explainSilence(err, request, false)
	}
	request.BytesPerSecond = s.rate
	err := await(func() (err error) {
		stream, err = s.p.backups.Backup(ctx, request)
		return err
	})
	return func() (*pb.BackupResponse, error) {
		err := await(func() error {
			if stream.Receive() {
				return nil
			}
			return cmp.Or(stream.Err(), io.EOF)
		})
		s.planned = s.planned || err == nil && stream.Msg().GetPlan() != nil
		return stream.Msg(), err
	}, err
}

func (p *program) restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore DIR --data NEW",
		Short: "Make a backup into the data directory of a new node",
		Long: `Make a backup into the data directory of a single node, which is a new cluster.
Start it with "serve --data NEW" at any address, and grow it with --peers.
Give it the old cluster's key, which is not in the backup, with --cluster-key-file.
Messages that have outlived their retention are deleted as it starts. To keep
them, give --lift-topic-limits here and a longer --retention to serve.`,
		Example: "  plaitmq restore /mnt/backups/plaitmq --data /var/lib/plaitmq",
		Args:    arguments(1, 1),
	}
	target := command.Flags().String("data", "", "`NEW` data directory, which must be empty or absent")
	liftLimits := command.Flags().Bool("lift-topic-limits", false, "set each topic's own retention.ms and retention.bytes to unlimited")
	command.Flags().BoolVar(&p.json, "json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		if *target == "" {
			return usagef("flag --data: give the directory to restore into")
		}
		report, err := p.onFiles(command, "nothing was restored", func(ctx context.Context, bar *progressBar) (*pb.BackupReport, error) {
			return backup.Restore(ctx, args[0], *target, *liftLimits, bar)
		})
		if err == nil {
			p.show(report, func() {
				p.sentence("restored %s as of %s into %s, as cluster %s", roughSize(report.Bytes), formatCell(report.TakenAt), report.Path, report.ClusterId)
			})
		}
		return err
	}
	return command
}

func (p *program) verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every checksum of a backup, or of a stopped node's data directory",
		Long: `Check every checksum of a backup, or of a stopped node's data directory, and that
no file is missing. It changes nothing, lists each damaged file, and then exits with 1.`,
		Args: arguments(1, 1),
	}
	command.Flags().BoolVar(&p.json, "json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		report, err := p.onFiles(command, "not all was checked", func(ctx context.Context, bar *progressBar) (*pb.BackupReport, error) {
			return backup.Verify(ctx, args[0], bar)
		})
		if err != nil {
			return err
		}
		p.show(report, func() { p.printVerdict(report) })
		if len(report.Damage) == 0 {
			return nil
		}
		advice := "on a cluster, the other nodes repair or rebuild it; otherwise see `plaitmq restore --help`"
		if report.Kind == backup.KindBackup {
			advice = "remove the damaged files and run `plaitmq backup` into it again, or into a new directory if the manifest is one"
		}
		return fmt.Errorf("found %s in the %s\n%s", count(len(report.Damage), "problem"), report.Kind, advice)
	}
	return command
}

func (p *program) printVerdict(report *pb.BackupReport) {
	for _, line := range append(report.Notes, report.Damage...) {
		p.sentence("%s", line)
	}
	if len(report.Damage) > 0 {
		return
	}
	whose := "of cluster " + report.ClusterId
	if report.TakenAt != nil {
		whose += " as of " + formatCell(report.TakenAt)
	}
	p.sentence("the %s %s is sound: %s in %s", report.Kind, whose, roughSize(report.Bytes), count(report.Files, "file"))
}

// onFiles runs long work under a progress bar, until it ends or is interrupted.
func (p *program) onFiles(command *cobra.Command, ifInterrupted string, work func(context.Context, *progressBar) (*pb.BackupReport, error)) (*pb.BackupReport, error) {
	if command.Flags().Arg(0) == "" {
		return nil, usagef("the directory's name is empty")
	}
	ctx, stop := untilInterrupted(command.Context())
	defer stop()
	bar := p.newProgressBar()
	defer bar.clear()
	report, err := work(ctx, bar)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("interrupted; %s", ifInterrupted)
	case errors.Is(err, backup.ErrRefused):
		return nil, connect.NewError(connect.CodeFailedPrecondition, err)
	}
	return report, err
}
