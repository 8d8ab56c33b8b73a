package status

import (
	"fmt"
	"regexp"
	"strings"

	"sluice/routing"
)

// A Kind is a place where messages wait.
type Kind string

// The kinds of backlog.
const (
	InStage   Kind = "stage" // for a route's rules to read them
	Held      Kind = "held"  // in a window or a delay
	InLanes   Kind = "lanes" // for an egress
	Parked    Kind = "parked"
	Dead      Kind = "dead"
	Commands  Kind = "commands" // for sites
	InSession Kind = "session"  // for a local subscriber
)

// Waiting is one backlog.
type Waiting struct {
	Kind    Kind   `json:"kind"`
	Egress  string `json:"egress"`          // or a route's stage
	Route   string `json:"route"`           // empty unless they are in the lanes
	Rule    string `json:"rule,omitempty"`  // that holds them
	Topic   string `json:"topic,omitempty"` // that they are parked for
	Backlog uint64 `json:"backlog"`         // in the lanes, the egress's by all its routes

	// Commands means that Egress is a link ingress, and Backlog what it has queued for sites.
	Commands bool `json:"commands,omitempty"`

	Refs []string `json:"-"` // the versions of routes that they name in the lanes
}

// Stranded is the messages that wait for something which the config does not have.
type Stranded struct {
	Name     string `json:"name"` // of an egress, a link ingress or a route's stage
	Messages uint64 `json:"messages"`
	Commands bool   `json:"commands,omitempty"` // it is a link ingress
}

// What says so in a clause.
func (s Stranded) What() string {
	lacking := fmt.Sprintf("egress %q", s.Name)
	if route, staged := strings.CutPrefix(s.Name, routing.StagePrefix); staged {
		lacking = fmt.Sprintf("a rule of route %q", route)
	} else if s.Commands {
		lacking = fmt.Sprintf("link ingress %q", s.Name)
	}
	return fmt.Sprintf("%s is not in the config, but messages wait for it (%d)", lacking, s.Messages)
}

// Advice says what to do, in a clause that ends with a command.
func (s Stranded) Advice() string {
	return "put it back until they are delivered, or stop Sluice and give them up with: sluice buffer release " + ShellWord(s.Name)
}

func (s Stranded) String() string { return s.What() + "; " + s.Advice() }

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

// ShellWord quotes text for a command that an operator may paste.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// RouteOf returns the route that has a lineage, and its name.
func (s *Status) RouteOf(lineage string) (string, Route) {
	for name, r := range s.Routes {
		if r.Lineage == lineage {
			return name, r
		}
	}
	return lineage, Route{}
}

// PartStranded is the Part of a Finding about Stranded messages.
const PartStranded = "stranded"

func (all *findings) ofBacklogs(s *Status) {
	for _, stranded := range s.Stranded {
		all.add(true, Finding{Level: Warning, Part: PartStranded, Name: stranded.Name, What: stranded.What(), Advice: "the buffer can fill up behind them; " + stranded.Advice()})
	}
	each(s.Routes, func(name string, r Route) {
		all.add(r.Unusable != "", Finding{
			Level: Warning, Part: "routes", Name: name, Cause: r.Unusable,
			What:   fmt.Sprintf("route %s has an earlier version that cannot be applied", name),
			Advice: "messages that need it become dead letters; mend the cause, restart, and retry them",
		})
	})
}
