package status

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"sluice/buffer"
)

// The state keys, which hold JSON.
const (
	lossesKey = "status/losses"
	damageKey = "status/damage" // outlasts a clearing
)

// rememberedDamage is how many damaged stretches are known again after a restart.
const rememberedDamage = 64

// A Loss is the messages that one part has lost in one way, since the losses were last cleared.
type Loss struct {
	LossKey
	Count uint64    `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// A LossKey is a way to lose messages, and where.
type LossKey struct {
	Kind string `json:"kind"`
	Name string `json:"name,omitempty"` // of the egress, lane or ingress, or the subscribers' reason
}

// The kinds of Loss.
const (
	lostExpired     = "expired"
	lostCommands    = "commands_expired"
	lostDropped     = "dropped"
	lostDamaged     = "damaged"
	lostDatagrams   = "datagrams"
	lostShed        = "shed"
	lostSubscribers = "subscribers"
)

// lossCounts returns the counters of a snapshot that count losses.
func lossCounts(s *Status, damaged uint64) map[LossKey]uint64 {
	counts := map[LossKey]uint64{{Kind: lostDamaged}: damaged}
	for name, lane := range s.Buffer.Lanes {
		counts[LossKey{lostDropped, name}] = lane.Dropped
	}
	for name, e := range s.Egress {
		counts[LossKey{lostExpired, name}] = e.Expired
		if e.Commands != nil {
			counts[LossKey{lostCommands, name}] = e.Commands.Expired
		}
	}
	for name, in := range s.Ingress {
		counts[LossKey{lostDatagrams, name}], counts[LossKey{lostShed, name}] = in.DroppedWhenFull+in.DroppedByKernel, in.Shed
	}
	for reason, n := range s.Subscribers.Dropped {
		if reason != "session_dropped" { // an operator asked for that, and was told how many
			counts[LossKey{lostSubscribers, reason}] = n
		}
	}
	return counts
}

// Losses adds up what the parts' counters say is lost, and keeps that in the buffer until it is cleared.
type Losses struct {
	buffer *buffer.Buffer
	counts func() *Status

	mu      sync.Mutex // guards the rest, and is held while the counters are read, so that none is seen to go back
	all     []Loss
	seen    map[LossKey]uint64
	damage  damageTally
	unsaved bool
}

// A damageTally counts a damaged stretch once, though each start may come upon it again.
type damageTally struct {
	counted []string        // the places of the last stretches, in this run and earlier ones
	met     map[string]bool // in this run
	again   uint64          // records of this run's count that an earlier run has counted
}

// fresh returns how many records this run is the first to find lost.
func (t *damageTally) fresh(b *Buffer) uint64 {
	for _, d := range b.Stretches {
		place := fmt.Sprintf("%s %d %d", filepath.Base(d.File), d.Offset, d.Records)
		switch {
		case t.met[place] || d.End <= d.Offset: // a file that has gone is missed only once
		case slices.Contains(t.counted, place):
			t.again += d.Records
		default:
			t.counted = append(t.counted[max(0, len(t.counted)+1-rememberedDamage):], place)
		}
		t.met[place] = true
	}
	return b.Damaged - t.again
}

// OpenLosses reads the losses of earlier runs. counts returns a snapshot of the parts' counters.
func OpenLosses(b *buffer.Buffer, counts func() *Status) (*Losses, error) {
	l := &Losses{buffer: b, counts: counts, damage: damageTally{met: map[string]bool{}}}
	for key, into := range l.stored() {
		stored, found, err := b.Get(key)
		if err == nil && found {
			err = json.Unmarshal(stored, into)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the record of losses: %w", err)
		}
	}
	return l, nil
}

// stored returns what is kept under each key.
func (l *Losses) stored() map[string]any {
	return map[string]any{lossesKey: &l.all, damageKey: &l.damage.counted}
}

// Update takes a snapshot of the counters, and returns it with the losses so far. They go to
// disk with the next commit, or if the buffer cannot take them, at a later call.
func (l *Losses) Update() *Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.counts()
	counts, now := lossCounts(s, l.damage.fresh(&s.Buffer)), time.Now()
	for key, n := range counts {
		if n >= l.seen[key] { // or else a reload has begun the count again
			n -= l.seen[key]
		}
		if n == 0 {
			continue
		}
		i := slices.IndexFunc(l.all, func(loss Loss) bool { return loss.LossKey == key })
		if i < 0 {
			i, l.all = len(l.all), append(l.all, Loss{LossKey: key, First: now})
		}
		l.all[i].Count, l.all[i].Last, l.unsaved = l.all[i].Count+n, now, true
	}
	l.seen, s.Losses = counts, slices.Clone(l.all)
	if l.unsaved {
		batch := buffer.Batch{Lazy: true, Prompt: true}
		for _, key := range []string{lossesKey, damageKey} {
			stored, _ := json.Marshal(l.stored()[key]) // it has only text, numbers and times
			batch.Put(key, stored)
		}
		_, err := l.buffer.TrySubmit(context.Background(), &batch)
		l.unsaved = err != nil
	}
	return s
}

// Clear forgets the losses so far, and returns them once that is on disk.
func (l *Losses) Clear(ctx context.Context) ([]Loss, error) {
	l.Update()
	l.mu.Lock()
	batch := buffer.Batch{Prompt: true}
	batch.Delete(lossesKey)
	receipt, err := l.buffer.TrySubmit(ctx, &batch)
	cleared := l.all
	if err == nil {
		l.all, l.unsaved = nil, false
	}
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return cleared, receipt.Wait(ctx)
}

// PartLosses is the Part of a Finding that lasts until the losses are cleared.
const PartLosses = "losses"

func (all *findings) ofLosses(s *Status) {
	for _, loss := range s.Losses {
		f := Finding{Level: Warning, Part: PartLosses, Name: loss.Name, Last: loss.Last}
		switch name, messages := loss.Name, count(loss.Count, "message"); loss.Kind {
		case lostExpired:
			f.What = fmt.Sprintf("%s expired before egress %s could deliver them", messages, name)
			f.Advice = "if they should wait longer, raise the route's expire, or the sender's own"
		case lostCommands:
			f.What = fmt.Sprintf("%s expired in %s before their sites came back", count(loss.Count, "command"), name)
			f.Advice = "send them again if they still matter"
		case lostDropped:
			f.What, f.Advice = fmt.Sprintf("lane %s has dropped %s to make room", name, messages), makeRoom
		case lostDamaged:
			f.What, f.Advice = fmt.Sprintf("the buffer has damage, which cost %s", count(loss.Count, "record")), "check the disk"
			if n := len(s.Buffer.Damage); n > 0 {
				f.Cause = s.Buffer.Damage[n-1]
			}
		case lostDatagrams:
			f.What, f.Advice = fmt.Sprintf("ingress %s lost %s", name, count(loss.Count, "datagram")), "send by TCP where the sender can, since that waits"
			if in := s.Ingress[name]; in.DroppedWhenFull+in.DroppedByKernel > 0 {
				f.Cause = fmt.Sprintf("since the start, %d to a full buffer, and %d in the kernel's queue", in.DroppedWhenFull, in.DroppedByKernel)
			}
		case lostShed:
			f.What = fmt.Sprintf("ingress %s lost the routed copies of %s at QoS 0", name, messages)
			f.Cause, f.Advice = "their lane was full, so they went to local subscribers only", makeRoom+", or publish at QoS 1, which waits"
		default:
			f.What, f.Advice = fmt.Sprintf("subscribers missed %s (%s)", messages, name), "the log says whose they were, and which limit to raise"
			if name == "abandoned" {
				f.What = fmt.Sprintf("sessions had to be ended to make room, with %s", messages)
				f.Advice = "the log names them, and a larger subscribers.abandon_after or buffer.max_size would wait longer"
			}
		}
		f.Advice += "; then `sluice losses clear` ends this finding"
		all.add(true, f)
	}
}
