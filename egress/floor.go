package egress

import (
	"context"
	"fmt"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

// A First's Floor is how far back its message stands for the others of its site: each one above the floor
// is ahead of it on its way, or was delivered, or is not for this way. The Ledger notes what lies
// below as skipped, and takes it whenever it comes (skipped.go). A floor that is too high costs a few bytes,
// and one that is too low would lose a message, so a site raises it wherever it is not sure:
//
//   - It has made an earlier message of the run a dead letter, which another way may bring. A key notes that:
//     egress/"NAME"/diverted/LANE/RUN/SENDER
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
	retried   bool // these come among the others, out of their turn
}

type way struct {
	floor    uint64 // that this site has set, or zero
	carried  uint64 // the Floor that the last message came with
	place    uint64 // of that message
	diverted bool   // the buffer has its key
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

// floorOf returns the floor of the lane's next entry that is to be sent, given its origin.
func (d *delivery) floorOf(e *entry, first *message.First) (uint64, error) {
	if d.onward && first.Sender == "" && !d.floors.loose || !d.onward && !d.floors.unnamed {
		return first.Floor, nil
	}
	w, err := d.wayOf(e, first)
	if err != nil {
		return 0, err
	}
	// After either, the way may go on from what an earlier session has had.
	if w.floor > 0 && (first.Floor != w.carried || first.Mark.Place < w.place) {
		w.floor = first.HighestFloor()
	}
	w.carried, w.place = first.Floor, first.Mark.Place
	return min(max(w.floor, first.Floor), first.HighestFloor()), nil
}

// floorAt raises a way's floor to an entry that has been diverted.
func (d *delivery) floorAt(e *entry) error {
	first := e.origin()
	if first.Sender == "" {
		return nil
	}
	w, err := d.wayOf(e, &first)
	if err != nil {
		return err
	}
	var batch buffer.Batch
	if !w.diverted {
		batch.Put(d.divertedKey(&first), nil)
	}
	*w = way{floor: first.Mark.Place, carried: first.Floor, place: first.Mark.Place, diverted: true}
	return write(d.buffer, &batch)
}

func (d *delivery) divertedKey(first *message.First) string {
	return stored(d.loop.opts.Name, fmt.Sprintf("diverted/%s/%016x/%s", d.lane.id, first.Mark.Run, first.Sender))
}

// floorAlone is for an item that is sent out of its turn: a letter, or a kept copy.
func (d *delivery) floorAlone(it *Item) {
	if first := &it.First; first.Sender != "" {
		first.Floor, first.Piece = max(first.Floor, first.Mark.Place-1), first.Piece.OutOfTurn()
	} else if d.floors.loose {
		first.Floor = it.Mark.Place - 1
	}
}

func (d *delivery) wayOf(e *entry, first *message.First) (*way, error) {
	f, key := &d.floors, wayKey{run: first.Mark.Run}
	if first.Sender != "" {
		key.name, key.via, key.retried = first.Sender, strings.Join(e.source.Via, ","), e.source.Retry != 0
	}
	if f.last == nil || key != f.lastKey {
		f.lastKey, f.last = key, f.ways[key]
	}
	if f.last != nil {
		return f.last, nil
	}
	w := &way{carried: first.Floor, place: first.Mark.Place}
	if d.onward && first.Sender != "" {
		var err error
		if _, w.diverted, err = d.buffer.Get(d.divertedKey(first)); err != nil {
			return nil, stall{err}
		}
	}
	if w.diverted || d.unsureBefore(e) {
		w.floor = first.HighestFloor()
	}
	const mostWays = 1 << 16
	if len(f.ways) >= mostWays {
		clear(f.ways)
	}
	key.name, key.via = strings.Clone(key.name), strings.Clone(key.via)
	f.lastKey, f.last = key, w
	put(&f.ways, key, w)
	return w, nil
}

// unsureBefore reports whether the session cannot stand for what came before its first entry of a way.
func (d *delivery) unsureBefore(e *entry) bool {
	_, shared := d.session.(Ledger)
	return d.floors.unnamed && (shared || d.onward && !d.keepsName(e)) || d.onward && d.floors.loose
}
