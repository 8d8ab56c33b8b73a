package s3

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"sluice/egress"
	"sluice/internal/message"
)

const (
	parallelPuts    = 8
	probeInterval   = time.Minute // requests are paid for
	manifestVersion = 1
	maxManifest     = 64 << 20
	suffix          = ".ndjson.zst"
	dayLayout       = "date=2006-01-02/"
	hourLayout      = dayLayout + "hour=15/"
)

var siteNames = message.Naming{Allowed: message.Plain, MaxBytes: 128}

// A line is one message in an object.
type line struct {
	egress.Record
	Client string `json:"client,omitempty"`
	QoS    byte   `json:"qos,omitempty"`
	Retain bool   `json:"retain,omitempty"`
}

// A manifest is a lane's cursor. A batch can be several objects, which S3 cannot store
// as one, so the manifest is written first and names them. The next session sees which
// exist, and leaves out what those hold. No key is written twice, so a request that was
// given up on and lands late can repeat messages, but cannot replace any.
type manifest struct {
	Version int            `json:"version"`
	Stamp   int64          `json:"stamp"` // of the batch; it rises whatever the clock does
	Before  message.Cursor `json:"before"`
	After   message.Cursor `json:"after"` // holds once every object exists
	Objects []object       `json:"objects"`
}

// An object has every item of its folder from one mark to another.
type object struct {
	Key   string `json:"key"`
	Run   uint64 `json:"run"`
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

func (o object) covers(mark message.Mark) bool {
	return o.Run == mark.Run && o.First <= mark.Place && mark.Place <= o.Last
}

type session struct {
	*Bucket
	name     string // of the writer's lane
	held     message.Cursor
	stamp    int64
	landed   []object // of a batch that failed
	heard    time.Time
	attempts *egress.Attempts
}

// Open resumes a lane after what the bucket holds of it.
func (b *Bucket) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s := b.newSession(b.site, lane)
	m, err := s.readManifest(ctx)
	if err != nil {
		return nil, err
	}
	exists := make([]bool, len(m.Objects))
	var asking errgroup.Group
	asking.SetLimit(parallelPuts)
	for i, o := range m.Objects {
		asking.Go(func() (err error) {
			exists[i], err = b.has(ctx, o.Key)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	s.held, s.stamp = m.After, m.Stamp
	for i, o := range m.Objects {
		if exists[i] {
			s.landed = append(s.landed, o)
		} else {
			s.held = m.Before
		}
	}
	return s, nil
}

func (b *Bucket) newSession(site string, lane message.Lane) *session {
	return &session{Bucket: b, name: site + "." + b.writer + "." + lane.String(), heard: time.Now(), attempts: &b.lanes[lane]}
}

// Site implements egress.Heir.
func (b *Bucket) Site() string { return b.site }

// Inherit copies the lane's former manifest, unless the present one is later.
func (b *Bucket) Inherit(ctx context.Context, lane message.Lane, former string) error {
	inherited, err := b.newSession(former, lane).readManifest(ctx)
	if err != nil {
		return err
	}
	s := b.newSession(b.site, lane)
	own, err := s.readManifest(ctx)
	if err != nil || own.Stamp >= inherited.Stamp {
		return err
	}
	text, err := json.Marshal(inherited)
	if err != nil {
		return err
	}
	return s.put(ctx, s.manifestKey(), "application/json", text, s.attempts)
}

func (s *session) manifestKey() string { return s.root + "cursors/" + s.name + ".json" }

func (s *session) readManifest(ctx context.Context) (m manifest, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.cfg.Bucket, s.manifestKey(), minio.GetObjectOptions{})
	if isAbsent(err) {
		return m, nil
	} else if err != nil {
		return m, s.explain(err)
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxManifest))
	if err == nil && (json.Unmarshal(text, &m) != nil || m.Version != manifestVersion) {
		err = fmt.Errorf("%s is not a cursor that this Sluice reads; delete it, which may repeat the last batch", s.manifestKey())
	}
	return m, s.explain(err)
}

func (s *session) Terms() egress.Terms {
	size := int(cmp.Or(s.cfg.BatchSize, 8<<20))
	// The bound on messages is one on memory, since each costs some beside its bytes.
	return egress.Terms{KeepsCursor: true, Cursor: s.held, Bytes: size, Messages: max(size/256, 16), Linger: cmp.Or(s.cfg.BatchTime, time.Minute)}
}

func (s *session) Alive(ctx context.Context) error {
	if time.Since(s.heard) < probeInterval {
		return nil
	}
	s.heard = time.Now()
	_, err := s.has(ctx, s.manifestKey())
	return err
}

func (s *session) Close() {}

// Send leaves the work to its wait, so that the loop reads the next batch meanwhile.
func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	s.heard = time.Now()
	return func(ctx context.Context) error {
		return s.attempts.Judge(batch.Items[0].Mark, len(batch.Items), s.store(ctx, batch))
	}, nil
}

