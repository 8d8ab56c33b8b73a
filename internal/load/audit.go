package load

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Ledger is what a fleet sent, and which of that was acknowledged.
type Ledger struct {
	Sent, Acked int

	size     int
	accounts map[string]account
}

type account struct {
	sent    int
	unacked []span // in order
}

// A span is the numbers from first up to, and without, end.
type span struct{ first, end int }

// An Audit compares what arrived with a ledger. It is one goroutine's.
type Audit struct {
	ledger   *Ledger
	arrivals map[string]*arrivals
	found    Report
	expected []byte
}

type arrivals struct {
	seen    []bool
	highest int
}

// A Report is what an audit found.
type Report struct {
	Acked      int
	Arrived    int      // all payloads, whatever was wrong with them
	Lost       int      // acknowledged, and did not arrive
	Duplicated int      // arrivals after a message's first
	Reordered  int      // first arrivals after a later message of the same device
	Foreign    int      // not, byte for byte, anything that the fleet sent
	Examples   []string // the first few faults
}

// Audit starts an audit.
func (l *Ledger) Audit() *Audit {
	a := &Audit{ledger: l, arrivals: map[string]*arrivals{}, found: Report{Acked: l.Acked}}
	for name, account := range l.accounts {
		a.arrivals[name] = &arrivals{seen: make([]bool, account.sent)}
	}
	return a
}

// Check audits payloads that are all at hand.
func (l *Ledger) Check(payloads []string) Report {
	a := l.Audit()
	for _, p := range payloads {
		a.Add([]byte(p))
	}
	return a.Report()
}

// Add takes the next payload that arrived. Only the order within a device matters.
func (a *Audit) Add(payload []byte) {
	r := &a.found
	r.Arrived++
	name, seq := identify(payload)
	device := a.arrivals[string(name)]
	a.expected = AppendPayload(a.expected[:0], string(name), seq, a.ledger.size)
	switch {
	case device == nil || seq < 0 || seq >= len(device.seen) || !bytes.Equal(payload, a.expected):
		r.note(&r.Foreign, "%.60q was never sent", payload)
		return
	case device.seen[seq]:
		r.note(&r.Duplicated, "%s #%d came again", name, seq)
	case seq < device.highest:
		r.note(&r.Reordered, "%s #%d came after #%d", name, seq, device.highest)
	}
	device.seen[seq], device.highest = true, max(device.highest, seq)
}

// Report sums up what has been added so far.
func (a *Audit) Report() Report {
	r := a.found
	r.Examples = slices.Clone(r.Examples)
	for _, name := range slices.Sorted(maps.Keys(a.arrivals)) {
		seq, seen := 0, a.arrivals[name].seen
		for _, excused := range a.ledger.accounts[name].unacked {
			for ; seq < excused.first; seq++ {
				if !seen[seq] {
					r.note(&r.Lost, "%s #%d was acknowledged and never came", name, seq)
				}
			}
			seq = excused.end
		}
	}
	return r
}

func (r *Report) note(count *int, format string, args ...any) {
	*count++
	if *count <= 3 {
		r.Examples = append(r.Examples, fmt.Sprintf(format, args...))
	}
}

// Err is nil if every acknowledged message arrived once and in order, and there
// was at least one.
func (r Report) Err() error {
	if r.Acked > 0 && r.Lost+r.Duplicated+r.Reordered+r.Foreign == 0 {
		return nil
	}
	return fmt.Errorf("the audit failed: %s", strings.Join(append([]string{r.String()}, r.Examples...), "; "))
}

func (r Report) String() string {
	return fmt.Sprintf("%d acknowledged, %d arrived: %d lost, %d duplicated, %d reordered, %d foreign",
		r.Acked, r.Arrived, r.Lost, r.Duplicated, r.Reordered, r.Foreign)
}
