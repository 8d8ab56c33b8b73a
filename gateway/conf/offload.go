package conf

import (
	"slices"

	"sluice/egress"
	"sluice/internal/config"
)

// OffloadBucket returns the egress whose bucket takes the named one's large payloads, if any does.
func (c *Config) OffloadBucket(name string) (bucket Section, found bool) {
	for _, s := range c.Sections() {
		if s.Settings.Offloads()[name] > 0 {
			return s, true
		}
	}
	return Section{}, false
}

// Offload returns where the named egress's large payloads go.
func (c *Config) Offload(name string) (egress.Offload, error) {
	bucket, found := c.OffloadBucket(name)
	if !found {
		return egress.Offload{}, nil
	}
	store, err := bucket.Settings.Archive()
	return egress.Offload{Above: int(bucket.Settings.Offloads()[name]), Store: store}, err
}

func (c *Config) checkOffloads(f config.Faults) {
	names, buckets := c.names("egress"), map[string]string{}
	for _, bucket := range c.Sections() {
		for name := range bucket.Settings.Offloads() {
			at := f.At(bucket.Name, "offload", name)
			if !slices.Contains(names, name) {
				at.Addf("no egress named %q%s", name, config.Suggest(name, names))
			} else if other, taken := buckets[name]; taken {
				at.Addf("%s also takes this egress's large payloads; keep one of the two", other)
			}
			buckets[name] = bucket.Name
		}
	}
}
