package routing

import (
	"sluice/internal/message"
)

var sampleRule = stepKind("sample", "sample passes one in so many of a key's messages.", compileSample)

// Sample passes a key's first message, and then one in Every.
type Sample struct {
	Keyed
	Every int `yaml:"every"`
}

func compileSample(settings *Sample, c *compilation) *Step {
	if settings.Every < 1 {
		c.faults.At("every").Addf("say how many messages give one, as in every: 10")
	}
	s, keys := c.keyed(settings.Keyed)
	s.Logic = &sampler{keys: keys, every: int64(settings.Every)}
	return s
}

type sampler struct {
	forgetful
	keys  keyer
	every int64
}

// sampled is how many of a key's messages have come since, and with, the last that passed.
type sampled int64

func (n sampled) Append(b []byte) []byte { return appendVarints(b, int64(n)) }

func (*sampler) Decode(f *message.Fields) State { return sampled(readCount(f)) }

func (s *sampler) Take(t Turn, m *message.Message) error {
	_, id, err := s.keys.of(m)
	if err != nil {
		return err
	}
	seen, _ := t.Get(id).(sampled)
	seen %= sampled(s.every)
	t.Put(id, seen+1, Plan{})
	if seen == 0 {
		t.Pass(m)
	} else {
		t.Drop()
	}
	return nil
}
