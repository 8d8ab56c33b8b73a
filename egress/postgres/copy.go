package postgres

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"sluice/egress"
)

// COPY's text format lets the server read a value of any type. Its binary format needs no
// escapes and no hexadecimal, so it is used where every column's binary form is plain, as in
// the default table.
const (
	binaryHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	binaryTrailer = "\xff\xff"
	jsonbVersion  = 1
	// epochMicros is the start of 2000, from which postgres counts.
	epochMicros = 946_684_800_000_000
)

func (c *column) isMessageTime() bool { return c.isTime() && c.source.part == "time" }

func (t *table) binary() bool {
	return !slices.ContainsFunc(t.columns, func(c *column) bool {
		return !c.isText() && !c.isJSON() && c.Type != "bytea" && !c.isMessageTime()
	})
}

func (t *table) copySQL() string {
	sql := "COPY " + t.name + " (" + list(t.columns) + ") FROM STDIN"
	if t.binary() {
		return sql + " (FORMAT binary)"
	}
	return sql
}

func (t *table) copyData(items []*egress.Item) []byte {
	const usualOverhead = 128
	size := 0
	for _, item := range items {
		size += len(item.Message.Payload) + usualOverhead
	}
	data := make([]byte, 0, size)
	if !t.binary() {
		for _, item := range items {
			data = t.appendText(data, item)
		}
		return data
	}
	data = append(data, binaryHeader...)
	for _, item := range items {
		data = t.appendBinary(data, item)
	}
	return append(data, binaryTrailer...)
}

func (t *table) appendBinary(data []byte, item *egress.Item) []byte {
	be := binary.BigEndian
	data = be.AppendUint16(data, uint16(len(t.columns)))
	for _, c := range t.columns {
		if c.isMessageTime() {
			data = be.AppendUint64(be.AppendUint32(data, 8), uint64(time.Unix(0, item.Message.Time).UnixMicro()-epochMicros))
			continue
		}
		value := c.value(item)
		switch {
		case value == nil:
			data = be.AppendUint32(data, math.MaxUint32)
		case c.Type == "jsonb":
			data = append(be.AppendUint32(data, uint32(1+len(value))), jsonbVersion)
		default:
			data = be.AppendUint32(data, uint32(len(value)))
		}
		data = append(data, value...)
	}
	return data
}

func (t *table) appendText(data []byte, item *egress.Item) []byte {
	for i, c := range t.columns {
		if i > 0 {
			data = append(data, '\t')
		}
		value := c.text(item)
		if value == nil {
			data = append(data, `\N`...)
		}
		for _, b := range value {
			switch b {
			case '\\':
				data = append(data, `\\`...)
			case '\t':
				data = append(data, `\t`...)
			case '\n':
				data = append(data, `\n`...)
			case '\r':
				data = append(data, `\r`...)
			default:
				data = append(data, b)
			}
		}
	}
	return append(data, '\n')
}
