// Package diagnosis is what `sluice doctor` finds, and its checks of the machine itself.
package diagnosis

import (
	"fmt"
)

// A Grade says what a check came to.
type Grade string

// The grades.
const (
	Passed  Grade = "ok"
	Skipped Grade = "skip" // it cannot be known without disturbing something
	Warning Grade = "warn" // messages will flow, less safely or not for long
	Failed  Grade = "FAIL"
)

// A Finding is one check's result. Unless that passed, its text ends with what to do.
type Finding struct {
	Grade   Grade  `json:"grade"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// A Report gathers the findings about one subject, for one goroutine.
type Report struct {
	Subject  string
	Findings []Finding

	// These are for a type's Diagnose.
	Site, Name string
	Topics     []string // that routes send to it, as far as no message decides them
	Live       bool     // a running gateway may be connected to it
}

func (r *Report) add(grade Grade, format string, args []any) {
	r.Findings = append(r.Findings, Finding{grade, r.Subject, fmt.Sprintf(format, args...)})
}

// Passf records what is as it should be.
func (r *Report) Passf(format string, args ...any) { r.add(Passed, format, args) }

// Skipf records what could not be checked.
func (r *Report) Skipf(format string, args ...any) { r.add(Skipped, format, args) }

// Warnf records a weakness.
func (r *Report) Warnf(format string, args ...any) { r.add(Warning, format, args) }

// Failf records what would keep messages from flowing.
func (r *Report) Failf(format string, args ...any) { r.add(Failed, format, args) }

// OK reports whether err is nil, and records it as a failure if not.
func (r *Report) OK(err error) bool {
	if err != nil {
		r.Failf("%v", err)
	}
	return err == nil
}
