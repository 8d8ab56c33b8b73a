package stage

import (
	"cmp"
	"context"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/codec"
)

// A fence is news of the time that no message carries: that the steady clock has reached a
// timer, or that a site has answered. The engine is told only once it has been fed every
// message that was submitted before the news, since one of those may belong in a window
// that the news would close.
type fence struct {
	now     int64
	answers []*question
	stored  buffer.Receipt

	counted bool                  // those messages are readable
	unread  [message.Lanes]uint64 // and this many are left
}

// raiseFence starts a fence if there is news and no other fence. It fails if the messages
// before the fence could not be stored, since the fence would then never be passed.
func (s *Stage) raiseFence(ctx context.Context) error {
	if s.fence == nil {
		now, answers := s.buffer.Now(), s.asker.take()
		if len(answers) == 0 && s.engine.Due() > now {
			return nil
		}
		s.fence = &fence{now: now, answers: answers, stored: s.buffer.Latest()}
	}
	f := s.fence
	select {
	case <-f.stored.Done():
	default:
		return nil
	}
	if !f.counted {
		f.counted = true
		for i := range s.inputs {
			f.unread[i] = s.inputs[i].cursor.Backlog()
		}
	}
	return f.stored.Wait(ctx)
}

// passFence gives the engine the news, or as much of it as one commit takes.
func (s *Stage) passFence() {
	f := s.fence
	if !s.engine.Advance(f.now) {
		return
	}
	s.engine.now = max(s.engine.now, f.now)
	for ; len(f.answers) > 0; f.answers = f.answers[1:] {
		q := f.answers[0]
		if !s.engine.tell(q.feed, q.watermark) {
			return
		}
		s.asker.close(q)
	}
	s.fence = nil
}

// turn feeds the engine a batch and commits what came of it.
func (s *Stage) turn(ctx context.Context) (idle bool, readErr, err error) {
	e, start := s.engine, s.cursors()
	s.output.readSkew()
	if err := s.raiseFence(ctx); err != nil {
		return false, nil, err
	}
	fed, idle, readErr := s.feed()
	if f := s.fence; f != nil && f.counted && (idle && !s.waiting() || f.unread == [message.Lanes]uint64{}) {
		s.passFence()
		idle = false
	}
	if err := s.commit(ctx, start, fed); err != nil {
		return false, nil, err
	}
	s.announce()
	if e.mostSpare() != nil && s.buffer.Fill() > crowded {
		e.shed()
		s.output.emitted = true // the room is freed by the sync
		if err := s.commit(ctx, s.cursors(), 0); err != nil {
			return false, nil, err
		}
		return false, readErr, s.buffer.Latest().Wait(ctx)
	}
	return idle, readErr, e.journal.err
}

func (s *Stage) feed() (fed int, idle bool, err error) {
	most := cmp.Or(s.most, batchMessages)
	s.most = 0
	for bytes := 0; fed < most && bytes < batchBytes && !s.engine.full(); fed++ {
		lane, err := s.earliest()
		s.engine.holds.read = s.places()
		if lane == message.Lanes {
			return fed, err == nil, err
		}
		in := &s.inputs[lane]
		if s.queue != nil {
			if err := s.queue.forward(lane, fed == 0); err != nil {
				return fed, false, err
			}
		} else if !s.engine.Feed(&in.head, lane) {
			break
		}
		if codec.MustWait(s.engine.journal.err) {
			s.most = fed
		}
		in.hasHead, in.done, bytes = false, in.reader.Position(), bytes+len(in.head.Payload)
		if f := s.fence; f != nil && f.unread[lane] > 0 {
			f.unread[lane]--
		}
	}
	return fed, false, nil
}

