package message

// Clears reports whether the message takes away the value that its topic or key had: it is
// an empty retained message, or a tombstone.
func (m *Message) Clears() bool { return m.Tombstone || m.Retain && len(m.Payload) == 0 }
