package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// Verify reads all of a backup, or of a stopped node's data directory, and changes nothing.
// Damage is in the report. An error means that the check could not be made.
func Verify(ctx context.Context, dir string, progress Progress) (*pb.BackupReport, error) {
	if exists(dir, manifestFile) || exists(dir, unfinishedFile) {
		return verifyBackup(ctx, dir, progress)
	}
	unlock, err := lock(dir, false)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("%w: a running plaitmq has locked %s; stop it first. A node checks its own data as it runs: "+
			"see --scrub-interval and the metric plaitmq_damage_found_total", ErrRefused, dir)
	} else if err != nil {
		return nil, err
	}
	defer unlock()
	return verifyData(ctx, dir, progress)
}

// note keeps going after whatever is wrong with one file, even if it cannot be read at all.
func note(ctx context.Context, report *pb.BackupReport, problem error) error {
	switch {
	case errors.Is(problem, disk.ErrNewerFormat):
		return problem
	case errors.Is(problem, replica.ErrSwitching):
		report.Notes = append(report.Notes, problem.Error())
	case problem != nil:
		report.Damage = append(report.Damage, describeDamage(problem))
	}
	return ctx.Err()
}

// describeDamage leaves out the advice that is meant for a node.
func describeDamage(err error) string {
	return strings.ReplaceAll(err.Error(), "; "+disk.BackupAdvice, "")
}

func verifyBackup(ctx context.Context, dir string, progress Progress) (*pb.BackupReport, error) {
	unlock, err := lockBackup(dir, false)
	if err != nil {
		return nil, err
	}
	defer unlock()
	m, err := readComplete(dir)
	if errors.Is(err, disk.ErrDamaged) {
		report := &pb.BackupReport{Path: dir, Kind: KindBackup}
		return report, note(ctx, report, err)
	} else if err != nil {
		return nil, err
	}
	report := m.report(dir)
	if exists(dir, unfinishedFile) {
		report.Notes = append(report.Notes, "a later backup into this directory did not finish")
	}
	progress.Begin("verifying", report.Bytes)
	// Each file's own checksums were tested when it arrived, so an unchanged one is sound.
	for _, f := range m.files(dir) {
		problem := f.checkSize()
		if problem == nil {
			problem = f.copyChecked(ctx, io.Discard, progress)
		}
		if err := note(ctx, report, problem); err != nil {
			return nil, err
		}
	}
	return report, nil
}

func verifyData(ctx context.Context, dir string, progress Progress) (*pb.BackupReport, error) {
	survey := cluster.SurveyDirectory(disk.Private, dir)
	if survey == nil {
		return nil, fmt.Errorf("%w: %s is neither a data directory nor a backup", ErrRefused, dir)
	}
	report := &pb.BackupReport{Path: dir, Kind: KindData, ClusterId: hex64(survey.ClusterID)}
	if err := note(ctx, report, survey.Problem); err != nil {
		return nil, err
	}
	var checks []disk.Check
	for _, name := range survey.Replicas {
		checks = append(checks, replica.Inspect(disk.Private, filepath.Join(dir, name))...)
		if name != cluster.GroupName(0) {
			report.Shards++
		}
	}
	for _, check := range checks {
		report.Files, report.Bytes = report.Files+1, report.Bytes+check.Bytes
	}
	progress.Begin("verifying", report.Bytes)
	for _, check := range checks {
		if err := note(ctx, report, check.Run()); err != nil {
			return nil, err
		}
		progress.Advance(check.Bytes)
	}
	return report, nil
}
