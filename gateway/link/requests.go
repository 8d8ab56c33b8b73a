package link

import (
	"slices"
	"time"

	"sluice/internal/link"
	"sluice/internal/message"
)

// The requests by which an edge changes hub, and a chain keeps its messages. Their bodies are JSON.
const (
	// RequestAside asks a hub which messages of a stretch it has parked or made dead letters.
	RequestAside = "aside"
	// RequestHealth asks a hub which of its egresses cannot deliver.
	RequestHealth = "health"
	// RequestFinish has a hub take no more batches on this link, and pass on those that it has.
	RequestFinish = "finish"
	// RequestElsewhere tells a hub the name of the one that has this site's link.
	RequestElsewhere = "elsewhere"
	// RequestTaken asks a hub for the Fingerprints of the last commands that this site took from it.
	RequestTaken = "taken"
	// RequestLeave is the hub's: it is stopping, and the edge is to finish and close the link.
	RequestLeave = "leave"
	// RequestBeyond asks a hub for an egress.Survey of itself and the sites that its links lead to. Its body is an egress.Search.
	RequestBeyond = "beyond"
	// RequestFlush passes on an egress.Flush. The answer is a cursor, as it is stored.
	RequestFlush = link.RequestFlush
	// RequestLoosen is the hub's: it may call a message delivered that is still on its way. See egress.Loosen.
	RequestLoosen = "loosen"
)

// VisitEvery is how often an edge visits its standby hubs, at the least.
const VisitEvery = time.Hour

// A Stretch is places of one run of a lane, both ends included.
type Stretch struct {
	Lane message.Lane `json:"lane"`
	Run  uint64       `json:"run,string"`
	From uint64       `json:"from"`
	To   uint64       `json:"to"`
}

// Aside answers RequestAside, for the start of a Stretch.
type Aside struct {
	Places map[string][]uint64 `json:"places,omitempty"` // by egress, rising
	To     uint64              `json:"to"`               // how far the answer goes
}

// A HealthQuery is the body of RequestHealth.
type HealthQuery struct {
	// UntilStalled keeps the answer back until an egress that this site uses is stalled.
	UntilStalled bool `json:"until_stalled,omitempty"`
}

// Health answers RequestHealth. Its lists name egresses.
type Health struct {
	Used    []string `json:"used,omitempty"`    // this site's messages have gone to them
	Stalled []string `json:"stalled,omitempty"` // they have failed for some seconds
	Unready []string `json:"unready,omitempty"` // they have failed, or have yet to connect
	Paused  []string `json:"paused,omitempty"`

	// Behind says that the hub would need more than a moment to pass on this site's messages.
	Behind bool `json:"behind,omitempty"`
}

// Finished answers RequestFinish with all that the hub will ever store from this link.
type Finished struct {
	Stored [message.Lanes]message.Cursor `json:"stored"`
	Back   [message.Lanes]Handback       `json:"back"`
}

// A Handback says which egresses still need the messages of a run, above one place and up
// to another. The zero Handback is of no message.
type Handback struct {
	Run   uint64 `json:"run,string"`
	After uint64 `json:"after,omitempty"`
	To    uint64 `json:"to,omitempty"`
	// From has the first place that each egress needs. Those that it does not name have had all.
	From map[string]uint64 `json:"from,omitempty"`
	// Knows names all of the hub's egresses. It gave each a message that was meant for any other.
	Knows []string `json:"knows,omitempty"`
}

// Narrow returns which of the egresses need a message, and whether any does. An empty list is all.
func (h *Handback) Narrow(mark message.Mark, egresses []string) (only []string, needed bool) {
	if mark.Run != h.Run || mark.Place <= h.After || mark.Place > h.To {
		return egresses, true
	}
	if len(h.Knows) > 0 && Overlap(egresses, h.Knows) < len(egresses) {
		egresses = nil
	}
	for name, from := range h.From {
		if from <= mark.Place && (len(egresses) == 0 || slices.Contains(egresses, name)) {
			only = append(only, name)
		}
	}
	slices.Sort(only)
	return only, len(only) > 0
}

// Overlap counts the names that are in both lists.
func Overlap(names, others []string) (n int) {
	for _, name := range names {
		if slices.Contains(others, name) {
			n++
		}
	}
	return n
}

// Union returns the names of both, and never changes either.
func Union(names, more []string) []string {
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(slices.Clip(names), name)
		}
	}
	return names
}
