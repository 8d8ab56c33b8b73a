package egress

import "sluice/buffer"

// Notes are what an adapter must remember of its receiver across a restart. They are
// state keys of the egress, and go when it is forgotten.
type Notes struct {
	Buffer *buffer.Buffer
	Egress string
}

func (n Notes) key(name string) string { return stored(n.Egress, "notes/"+name) }

// Get returns nil if there is no such note.
func (n Notes) Get(name string) ([]byte, error) {
	value, _, err := n.Buffer.Get(n.key(name))
	return value, err
}

// Put returns once all the notes are synced.
func (n Notes) Put(notes map[string][]byte) error {
	var batch buffer.Batch
	for name, value := range notes {
		batch.Put(n.key(name), value)
	}
	return write(n.Buffer, &batch)
}