func (s *session) store(ctx context.Context, batch *egress.Batch) error {
	first := batch.Items[0].Mark
	s.landed = slices.DeleteFunc(s.landed, func(o object) bool { return o.Run != first.Run || o.Last < first.Place })
	s.stamp = max(s.stamp+1, time.Now().UnixNano())
	name := time.Unix(0, s.stamp).UTC().Format("20060102T150405.000000000Z-") + s.name + suffix

	m := manifest{Version: manifestVersion, Stamp: s.stamp, Before: s.held, After: batch.Cursor, Objects: slices.Clone(s.landed)}
	folders := s.file(batch.Items)
	for folder, items := range folders {
		m.Objects = append(m.Objects, object{folder + name, first.Run, items[0].Mark.Place, items[len(items)-1].Mark.Place})
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	// The objects are packed while the manifest is on its way, and sent only once it is there.
	named := sync.OnceValue(func() error { return s.put(ctx, s.manifestKey(), "application/json", text, s.attempts) })
	// One failure does not cancel the others, whose outcome would then be unknown.
	var putting errgroup.Group
	putting.SetLimit(parallelPuts)
	putting.Go(named)
	for folder, items := range folders {
		putting.Go(func() error {
			body, err := encode(items)
			if err := cmp.Or(err, named()); err != nil {
				return err
			}
			return s.put(ctx, folder+name, "application/zstd", body, s.attempts)
		})
	}
	if err := putting.Wait(); err != nil {
		return err
	}
	s.held = batch.Cursor
	return nil
}

// file sorts items into their folders, less those that have landed there.
func (s *session) file(items []egress.Item) map[string][]*egress.Item {
	landed := map[string][]object{}
	for _, o := range s.landed {
		folder, _ := path.Split(o.Key)
		landed[folder] = append(landed[folder], o)
	}
	type slot struct {
		site string
		hour int64
	}
	names, folders := map[slot]string{}, map[string][]*egress.Item{}
	for i := range items {
		item := &items[i]
		hour := time.Unix(0, item.Message.Time).UTC().Truncate(time.Hour)
		at := slot{item.Message.Site, hour.Unix()}
		folder, ok := names[at]
		if !ok {
			folder = s.siteFolder(at.site) + hour.Format(hourLayout)
			names[at] = folder
		}
		if !slices.ContainsFunc(landed[folder], func(o object) bool { return o.covers(item.Mark) }) {
			folders[folder] = append(folders[folder], item)
		}
	}
	return folders
}

func (b *Bucket) sitesFolder() string { return b.root + "messages/" }

func (b *Bucket) siteFolder(site string) string {
	return b.sitesFolder() + "site=" + strings.ReplaceAll(siteNames.Map(site), "..", "__") + "/"
}

func encode(items []*egress.Item) ([]byte, error) {
	var body bytes.Buffer
	packer, err := zstd.NewWriter(&body, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(256<<10))
	if err != nil {
		return nil, err
	}
	encoder := json.NewEncoder(packer)
	encoder.SetEscapeHTML(false)
	for _, item := range items {
		m := item.Message
		if err := encoder.Encode(line{item.Record(), m.Client, m.QoS, m.Retain}); err != nil {
			return nil, err
		}
	}
	err = packer.Close()
	return body.Bytes(), err
}
