package routing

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
	return c.keyed(settings.Keyed)
}
