package egress

// A Warner is a Destination that can see trouble coming while it still delivers.
type Warner interface {
	// Warning returns what needs a person and what to do about it, or nothing.
	Warning() (what, advice string)
}

// A Warning is a Warner's, as status shows it.
type Warning struct {
	What   string `json:"what"`
	Advice string `json:"advice"`
}

func warningOf(d Destination) (w Warning) {
	if warner, ok := d.(Warner); ok {
		w.What, w.Advice = warner.Warning()
	}
	return w
}
