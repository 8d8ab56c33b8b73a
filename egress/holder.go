package egress

// A Holder is a Destination that keeps batches back by its own settings, as on a metered line.
// That is no failure, and its backlog is no sign that it cannot keep up.
type Holder interface {
	// Held says why a batch waits now, or returns "".
	Held() string
}

// An Interrupter is a Holder's Session.
type Interrupter interface {
	// Interrupt has a Send that is only waiting return at once. The loop calls it as it stops reading.
	Interrupt()
}

func heldBy(d Destination) string {
	if holder, ok := d.(Holder); ok {
		return holder.Held()
	}
	return ""
}
