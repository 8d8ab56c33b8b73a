package buffer

import (
	"fmt"
	"strings"
	"time"

	"sluice/internal/config"
)

// Config is the `buffer` section.
type Config struct {
	// MaxSize bounds the buffer's files. The default is half of the room that the
	// disk has for it at start.
	MaxSize config.Size `yaml:"max_size"`

	// SyncInterval is the least time between syncs. It spares flash cards, and
	// delays acks without weakening them. The default is none.
	SyncInterval time.Duration `yaml:"sync_interval"`

	Lanes LanesConfig `yaml:"lanes"`

	// Encryption is of all that is written to disk. The default is none.
	Encryption *Encryption `yaml:"encryption"`
}

// LanesConfig holds each lane's settings.
type LanesConfig struct {
	Urgent LaneConfig `yaml:"urgent"`
	Normal LaneConfig `yaml:"normal"`
	Bulk   LaneConfig `yaml:"bulk"`
}

// LaneConfig is one lane's settings.
type LaneConfig struct {
	WhenFull WhenFull `yaml:"when_full"` // the default is to push back
}

// WhenFull is what a lane does when there is no room.
type WhenFull uint8

// The choices of WhenFull.
const (
	PushBack WhenFull = iota
	DropOldest
)

// UnmarshalText reads push_back or drop_oldest.
func (w *WhenFull) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "push_back":
		*w = PushBack
	case "drop_oldest":
		*w = DropOldest
	default:
		return fmt.Errorf("%q is not push_back or drop_oldest", text)
	}
	return nil
}

const (
	kib = 1 << 10
	mib = 1 << 20

	// MinSize is the least max_size.
	MinSize config.Size = 1_000_000

	maxSyncInterval = 10 * time.Second
)

// Check records what is wrong with the section.
func (c *Config) Check(f config.Faults) {
	c.Encryption.check(f.At("encryption"))
	if c.MaxSize != 0 && c.MaxSize < MinSize {
		f.At("max_size").Addf("%v is too small; the least is 1MB", c.MaxSize)
	}
	if c.SyncInterval < 0 || c.SyncInterval > maxSyncInterval {
		f.At("sync_interval").Addf("must be from 0 to %v, since every ack waits for it", maxSyncInterval)
	}
}
