package buffer

import (
	"fmt"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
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

// A budget divides max_size, so that no one use can take the room that another
// needs to make progress.
type budget struct {
	total   int64
	segment [logCount]int64      // the size of a new segment
	commit  int64                // batches wait for the next commit once one holds this much
	lanes   [message.Lanes]int64 // a lane is full when all lanes together hold this much
	drops   [message.Lanes]bool
	relay   int64 // what a batch from another site may use beyond that
	queues  int64 // live bytes in the store, for Room
	store   int64 // the same, for ReserveRoom
	ballast int64 // held back against the day that something else fills the disk
}

func newBudget(opts Options, available int64) budget {
	total := int64(opts.Config.MaxSize)
	if total == 0 {
		if total = available / 2; opts.Archive {
			total /= 2 // the gateway's own buffer may take its half of the same disk
		}
		total = max(total, int64(MinSize))
	}
	segment := min(max(total/128, 16*kib), 32*mib)
	storeSegment := min(segment, 8*mib)
	g := budget{
		total: total, segment: [logCount]int64{segment, segment, segment, storeSegment},
		commit: min(segment, 4*mib), relay: 3 * segment, store: min(total/16, 512*mib), ballast: 2 * storeSegment,
	}
	g.queues = g.store / 4 * 3

	// Every log has a preallocated tail, and the store has garbage until it is compacted.
	shared := total - g.ballast - int64(message.Lanes)*segment - 3*storeSegment
	if opts.Archive {
		for lane := range message.Lanes {
			g.lanes[lane], g.drops[lane] = shared, opts.Config.MaxSize != 0
		}
		return g
	}
	shared -= g.store/2*5 + g.relay
	urgentReserve := total / 25
	lanes := opts.Config.Lanes
	g.lanes = [...]int64{shared, shared - urgentReserve, shared - urgentReserve}
	g.drops = [...]bool{lanes.Urgent.WhenFull == DropOldest, lanes.Normal.WhenFull == DropOldest, lanes.Bulk.WhenFull == DropOldest}
	return g
}
