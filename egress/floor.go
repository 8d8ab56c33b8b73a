package egress

import (
	"context"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

// A First's Floor is how far back its message stands for the others of its site: each one above the floor
// is ahead of it on its way, or was delivered, or is not for this way. The Ledger notes what lies
// below as skipped, and takes it whenever it comes (skipped.go). A floor that is too high costs a few bytes,
// and one that is too low would lose a message, so a site raises it wherever it is not sure:
//
//   - It has made an earlier message a dead letter, which another way may bring.
//   - It is loose: it has let go of a message before the last site had delivered it, in a full ring or under
//     confirm: hub. That may still be on its way by another hub, so each session stands only for its own.
//   - It has passed messages on under their name as it was. An egress that has been added since was not Beside those,
//     so it may share their cursor.

// These keys are there once the site is loose, has passed a First on, and has done so keeping its name.
const (
	looseKey   = "chain/loose"
	passedKey  = "chain/passed"
	unnamedKey = "chain/unnamed"
)

// Loosen makes a site loose. It must return before the site lets go of a message early.
func Loosen(ctx context.Context, b *buffer.Buffer) error {
	if loose, err := Loose(b); loose || err != nil {
		return err
	}
	var batch buffer.Batch
	batch.Put(looseKey, nil)
	return b.Write(ctx, &batch)
}

// Loose reports whether Loosen has ever been called for a buffer.
func Loose(b *buffer.Buffer) (bool, error) {
	_, found, err := b.Get(looseKey)
	return found, err
}

// floors is what one session can stand for.
type floors struct {
	loose, passed, unnamed bool // as the site's keys say

	ways    map[wayKey]*way
	lastKey wayKey // a way's messages come in stretches
	last    *way
}

// A way is the messages of one cursor that have come by the same sites. Two can be interleaved.
type wayKey struct {
	name, via string // empty for this site's own
	run       uint64
}

type way struct {
	floor   uint64 // that this site has set, or zero
	carried uint64 // the Floor that the last message came with
	place   uint64 // of that message
}

// loadFloors is called before a session sends or lets go of anything.
func (d *delivery) loadFloors() (err error) {
	f := &d.floors
	for key, found := range map[string]*bool{looseKey: &f.loose, passedKey: &f.passed, unnamedKey: &f.unnamed} {
		if _, *found, err = d.buffer.Get(key); err != nil {
			return err
		}
	}
	if _, keeps := d.session.(Relay); d.onward && f.passed && !keeps {
		f.loose = true
		return Loosen(context.Background(), d.buffer)
	}
	return nil
}

// notePassing returns once the site's keys are right for an entry that is to be sent to a hub.
func (d *delivery) notePassing(e *entry) error {
	f := &d.floors
	if _, keeps := d.session.(Relay); !keeps || !inOrder(e.source) || f.passed && (f.unnamed || !d.keepsName(e)) {
		return nil
	}
	var batch buffer.Batch
	batch.Put(passedKey, nil)
	f.passed, f.unnamed = true, d.keepsName(e)
	if f.unnamed {
		batch.Put(unnamedKey, nil)
	}
	return write(d.buffer, &batch)
}

// floorOf returns the floor of the lane's next entry that is to be sent.
func (d *delivery) floorOf(e *entry) uint64 {
	first := originOf(e)
	if d.onward && first.Sender == "" && !d.floors.loose || !d.onward && !d.floors.unnamed {
		return first.Floor
	}
	w, place := d.wayOf(e, &first), first.Mark.Place
	// After either, the way may go on from what an earlier session has had.
	if w.floor > 0 && (first.Floor != w.carried || place < w.place) {
		w.floor = place - 1
	}
	w.carried, w.place = first.Floor, place
	return min(max(w.floor, first.Floor), place-1)
}

// floorAt raises a way's floor to an entry that has been diverted.
func (d *delivery) floorAt(e *entry) {
	if first := originOf(e); first.Sender != "" {
		*d.wayOf(e, &first) = way{floor: first.Mark.Place, carried: first.Floor, place: first.Mark.Place}
	}
}

// floorAlone is for an item that is sent out of its turn: a letter, or a kept copy.
func (d *delivery) floorAlone(it *Item) {
	if it.First.Sender != "" {
		it.First.Floor = it.First.Mark.Place - 1
	} else if d.floors.loose {
		it.First.Floor = it.Mark.Place - 1
	}
}

// originOf returns an entry's First, which has no Sender if this site's own place serves.
func originOf(e *entry) message.First {
	if inOrder(e.source) {
		return e.source.Hop.Origin()
	}
	return message.First{Mark: e.Mark}
}

func (d *delivery) wayOf(e *entry, first *message.First) *way {
	f, key := &d.floors, wayKey{run: first.Mark.Run}
	if first.Sender != "" {
		key.name, key.via = first.Sender, strings.Join(e.source.Via, ",")
	}
	if f.last == nil || key != f.lastKey {
		f.lastKey, f.last = key, f.ways[key]
	}
	if f.last != nil {
		return f.last
	}
	f.last = &way{carried: first.Floor, place: first.Mark.Place}
	if d.unsureBefore(e) {
		f.last.floor = first.Mark.Place - 1
	}
	const mostWays = 1 << 16
	if len(f.ways) >= mostWays {
		clear(f.ways)
	}
	f.lastKey = wayKey{strings.Clone(key.name), strings.Clone(key.via), key.run}
	put(&f.ways, f.lastKey, f.last)
	return f.last
}

// unsureBefore reports whether the session cannot stand for what came before its first entry of a way.
func (d *delivery) unsureBefore(e *entry) bool {
	_, shared := d.session.(Ledger)
	if d.floors.unnamed && (shared || d.onward && !d.keepsName(e)) {
		return true
	}
	letters := AsideIndex{Buffer: d.buffer, Egress: d.loop.opts.Name, Sender: e.source.Hop.Sender, Lane: d.lane.id}
	return d.onward && (d.floors.loose || letters.letters() > 0)
}
