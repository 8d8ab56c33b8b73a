package source

import (
	"context"
	"encoding/binary"
	"hash/fnv"
	"iter"
	"slices"

	"sluice/ingress"
	"sluice/internal/message"
	"sluice/internal/reading"
)

// maxStoredState is the size of the largest state of a target that outlives a restart.
const maxStoredState = 1 << 20

// A targetState is what is kept of a target's last poll, under poll/INGRESS/TARGET:
//
//	uvarint   how many points had no value
//	8 bytes   for each of them, the FNV-1a hash of its name, in order
//	the rest  the sample's Memory
type targetState struct {
	failed []uint64
	memory []byte

	gaveValues bool // it is not stored
}

func (s targetState) encode() []byte {
	data := binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen64+8*len(s.failed)+len(s.memory)), uint64(len(s.failed)))
	for _, hash := range s.failed {
		data = binary.BigEndian.AppendUint64(data, hash)
	}
	return append(data, s.memory...)
}

func decodeState(data []byte) (s targetState) {
	count, size := binary.Uvarint(data)
	if size <= 0 || count > uint64(len(data)-size)/8 {
		return s
	}
	s.memory = data[size:]
	for range count {
		s.failed, s.memory = append(s.failed, binary.BigEndian.Uint64(s.memory)), s.memory[8:]
	}
	return s
}

func (p *Poller) key(target string) string { return "poll/" + p.input.Name + "/" + target }

func (p *Poller) load() error {
	byKey := map[string]*polled{}
	for _, t := range p.targets {
		byKey[p.key(t.Name())] = t
	}
	return p.input.Scan(p.key(""), func(key string, value []byte) error {
		if t := byKey[key]; t != nil {
			t.state = decodeState(value)
		} else {
			p.orphans = append(p.orphans, key)
		}
		return nil
	})
}

// Open makes the poller a Source, whose messages are the readings in its queue.
func (p *Poller) Open(context.Context) (Session, error) { return &samples{poller: p}, nil }

// samples is the session that stages a poller's results. A large one spans several batches.
type samples struct {
	poller  *Poller
	current *staging
	staged  []*staging // in the batch that the buffer has yet to take
	payload []byte
}

type staging struct {
	*result
	next  func() (*reading.Reading, bool)
	stop  func()
	state targetState // that the target will have
}

func (s *samples) Publisher() *ingress.Publisher { return s.poller.input.Publisher("") }

func (s *samples) Watch(ctx context.Context, up func(error)) error {
	for {
		up(s.poller.trouble())
		select {
		case <-s.poller.troubled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *samples) Read(ctx context.Context, batch *Batch) error {
	p := s.poller
	for !s.advance() {
		select {
		case <-p.arrived:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for _, key := range p.orphans {
		batch.Delete(key)
	}
	for !batch.Full() && s.advance() {
		if r, more := s.current.next(); more {
			s.stage(batch, r)
		} else {
			s.stageState(batch)
		}
	}
	batch.Submitted = func(ingress.Receipt) {
		for _, done := range s.staged {
			p.finish(done.result, done.state)
		}
		s.staged, p.orphans = nil, nil
	}
	return nil
}

// advance reports whether there is a result to stage.
func (s *samples) advance() bool {
	if s.current != nil {
		return true
	}
	r := s.poller.next()
	if r == nil {
		return false
	}
	s.current = &staging{result: r, state: targetState{memory: r.Memory}}
	s.current.next, s.current.stop = iter.Pull(r.Readings)
	return true
}

func (s *samples) stage(batch *Batch, r *reading.Reading) {
	c, input := s.current, s.poller.input
	c.state.gaveValues = c.state.gaveValues || !hasFailed(r)
	if hasFailed(r) {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(r.Name)) // it never fails
		c.state.failed = append(c.state.failed, hash.Sum64())
		if _, said := slices.BinarySearch(c.target.state.failed, hash.Sum64()); said {
			return
		}
	}
	r.Source = c.target.Name()
	s.payload = addReading(batch, input, r, s.payload)
}

func hasFailed(r *reading.Reading) bool { return r.Value == nil && r.Quality != reading.Good }

// addReading stages a reading as a message. It encodes it in scratch, which it returns.
func addReading(batch *Batch, input *ingress.Input, r *reading.Reading, scratch []byte) []byte {
	m := message.Message{Topic: r.Topic(input.Name), Payload: r.AppendJSON(scratch[:0]), ContentType: reading.ContentType, Text: true, QoS: 1}
	batch.SetClient(r.Source)
	if err := batch.Add(&m); err != nil {
		input.Refused(err, "target", r.Source, "point", r.Name)
	}
	return m.Payload
}

// stageState ends the current result. With no room for state, its readings still go on.
func (s *samples) stageState(batch *Batch) {
	c, p := s.current, s.poller
	slices.Sort(c.state.failed)
	changed := !slices.Equal(c.state.failed, c.target.state.failed) || !slices.Equal(c.state.memory, c.target.state.memory)
	if data := c.state.encode(); changed && len(data) <= maxStoredState && p.input.Room() {
		batch.Put(p.key(c.target.Name()), data)
	}
	s.staged, s.current = append(s.staged, c), nil
}

// Close gives up the results that the buffer has not taken whole.
func (s *samples) Close() {
	if s.current != nil {
		s.current.stop()
		s.staged = append(s.staged, s.current)
	}
	for _, lost := range s.staged {
		s.poller.input.MissedPoll()
		s.poller.finish(lost.result, lost.target.state)
	}
}
