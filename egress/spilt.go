package egress

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/snappy"

	"sluice/buffer"
	"sluice/internal/message"
)

// A message that has been spilt may yet be set aside, and its edge must then hear of it. So until a Flush has
// followed them, the lane has the Hops of the records that it has spilt, in compressed pages:
//
//	egress/"NAME"/spilt/LANE/  the sequence number of a page's last record (8 bytes, big-endian)

const spiltPage = 4096

var errSpiltPage = errors.New("a page of spilt messages cannot be read")

func (ln *lane) spiltPrefix() string { return stored(ln.loop.opts.Name, "spilt/"+ln.id.String()+"/") }

func (ln *lane) spiltKey(seq uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(ln.spiltPrefix()), seq))
}

// writeSpilt stores the Hops from the cursor up to a position.
func (ln *lane) writeSpilt(end buffer.Position) error {
	reader := ln.cursor.Reader()
	defer reader.Close()
	var batch buffer.Batch
	for more := true; more; {
		var page []byte
		var m message.Message
		var seq, place uint64
		for n := 0; more && n < spiltPage; {
			record, found, err := reader.Next(&m)
			if err != nil {
				return stall{err}
			}
			if more = found && record.Seq < end.Seq(); more && inOrder(&m) {
				page = binary.LittleEndian.AppendUint64(message.AppendField(page, m.Hop.Sender), m.Hop.Mark.Run)
				page = binary.AppendUvarint(binary.AppendUvarint(page, record.Seq-seq), m.Hop.Mark.Place-place)
				seq, place, n = record.Seq, m.Hop.Mark.Place, n+1
			}
		}
		if page != nil {
			batch.Put(ln.spiltKey(seq), snappy.Encode(nil, page))
		}
		if batch.Size() < keptBytes {
			continue
		}
		if err := write(ln.buffer, &batch); err != nil {
			return err
		}
	}
	return write(ln.buffer, &batch)
}

// spiltHops reads a lane's pages, at rising sequence numbers.
type spiltHops struct {
	lane *lane
	hops map[uint64]message.Hop // of one page
	last uint64
}

// find returns a record's Hop, which has no Sender if it was not spilt.
func (s *spiltHops) find(seq uint64) (_ message.Hop, err error) {
	if seq > s.last {
		err = s.lane.buffer.ScanFrom(s.lane.spiltPrefix(), s.lane.spiltKey(seq), func(_ string, value []byte) (err error) {
			s.hops, s.last, err = parseSpilt(value)
			return cmp.Or(err, buffer.StopScan)
		})
	}
	return s.hops[seq], err
}

func parseSpilt(value []byte) (hops map[uint64]message.Hop, last uint64, err error) {
	const mostHopBytes = 256
	if size, err := snappy.DecodedLen(value); err != nil || size > spiltPage*mostHopBytes {
		return nil, 0, errSpiltPage
	}
	page, err := snappy.Decode(nil, value)
	hops, f, place := map[uint64]message.Hop{}, message.Fields{Rest: page}, uint64(0)
	for len(f.Rest) > 0 && !f.Short {
		sender, run := f.Text(), f.Uint64()
		last += f.Uvarint()
		place += f.Uvarint()
		hops[last] = message.Hop{Sender: sender, Mark: message.Mark{Run: run, Place: place}}
	}
	if err != nil || f.Short {
		return nil, 0, errSpiltPage
	}
	return hops, last, nil
}
