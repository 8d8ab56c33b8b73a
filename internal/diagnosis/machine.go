package diagnosis

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// earliestYear is before this code was written, so a clock that reads less has lost the date.
	earliestYear = 2025

	fewDescriptors = 4096
)

// Clock checks the date, and that something keeps it right.
func Clock(r *Report, now time.Time) {
	date := now.UTC().Format(time.RFC3339)
	switch synced, err := clockSynced(); {
	case now.Year() < earliestYear:
		r.Failf("it reads %s, which messages would carry and certificates be judged by; set it, and run an NTP client", date)
	case err != nil:
		r.Skipf("it reads %s, and this system does not tell whether it is synchronized; compare it with another", date)
	case !synced:
		r.Warnf("it reads %s and is not synchronized, so messages' times may drift; run an NTP client, such as chrony", date)
	default:
		r.Passf("it reads %s and is synchronized", date)
	}
}

// Descriptors checks the limit on open files, which Go has raised as far as it may.
func Descriptors(r *Report) {
	var limit unix.Rlimit
	switch {
	case !r.OK(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)):
	case limit.Cur < fewDescriptors:
		r.Warnf("this shell allows %d, and each connection takes one; raise `ulimit -Hn`, or LimitNOFILE for a service", limit.Cur)
	default:
		r.Passf("this shell allows %d, and each connection takes one", limit.Cur)
	}
}
