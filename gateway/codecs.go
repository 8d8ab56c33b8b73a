package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/ingress"
	"sluice/internal/message"
	"sluice/routing/codec"
)

// codecs returns what codecs may use of this site.
func (g *Gateway) codecs() codec.Env {
	return codec.Env{
		Load:     g.buffer.Get,
		Retained: g.broker.RetainedPayload,
		Save: func(ctx context.Context, key string, value []byte) error {
			var batch buffer.Batch
			batch.Put(key, value)
			return g.buffer.Write(ctx, &batch)
		},
	}
}

// rulesIngress is what a message that a rule publishes has come in by.
const rulesIngress = "rules"

// rulesPublisher returns the way in for what rules publish, such as a request for a rebirth. It
// never waits for room: the rule's own input may hold that, and the rule will ask again.
func (g *Gateway) rulesPublisher() func(context.Context, *message.Message) {
	input := sync.OnceValue(func() *ingress.Input { return g.gate.Input(rulesIngress) })
	return func(ctx context.Context, m *message.Message) {
		p := input().Publisher("")
		defer p.Discard()
		err := p.Add(m)
		if err == nil {
			_, err = p.TrySubmit(ctx)
		}
		if err != nil && ctx.Err() == nil {
			input().Refused(err, "topic", m.Topic)
		}
	}
}

// tableInterval is the time between two looks at the files that routes look up in.
const tableInterval = 500 * time.Millisecond

// A tableFile is what is known of a table's file.
type tableFile struct {
	last os.FileInfo // nil if it could not be found
	read bool        // since it last changed
}

// changedAndStill reports, once, that a file has changed and then stayed the same for an interval. One that is
// still being written would be a table with rows missing.
func (f *tableFile) changedAndStill(path string) bool {
	now, _ := os.Stat(path) // reading it says what is wrong
	same := now == nil && f.last == nil ||
		now != nil && f.last != nil && os.SameFile(now, f.last) && now.Size() == f.last.Size() && now.ModTime().Equal(f.last.ModTime())
	due := same && !f.read
	f.last, f.read = now, same
	return due
}

// watchTables makes new versions of the routes whose tables have changed, until ctx ends.
func (g *Gateway) watchTables(ctx context.Context) {
	files := map[string]*tableFile{}
	for tick := time.Tick(tableInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		for path := range g.Config().Table().Tables() {
			if files[path] == nil {
				files[path] = new(tableFile)
			}
			if !files[path].changedAndStill(path) {
				continue
			}
			if err := g.readTable(path); err != nil && ctx.Err() == nil {
				g.log.Warn("cannot read a table again, so routes go on with the rows that they have", "file", path, "cause", err)
			}
		}
	}
}

// readTable is a reload that takes nothing from the config's file, which may be half edited.
func (g *Gateway) readTable(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, codec.MaxTable+1))
	if err != nil {
		return err
	}
	done, err := g.beginChange()
	if err != nil {
		return err
	}
	defer done()
	cfg := g.Config()
	if had, used := cfg.Table().Tables()[path]; !used || bytes.Equal(had, data) {
		return nil
	}
	if g.draining.Load() {
		return errors.New("the gateway is draining")
	}
	err = g.reload(new(status.Reload), func() (*conf.Config, error) {
		table, err := cfg.Table().WithTables(map[string][]byte{path: data})
		return cfg.WithTable(table), err
	})
	if err == nil {
		g.log.Info("read a table again", "file", path)
	}
	return err
}
