package egress

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// A markPage is the marks of the items that one commit diverted. Each has a state key of its own,
// because under a Relay the cursor can be far behind, and one key would be written whole each time.
type markPage struct {
	key   string
	marks []message.Mark
	last  uint64 // the highest of their records' sequence numbers
}

// marksPrefix begins the pages' keys, and is itself the one key of a data folder of format 1.
func (ln *lane) marksPrefix() string { return stored(ln.loop.opts.Name, "aside/"+ln.id.String()) }

func (ln *lane) loadDiverted() error {
	ln.diverted, ln.markPages = map[message.Mark]bool{}, nil
	err := ln.buffer.Scan(ln.marksPrefix(), func(key string, value []byte) error {
		ln.addMarks(key, parseMarks(value))
		return nil
	})
	if err != nil {
		ln.diverted = nil
	}
	slices.SortFunc(ln.markPages, func(a, b markPage) int { return cmp.Compare(a.last, b.last) })
	return err
}

func (ln *lane) addMarks(key string, marks []message.Mark) {
	page := markPage{key: key, marks: marks}
	for _, m := range marks {
		ln.diverted[m], page.last = true, max(page.last, m.Place>>message.PartBits)
	}
	ln.markPages = append(ln.markPages, page)
}

// noteDiverted stages the marks of items that the batch diverts, and forgets the pages that the
// cursor has passed, which it saves. The batch must be written: a failure stops the lane.
func (ln *lane) noteDiverted(batch *buffer.Batch, marks []message.Mark) {
	at := ln.cursor.Position()
	batch.Advance(ln.cursor, at)
	for len(ln.markPages) > 0 && ln.markPages[0].last < at.Seq() {
		for _, m := range ln.markPages[0].marks {
			delete(ln.diverted, m)
		}
		batch.Delete(ln.markPages[0].key)
		ln.markPages[0], ln.markPages = markPage{}, ln.markPages[1:]
	}
	key := fmt.Sprintf("%s/%x", ln.marksPrefix(), marks[0].Place)
	batch.Put(key, appendMarks(nil, marks))
	ln.addMarks(key, marks)
}

// parseMarks leaves out a mark that is cut short: at worst its item is diverted twice.
func parseMarks(value []byte) (marks []message.Mark) {
	f := message.Fields{Rest: value}
	for len(f.Rest) > 0 {
		m := message.Mark{Run: f.Uint64(), Place: f.Uvarint()}
		if !f.Short {
			marks = append(marks, m)
		}
	}
	return marks
}

func appendMarks(value []byte, marks []message.Mark) []byte {
	for _, m := range marks {
		value = binary.AppendUvarint(binary.LittleEndian.AppendUint64(value, m.Run), m.Place)
	}
	return value
}
