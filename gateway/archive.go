package gateway

import (
	"context"
	"maps"
	"slices"
	"time"

	"sluice/egress"
	"sluice/internal/config"
)

// An Archive is an egress's bucket, apart from its delivery.
type Archive interface {
	egress.PayloadStore
	// Read visits a site's messages, or every site's, from at least since until at least until.
	Read(ctx context.Context, site string, since, until time.Time, visit func(*egress.Item) error) error
}

// archiveSettings are those of an egress that has an Archive. The small build has none.
type archiveSettings interface {
	offloads() map[string]config.Size
	archive() (Archive, error)
}

// Archive opens the bucket of the named egress. It is nil if that has none.
func (c *Config) Archive(name string) (Archive, error) {
	if settings, ok := c.Egress[name].Settings.(archiveSettings); ok {
		return settings.archive()
	}
	return nil, nil
}

// OffloadBucket names the egress whose bucket takes the named one's large payloads, if any does.
func (c *Config) OffloadBucket(name string) string {
	for bucket, e := range c.Egress {
		if settings, ok := e.Settings.(archiveSettings); ok && settings.offloads()[name] > 0 {
			return bucket
		}
	}
	return ""
}

// offloadFor returns where the named egress's large payloads go.
func (c *Config) offloadFor(name string) (egress.Offload, error) {
	settings, ok := c.Egress[c.OffloadBucket(name)].Settings.(archiveSettings)
	if !ok {
		return egress.Offload{}, nil
	}
	store, err := settings.archive()
	return egress.Offload{Above: int(settings.offloads()[name]), Store: store}, err
}

func (c *Config) checkOffloads(f config.Faults) {
	names, buckets := c.names("egress"), map[string]string{}
	for _, bucket := range slices.Sorted(maps.Keys(c.Egress)) {
		settings, ok := c.Egress[bucket].Settings.(archiveSettings)
		if !ok {
			continue
		}
		for name := range settings.offloads() {
			at := f.At(bucket, "offload", name)
			if !slices.Contains(names, name) {
				at.Addf("no egress named %q%s", name, config.Suggest(name, names))
			} else if other, taken := buckets[name]; taken {
				at.Addf("%s also takes this egress's large payloads; keep one of the two", other)
			}
			buckets[name] = bucket
		}
	}
}
