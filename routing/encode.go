package routing

import (
	"encoding/json"

	"sluice/internal/config"
	"sluice/routing/codec"
)

// An Encoder is a destination's compiled encode. Render only names it, since encoding may have to wait.
type Encoder struct {
	*codec.Encoder
	id string
}

func (r *Route) compileEncoder(settings *codec.Encoding, f config.Faults) *Encoder {
	if settings == nil {
		return nil
	}
	read := func(path string) ([]byte, error) { return r.readFile(afterRules, path, false) }
	shape, _ := json.Marshal(settings) // texts and truth values, with secrets hidden
	return &Encoder{codec.NewEncoder(settings, codec.Setup{Faults: f, ReadFile: read}), digest(string(shape))}
}

// ID is the same for encoders that have the same settings, and empty for none.
func (e *Encoder) ID() string {
	if e == nil {
		return ""
	}
	return e.id
}
