package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/doctor"
	"sluice/internal/diagnosis"
)

func doctorCommand() *cobra.Command {
	var asJSON, strict bool
	var patience time.Duration
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, and that each egress can be reached and used",
		Long: `Check the ports, certificates, data folder, disk, clock and limit on open files, and
that each egress can be reached and used. It exits with 1 if anything fails.

It sends no message, and is safe beside a running gateway. Run it as the gateway's
user, and with the gateway's environment.`,
		Example: `  sluice doctor
  sudo -u sluice sluice doctor -c /etc/sluice/sluice.yaml --strict`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if patience <= 0 {
				return errors.New("--timeout must be above zero")
			}
			cfg, err := loadInForce(cmd)
			if err != nil {
				return err
			}
			began := time.Now()
			stop := showProgress(cmd.ErrOrStderr(), func() string {
				return fmt.Sprintf("waiting for answers: %s of at most %s", span(time.Since(began)), span(patience))
			})
			findings := doctor.Diagnose(cmd.Context(), cfg, patience)
			stop()
			if cmd.Context().Err() != nil {
				return errInterrupted
			}
			grades := map[diagnosis.Grade]int{}
			for _, f := range findings {
				grades[f.Grade]++
			}
			failures, warnings := count(grades[diagnosis.Failed], "failure"), count(grades[diagnosis.Warning], "warning")
			if w := cmd.OutOrStdout(); asJSON {
				err = printJSON(w, findings)
			} else {
				t := newTable(w, "RESULT", "OF", "FINDING")
				for _, f := range findings {
					t.row(f.Grade, f.Subject, f.Text)
				}
				t.end()
				fmt.Fprintf(w, "\n%d passed, %s, %s.\n", grades[diagnosis.Passed], warnings, failures)
			}
			if grades[diagnosis.Failed] > 0 {
				return errors.New("mend what failed, and run this again")
			} else if strict && grades[diagnosis.Warning] > 0 {
				return errors.New("--strict allows no warning")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVar(&strict, "strict", false, "exit with 1 on a warning too")
	cmd.Flags().DurationVar(&patience, "timeout", 20*time.Second, "how long to wait for the egresses")
	return cmd
}
