package egress

import "context"

// An Onward is a Destination that is another site, which may in turn be waiting for this one.
type Onward interface {
	// Addresses returns those at which that site may be.
	Addresses() []string

	// Up reports whether it has a link.
	Up() bool

	// OnlyHub names that site, if it can be no other and has ever answered.
	OnlyHub() string

	// Beyond surveys that site and those that links now lead to from there, as far as they answer.
	Beyond(ctx context.Context, q Search) Survey
}

// A Search follows links from site to site.
type Search struct {
	Passed []string `json:"passed"` // the sites that it has been to, which it leaves out
	// Full has it end before a site whose lanes have room.
	Full bool `json:"full,omitempty"`
}

// A Survey is what a Search has found.
type Survey struct {
	Sites   []string `json:"sites,omitempty"`
	Ring    bool     `json:"ring,omitempty"`    // two or more of them in a row lead back to where it began
	Full    bool     `json:"full,omitempty"`    // one of those is full
	Stalled bool     `json:"stalled,omitempty"` // messages wait for an egress that is failing or paused
}

// Onward returns the loop's destination if it is one, or else nil.
func (l *Loop) Onward() Onward {
	onward, _ := l.opts.Destination.(Onward)
	return onward
}
