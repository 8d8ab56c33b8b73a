// Package log is the embedded log: a destination on the gateway's own disk, for a
// site that has no core or wants its own copy.
//
// It holds each message once, in the order of its lane, because the sender's
// cursor is written in the same commit as the messages. It drops them only at a
// limit on size or age that the config sets. With no limit on size it stops at a quarter
// of its disk, and messages wait. It is a buffer of its own, and asks for a folder that
// nothing else writes to.
package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
)

// Config is an egress of `type: log`.
type Config struct {
	// MaxSize bounds the log's files; the oldest messages make way for new ones.
	// By default nothing makes way: the log stops at a quarter of the room that the
	// disk has for it at start, and messages then wait.
	MaxSize config.Size `yaml:"max_size"`

	// MaxAge is how long a message is kept after it is stored. The default is for ever.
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
type Log struct {
	opts buffer.Options

	mu     sync.Mutex // guards the rest
	buffer *buffer.Buffer
	closed bool
}

// New recovers the log in a folder, or creates it.
func New(cfg Config, opts Options) (*Log, error) {
	l := &Log{opts: buffer.Options{
		Dir: opts.Dir, FS: opts.FS, Log: opts.Log, Archive: true, MaxAge: cfg.MaxAge,
		Config: buffer.Config{MaxSize: cfg.MaxSize, SyncInterval: opts.SyncInterval, Encryption: opts.Encryption},
	}}
	b, err := buffer.Open(l.opts)
	if err != nil {
		return nil, err
	}
	l.buffer = b
	return l, nil
}

func (l *Log) current() *buffer.Buffer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer
}

// recovered returns the log's buffer. One whose write or sync has failed is opened anew
// first, since only recovery can tell what the disk has.
func (l *Log) recovered() (*buffer.Buffer, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.buffer.Stats().Failure == nil {
		return l.buffer, nil
	}
	_ = l.buffer.Close() // it returns the failure, which the sessions have reported
	b, err := buffer.Open(l.opts)
	if err != nil {
		return nil, fmt.Errorf("recovering the log after a failed write: %w; check the disk", err)
	}
	l.buffer = b
	return b, nil
}

// Hurry ends the spacing of syncs, for a gateway that is stopping.
func (l *Log) Hurry() { l.current().Hurry() }

// Close finishes what was sent, and unlocks the folder.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return l.buffer.Close()
}

// Keys is buffer.Buffer.Keys for the log's own files.
func (l *Log) Keys() (current string, bytes map[string]int64) { return l.current().Keys() }

const (
	// warnFrom is how full a log that drops nothing is when it first says so.
	warnFrom = 0.75

	makeRoom = "set this egress's max_size, so that its oldest messages make way, or a shorter max_age"
)

// Warning says that the log is about to stop, well before it does.
func (l *Log) Warning() (what, advice string) {
	lane := l.current().Stats().Lanes[storedLane]
	if l.opts.Config.MaxSize != 0 || float64(lane.Bytes) < warnFrom*float64(lane.Limit) {
		return "", ""
	}
	return fmt.Sprintf("the log is %d%% full, and stops at %v", min(100, 100*lane.Bytes/lane.Limit), config.Size(lane.Limit)), makeRoom
}

// Open resumes a lane after what the log holds of it.
func (l *Log) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	b, err := l.recovered()
	if err != nil {
		return nil, err
	}
	s := &session{buffer: b, key: "cursor/" + lane.String()}

	// What the last session abandoned is still on its way to the disk.
	if err := b.Latest().Wait(ctx); err != nil {
		return nil, err
	}
	if err := s.Alive(ctx); err != nil {
		return nil, err
	}
	stored, found, err := b.Get(s.key)
	if found {
		s.cursor, err = message.ParseCursor(stored)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell what the log holds of the %v lane: %w; move the log's folder aside to start a new one", lane, err)
	}
	return s, nil
}

type session struct {
	buffer *buffer.Buffer
	key    string
	cursor message.Cursor
}

var (
	errDiskFull = errors.New("the log's disk is full; free some space, or set a max_size for this egress that fits")
	errFull     = errors.New("the log has reached a quarter of its disk, and drops nothing unasked; " + makeRoom)
)

// Terms keep a batch small beside the log, which drops no less than a batch at a time.
func (s *session) Terms() egress.Terms {
	bytes := int(min(s.buffer.Stats().MaxSize/128, 1<<20))
	return egress.Terms{KeepsCursor: true, Cursor: s.cursor, Bytes: bytes, Messages: bytes / 256, InFlight: 4}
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
		err = cmp.Or(s.Alive(ctx), errFull)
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
	m.Topic, m.Key, m.Hop = item.Topic, item.Key, message.Hop{}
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
