package egress

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"sluice/internal/message"
)

// A receiver's cursor passes the items that were diverted, though it never got them. Their only
// copies are then in this buffer's queues. A sender that is restored from an earlier snapshot has
// them in its lane instead, and would skip them as received.
//
// So each batch's cursor also lists the gaps in it: for each run, stretches of places in which
// the items of one topic were diverted. The receiver stores the list unread. A sender that finds
// a gap which it does not remember making diverts those items again. A gap is dropped from the
// list with the batch that sends the last of its messages.
//
// Where a gap cannot be exact it is too wide, so a restored sender may repeat but never loses.

// A gap is the items of one topic in a stretch of one run.
type gap struct {
	run, from, to uint64
	topic         uint32 // a checksum of the topic as its route rendered it, or anyTopic
	routing       uint32 // the digest of the routes that did so

	// queue is the parked topic whose queue holds all its messages. It is empty if they are
	// dead letters or have moved, and the gap then lasts until nothing is diverted.
	queue string
}

const (
	anyTopic = 0
	maxGaps  = 256 // about 8 KB in a cursor; beyond it a run's gaps are merged
)

func topicSum(topic string) uint32 { return crc32.ChecksumIEEE([]byte(topic)) | 1 }

// gaps is one lane's, for one session. It is nil for a receiver that keeps no cursor.
type gaps struct {
	list    []gap
	growing map[stream]int // the index of the gap that a stream's next diverted item may extend
	changed bool           // since the list was last staged
}

type stream struct {
	run   uint64
	topic uint32
}

// add records an item that is diverted, to a parked topic's queue if one is named.
func (g *gaps) add(mark message.Mark, topic, routing uint32, queue string) {
	if g == nil {
		return
	}
	g.changed = true
	key := stream{mark.Run, topic}
	if i, ok := g.growing[key]; ok {
		last := &g.list[i]
		if last.queue == queue && last.routing == routing && last.from <= mark.Place {
			last.to = max(last.to, mark.Place)
			return
		}
	}
	if len(g.list) >= maxGaps {
		g.merge()
	}
	g.growing[key] = len(g.list)
	g.list = append(g.list, gap{mark.Run, mark.Place, mark.Place, topic, routing, queue})
}

// interrupt records an item that the receiver has or is about to get.
func (g *gaps) interrupt(run uint64, topic uint32) {
	if g != nil {
		delete(g.growing, stream{run, topic})
	}
}

func (g *gaps) anyGrowing() bool { return g != nil && len(g.growing) > 0 }

// merge makes one gap of all that the run with the most has. If each has one, the oldest
// goes: a cursor remembers far fewer runs than that.
func (g *gaps) merge() {
	counts, most := map[uint64]int{}, g.list[0]
	for _, each := range g.list {
		counts[each.run]++
		if counts[each.run] > counts[most.run] {
			most = each
		}
	}
	merged := gap{run: most.run, from: most.from, to: most.to, topic: anyTopic}
	g.remove(func(each gap) bool {
		if each.run == most.run {
			merged.from, merged.to = min(merged.from, each.from), max(merged.to, each.to)
		}
		return each.run == most.run
	})
	if counts[most.run] > 1 {
		g.list = append(g.list, merged)
	}
}

func (g *gaps) remove(ended func(gap) bool) {
	if g == nil {
		return
	}
	n := len(g.list)
	g.list = slices.DeleteFunc(g.list, ended)
	if len(g.list) < n {
		g.changed = true
		g.index()
	}
}

// index lets those gaps grow that no item can have interrupted: a parked topic's, and that
// of the messages that their routes could not render, which have no topic.
func (g *gaps) index() {
	g.growing = map[stream]int{}
	for i, each := range g.list {
		if each.queue != "" || each.topic == topicSum("") {
			g.growing[stream{each.run, each.topic}] = i
		}
	}
}

// moved records that a message has left a parked topic's queue for another, or has died.
func (g *gaps) moved(queue string) {
	for i := 0; g != nil && i < len(g.list); i++ {
		if g.list[i].queue == queue {
			g.list[i].queue, g.changed = "", true
		}
	}
}

// annotate writes the gaps into a cursor that nobody else has yet.
func (g *gaps) annotate(cursor message.Cursor) message.Cursor {
	for i := 0; g != nil && i < len(cursor); i++ {
		var list []byte
		for _, each := range g.list {
			if each.run == cursor[i].Run {
				each.queue = "" // which is no business of the receiver's
				list = each.append(list)
			}
		}
		cursor[i].Gaps = base64.RawStdEncoding.EncodeToString(list)
	}
	return cursor
}

// gapsOf returns those that a receiver's cursor lists.
func gapsOf(cursor message.Cursor) (list []gap) {
	for _, run := range cursor {
		data, _ := base64.RawStdEncoding.DecodeString(run.Gaps) // what does decode is still true
		list = append(list, parseGaps(data)...)
	}
	return list
}

// A gap is stored as its run, its first place, its length, its topic and routing, and its queue.
func (g gap) append(b []byte) []byte {
	b = binary.AppendUvarint(binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, g.run), g.from), g.to-g.from)
	return message.AppendField(binary.LittleEndian.AppendUint64(b, uint64(g.topic)<<32|uint64(g.routing)), g.queue)
}

// parseGaps leaves out a gap that is cut short.
func parseGaps(data []byte) (list []gap) {
	f := message.Fields{Rest: data}
	for len(f.Rest) > 0 {
		g := gap{run: f.Uint64(), from: f.Uvarint()}
		g.to = g.from + f.Uvarint()
		sums := f.Uint64()
		g.topic, g.routing, g.queue = uint32(sums>>32), uint32(sums), f.Text()
		if !f.Short {
			list = append(list, g)
		}
	}
	return list
}

// contains reports whether an item may be in the gap. Under other routes than the gap's, its
// topic and its index among its record's items may both have been different.
func (g gap) contains(mark message.Mark, topic, routing uint32) bool {
	if g.run != mark.Run {
		return false
	}
	if g.topic != anyTopic && g.routing != routing {
		return g.from>>message.PartBits <= mark.Place>>message.PartBits && mark.Place>>message.PartBits <= g.to>>message.PartBits
	}
	return g.from <= mark.Place && mark.Place <= g.to && (g.topic == anyTopic || g.topic == topic)
}