// earliest returns the lane whose next message came in first, or message.Lanes if none has one
// that may go on.
func (s *Stage) earliest() (message.Lane, error) {
	first := message.Lanes
	for lane := range message.Lanes {
		in := &s.inputs[lane]
		if !in.hasHead {
			record, found, err := in.reader.Next(&in.head)
			if err != nil {
				return message.Lanes, err
			}
			if !found {
				in.done = in.reader.Position()
				continue
			}
			_, in.head.Version = routing.ParseRef(record.Routes[0])
			in.record, in.hasHead = record, true
		}
		if s.mustWait(lane) || s.queue.paused(lane) {
			continue
		}
		if first == message.Lanes || in.head.Received < s.inputs[first].head.Received {
			first = lane
		}
	}
	return first, nil
}

// commit submits the engine's work since the cursors were at start.
func (s *Stage) commit(ctx context.Context, start places, fed int) error {
	if e := s.engine; fed == 0 && len(e.dirty) == 0 && len(e.journal.current.writes) == 0 && e.cached < cacheBytes {
		for i := range s.inputs {
			s.inputs[i].cursor.Advance(s.inputs[i].done) // past others' records alone
		}
		return nil
	}
	for i := range s.inputs {
		s.output.batch.Advance(s.inputs[i].cursor, s.inputs[i].done)
	}
	s.hold(start)
	if err := s.submit(ctx); err != nil {
		return err
	}
	s.record(s.places(), s.submitted)
	return nil
}

// submit adds the engine's state to the batch, and submits that.
func (s *Stage) submit(ctx context.Context) (err error) {
	j, batch := s.engine.journal, &s.output.batch
	s.engine.save()
	if j.err != nil {
		return j.err
	}
	j.stage(batch)
	batch.Derived = true
	batch.Lazy = !s.output.emitted && !s.history.Last().Sync && j.bytes < journalBytes/2
	s.output.emitted = false
	s.submitted, err = s.buffer.Submit(ctx, batch)
	if err != nil {
		return err
	}
	j.submitted(s.submitted)
	for _, m := range s.output.published {
		s.output.publish(ctx, m)
	}
	s.output.published = nil
	for j.bytes > journalBytes {
		if err := j.pending[0].receipt.Wait(ctx); err != nil {
			return err
		}
		j.forgetSynced()
	}
	return nil
}

// await returns when there may be something to do.
func (s *Stage) await(ctx context.Context) {
	var alarm, recheck <-chan time.Time
	var stored, answered, roomWanted <-chan struct{}
	if s.fence != nil && !s.fence.counted {
		stored = s.fence.stored.Done()
	} else if s.fence == nil {
		answered = s.asker.answered
		if due := s.engine.Due(); due != Never {
			alarm = time.After(time.Duration(due - s.buffer.Now()))
		}
	}
	if s.engine.mostSpare() != nil {
		roomWanted = s.buffer.RoomWanted()
	}
	var grown [message.Lanes]<-chan struct{}
	var aheadMoved <-chan struct{}
	for lane := range message.Lanes {
		if in := &s.inputs[lane]; in.hasHead {
			aheadMoved, recheck = s.aheadMoved, time.After(retryInterval) // nothing announces that passed has changed
		} else {
			grown[lane] = in.reader.Grown()
		}
	}
	select {
	case <-grown[message.Urgent]:
	case <-grown[message.Normal]:
	case <-grown[message.Bulk]:
	case <-aheadMoved:
	case <-recheck:
	case <-alarm:
	case <-stored:
	case <-answered:
	case <-roomWanted:
		sleep(ctx, Grace) // it stays closed for as long as anyone waits, for whatever room
	case <-ctx.Done():
	}
}

// places is how far the engine has been fed.
func (s *Stage) places() (p places) {
	for i := range s.inputs {
		p[i] = s.inputs[i].done.Seq()
	}
	return p
}

// cursors is how far that has been submitted.
func (s *Stage) cursors() (p places) {
	for i := range s.inputs {
		p[i] = s.inputs[i].cursor.Position().Seq()
	}
	return p
}
