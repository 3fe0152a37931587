package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// The states of a finding.
const stateOK, stateWarning, stateProblem = "ok", "warning", "problem"

func (p *program) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "doctor", Short: "Check the cluster, and say what would mend each finding", Args: arguments(0, 0),
		Long: `Check the nodes, quorum, replicas, disks, clocks, versions, settings, security, transactions, dead
letters and readers. Then dial each address that the cluster would give a client on this machine,
and check that the right node answers there. It changes nothing, and needs no quorum.

Exits with 8 if it finds a problem, and otherwise with 0, also after warnings.`,
	}
	patience := patienceFlag(command)
	strict := command.Flags().Bool("strict", false, "exit with 8 after a warning too")
	noDial := command.Flags().Bool("no-dial", false, "do not check the advertised addresses")
	command.RunE = func(command *cobra.Command, _ []string) error {
		report, err := p.diagnosis.Doctor(command.Context(), &pb.DoctorRequest{Patience: patience.duration})
		if err != nil {
			return err
		} else if !*noDial {
			dialled := p.checkAddresses(command.Context(), report.GetAddresses())
			report.Checks, report.State = append(report.Checks, dialled), worseState(report.GetState(), dialled.GetState())
		}
		p.show(report, func() { p.showChecks(report.GetChecks()) })
		found := map[string]int{}
		for _, check := range report.GetChecks() {
			for _, finding := range check.GetFindings() {
				found[finding.GetState()]++
			}
		}
		if found[stateProblem] > 0 || *strict && found[stateWarning] > 0 {
			return unhealthyError{fmt.Errorf("found %s and %s", count(found[stateProblem], "problem"), count(found[stateWarning], "warning"))}
		}
		return nil
	}
	return command
}

func worseState(a, b string) string {
	if a == stateProblem || b == stateOK {
		return a
	}
	return b
}

func (p *program) showChecks(checks []*pb.HealthCheck) {
	rows := [][]string{{"CHECK", "STATE", "SUMMARY"}}
	for _, check := range checks {
		rows = append(rows, row(check.GetName(), check.GetState(), check.GetSummary()))
	}
	p.table(rows)
	for _, state := range []string{stateProblem, stateWarning} {
		for _, check := range checks {
			for _, finding := range check.GetFindings() {
				if finding.GetState() == state {
					p.printf("\n")
					p.sentence("%s: %s", strings.ToUpper(state), finding.GetSentence())
					p.showRemedies("    ", finding.GetRemedies())
				}
			}
		}
	}
}
