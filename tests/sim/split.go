package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// A splitting is what the ruling sites' routes split messages into, if anything. Items that are "none" are dropped.
type splitting string

const (
	inTwo      splitting = "in two"       // the payload, and a list of it
	eachItsOwn splitting = "each its own" // each config has its own names, and splits all, some or none, into items that end with the payload
)

func (w *world) drawSplitting() {
	if w.split = pick(w.rng, inTwo, eachItsOwn); w.cleanStops {
		w.split = inTwo
	}
	w.idsDiffer = w.split == eachItsOwn
	for _, s := range []*sink{w.core.sink, w.hook} {
		if s != nil && w.split == inTwo {
			s.seconds = w.newSink(s.name+"'s second items", "")
			s.seconds.atLeastOnce = s.atLeastOnce
		}
	}
}

func splitInto(items string) string {
	return fmt.Sprintf(`{replace: {items: '%s'}}, {split: {field: items}}, {drop: 'payload == "none"'}`, items)
}

func isSecondItem(payload []byte) bool { return bytes.HasPrefix(payload, []byte(`["`)) }

// unwrap undoes what a rule that splits has made of a payload.
func unwrap(payload []byte) []byte {
	if isSecondItem(payload) {
		payload = payload[1 : len(payload)-1]
	}
	var text string
	if bytes.HasPrefix(payload, []byte(`"`)) && json.Unmarshal(payload, &text) == nil {
		return []byte(text)
	}
	return payload
}
