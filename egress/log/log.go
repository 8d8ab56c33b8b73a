// Package log is the embedded log: a destination on the gateway's own disk, for a
// site that has no core or wants its own copy.
//
// It holds each message once, in the order of its lane, because the sender's
// cursor is written in the same commit as the messages. It keeps them until its
// limit on size or age, and then drops the oldest. It is a buffer of its own, and
// asks for a folder that nothing else writes to.
package log

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
)

// Config is an egress of `type: log`.
type Config struct {
	// MaxSize bounds the log's files; the oldest messages make way for new ones.
	// The default is a quarter of the room that the disk has for it at start.
	MaxSize config.Size `yaml:"max_size"`

	// MaxAge is how long a message is kept after it is stored. The default is for
	// as long as there is room.
	MaxAge time.Duration `yaml:"max_age"`
}

// Check records what is wrong with the egress.
func (c *Config) Check(f config.Faults) {
	(&buffer.Config{MaxSize: c.MaxSize}).Check(f)
	if c.MaxAge != 0 && c.MaxAge < time.Second {
		f.At("max_age").Addf("must be a second or more; write it like 12h or 30d")
	}
}

// Dir returns the folder of the log with this name, in a gateway's data folder.
func Dir(data, name string) string { return filepath.Join(data, "log-"+name) }

// Options say where a log lives.
type Options struct {
	Dir          string
	SyncInterval time.Duration      // the gateway's, since the two share a disk
	Encryption   *buffer.Encryption // the gateway's too
	FS           buffer.FS          // the real disk if nil
	Log          *slog.Logger       // silent if nil
}

// The senders' lanes all go into this one, so that a reader has one order to follow.
const storedLane = message.Normal

// A Log is an egress.Destination.
type Log struct{ buffer *buffer.Buffer }

// New recovers the log in a folder, or creates it.
func New(cfg Config, opts Options) (*Log, error) {
	b, err := buffer.Open(buffer.Options{
		Dir: opts.Dir, FS: opts.FS, Log: opts.Log, Archive: true, MaxAge: cfg.MaxAge,
		Config: buffer.Config{MaxSize: cfg.MaxSize, SyncInterval: opts.SyncInterval, Encryption: opts.Encryption},
	})
	if err != nil {
		return nil, err
	}
	return &Log{b}, nil
}

// Hurry ends the spacing of syncs, for a gateway that is stopping.
func (l *Log) Hurry() { l.buffer.Hurry() }

// Close finishes what was sent, and unlocks the folder.
func (l *Log) Close() error { return l.buffer.Close() }

// Keys is buffer.Buffer.Keys for the log's own files.
func (l *Log) Keys() (current string, bytes map[string]int64) { return l.buffer.Keys() }

// Open resumes a lane after what the log holds of it.
func (l *Log) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s := &session{buffer: l.buffer, key: "cursor/" + lane.String()}

	// What the last session abandoned is still on its way to the disk.
	if err := l.buffer.Latest().Wait(ctx); err != nil {
		return nil, err
	}
	if err := s.Alive(ctx); err != nil {
		return nil, err
	}
	stored, found, err := l.buffer.Get(s.key)
	if found {
		s.held, err = message.ParseCursor(stored)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell what the log holds of the %v lane: %w; move the log's folder aside to start a new one", lane, err)
	}
	return s, nil
}

type session struct {
	buffer *buffer.Buffer
	key    string
	held   message.Cursor
}

var errDiskFull = errors.New("the log's disk is full; free some space, or lower this egress's max_size")

// Terms keep a batch small beside the log, which drops no less than a batch at a time.
func (s *session) Terms() egress.Terms {
	bytes := int(min(s.buffer.Stats().MaxSize/128, 1<<20))
	return egress.Terms{KeepsCursor: true, Cursor: s.held, Bytes: bytes, Messages: bytes / 256, InFlight: 4}
}

func (s *session) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	var writes buffer.Batch
	for i := range batch.Items {
		m := record(&batch.Items[i])
		writes.Append(storedLane, nil, &m)
	}
	writes.Put(s.key, batch.Cursor.Append(nil))
	receipt, err := s.buffer.TrySubmit(ctx, &writes)
	if errors.Is(err, buffer.ErrFull) {
		err = errDiskFull
	}
	return receipt.Wait, err
}

func (s *session) Alive(context.Context) error {
	stats := s.buffer.Stats()
	if stats.Failure == nil && stats.DiskFull {
		return errDiskFull
	}
	return stats.Failure
}

func (s *session) Close() {}

// record is an item as it is stored: its message, with the route's topic and key.
// If that changes the topic, the message's own goes first among the headers.
func record(item *egress.Item) message.Message {
	m := *item.Message
	if item.Topic != m.Topic {
		m.Headers = append([]message.Header{{Name: message.HeaderTopic, Value: m.Topic}}, m.Headers...)
	}
	m.Topic, m.Key = item.Topic, item.Key
	return m
}

// restore undoes record.
func restore(m *message.Message) *egress.Item {
	item := &egress.Item{Message: m, Topic: m.Topic, Key: m.Key}
	if len(m.Headers) > 0 && m.Headers[0].Name == message.HeaderTopic {
		m.Topic, m.Headers = m.Headers[0].Value, m.Headers[1:]
	}
	return item
}
