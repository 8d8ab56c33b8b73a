package snmppoll

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"iter"
	"strconv"
	"time"

	"sluice/internal/mib"
	"sluice/internal/reading"
)

// readings makes each reading only when it is asked for, since a point takes far less memory.
func (p *plan) readings(points []point) iter.Seq[*reading.Reading] {
	return func(yield func(*reading.Reading) bool) {
		var r reading.Reading
		var index []mib.IndexPart
		for _, pt := range points {
			oid := pt.OID.String()
			r = reading.Reading{Name: oid, Time: time.Unix(0, pt.at), Counter: pt.mark, Tags: r.Tags[:0]}
			object, instance := p.mibs.Variable(pt.OID)
			if object != nil {
				r.Name, index = object.InstanceName(instance), object.AppendIndex(index[:0], instance)
				r.Tags = appendTags(r.Tags, object, index)
			} else if named := p.mibs.Object(pt.OID); named != nil {
				r.Name = named.Name
			}
			r.Tags = append(r.Tags, reading.Tag{Name: "oid", Value: oid})
			p.setValue(&r, object, pt)
			if !yield(&r) {
				return
			}
		}
	}
}

func appendTags(tags []reading.Tag, object *mib.Object, index []mib.IndexPart) []reading.Tag {
	for _, part := range index {
		text, _ := part.Value.(string)
		if n, ok := part.Value.(uint32); ok {
			text = strconv.FormatUint(uint64(n), 10)
		}
		tags = append(tags, reading.Tag{Name: part.Name, Value: text})
	}
	if object.Units != "" {
		tags = append(tags, reading.Tag{Name: "unit", Value: object.Units})
	}
	return tags
}

func (p *plan) setValue(r *reading.Reading, object *mib.Object, pt point) {
	if pt.err != nil {
		r.Quality, r.Error = reading.Bad, pt.err.Error()
		if errors.Is(pt.err, errVanished) {
			r.Quality = reading.Stale
		}
		return
	}
	shown, _ := p.mibs.Show(object, pt.Varbind) // the point has no error, so it can be read
	r.Value, r.Text = shown.Value, shown.Text
	if object.Scaled() && r.Text != "" { // so that the value is in its unit
		r.Value, r.Text = json.Number(r.Text), ""
	}
	// Bytes are given in hex unless their text has all of them, or a MIB says what they mean.
	if text, isText := shown.Value.(string); shown.Value == nil || object == nil && !shown.Exact && isText && text != string(pt.Data) {
		r.Value, r.Text = hex.EncodeToString(pt.Data), text
		r.Tags = append(r.Tags, reading.Tag{Name: "encoding", Value: "hex"})
	}
}
