package egress

import (
	"encoding/binary"
	"fmt"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// An edge keeps its own copy of whatever a hub has set aside, that is, parked or made a dead
// letter. So that the hub can say which those are, each letter that has a message.Hop is
// listed under a state key, in the commit that stores it and until the one that removes it:
//
//	egress/"NAME"/listed/LANE/"SENDER"/  run, place (8 bytes each, big-endian), part, id, route
//
// A region lists in the same way the copies that it keeps of what its own hub has set aside:
//
//	egress/"NAME"/listed/LANE/"SENDER"+/  run, place, and the copy's own run and place

// An AsideIndex lists the messages of one edge's lane that one egress has set aside.
type AsideIndex struct {
	Buffer *buffer.Buffer
	Egress string
	Sender string
	Lane   message.Lane
}

func (x AsideIndex) prefix() string {
	return stored(x.Egress, fmt.Sprintf("listed/%s/%q/", x.Lane, x.Sender))
}

func (x AsideIndex) keptPrefix() string {
	return stored(x.Egress, fmt.Sprintf("listed/%s/%q+/", x.Lane, x.Sender))
}

func appendOrdered(key []byte, first, second uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, first), second)
}

// Count returns how many letters and kept copies there are. A message can have several.
func (x AsideIndex) Count() int {
	letters, _ := x.Buffer.StateSize(x.prefix())
	kept, _ := x.Buffer.StateSize(x.keptPrefix())
	return letters + kept
}

// List returns the first places that have either, from a mark up to a place of its run.
func (x AsideIndex) List(from message.Mark, to uint64, limit int) ([]uint64, error) {
	letters, err := x.list(x.prefix(), from, to, limit)
	if err != nil {
		return nil, err
	}
	kept, err := x.list(x.keptPrefix(), from, to, limit)
	places := slices.Compact(slices.Sorted(slices.Values(append(letters, kept...))))
	return places[:min(len(places), limit)], err
}

func (x AsideIndex) list(prefix string, from message.Mark, to uint64, limit int) (places []uint64, err error) {
	first := string(appendOrdered([]byte(prefix), from.Run, from.Place))
	run := first[:len(first)-8]
	err = x.Buffer.ScanKeys(run, first, func(key string) error {
		place := binary.BigEndian.Uint64([]byte(key[len(run):]))
		switch {
		case len(places) > 0 && places[len(places)-1] == place:
		case place > to || len(places) == limit:
			return buffer.StopScan
		default:
			places = append(places, place)
		}
		return nil
	})
	return places, err
}

// listing returns a letter's key in an egress's AsideIndex, or "" if it needs none.
func (l Letter) listing(egress string) string {
	hop := l.Message.Hop
	if hop.Sender == "" {
		return ""
	}
	prefix := AsideIndex{Egress: egress, Sender: hop.Sender, Lane: l.Lane}.prefix()
	key := binary.AppendVarint(appendOrdered([]byte(prefix), hop.Mark.Run, hop.Mark.Place), int64(l.part))
	return string(appendOrdered(key, l.Message.ID.Run, l.Message.ID.Seq)) + l.Route
}

// push stages a letter at the end of one of an egress's queues.
func (l Letter) push(batch *buffer.Batch, egress, queue string) {
	batch.Push(l.append(nil), queue)
	if key := l.listing(egress); key != "" {
		batch.Put(key, nil)
	}
}

// unlist goes with a letter's removal from its queue, and before any push of what it becomes.
func (l Letter) unlist(batch *buffer.Batch, egress string) {
	if key := l.listing(egress); key != "" {
		batch.Delete(key)
	}
}
