package message

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Lane is one of the buffer's three logs. A lower lane is more urgent.
type Lane uint8

// The lanes, and how many there are.
const (
	Urgent Lane = iota
	Normal
	Bulk
	Lanes
)

var laneNames = [Lanes]string{"urgent", "normal", "bulk"}

func (l Lane) String() string { return laneNames[l] }

// MarshalText gives the lane's name.
func (l Lane) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads a lane's name in any letter case.
func (l *Lane) UnmarshalText(text []byte) error {
	i := slices.Index(laneNames[:], strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("no lane is named %q; the lanes are urgent, normal and bulk", text)
	}
	*l = Lane(i)
	return nil
}

// An ID names a message everywhere and for ever. Run is drawn at random at each
// start, so a blank disk or an old snapshot never repeats an ID.
type ID struct {
	Run  uint64
	Lane Lane
	Seq  uint64
}

// IsZero reports whether no ID has been given yet.
func (id ID) IsZero() bool { return id.Run == 0 }

// String gives the ID's text, such as 9f2c51be00a4c3d7-n-8811.
func (id ID) String() string { return string(id.Append(make([]byte, 0, 40))) }

// Append appends the ID's text to b.
func (id ID) Append(b []byte) []byte {
	var run [8]byte
	binary.BigEndian.PutUint64(run[:], id.Run)
	b = append(hex.AppendEncode(b, run[:]), '-', laneNames[id.Lane][0], '-')
	return strconv.AppendUint(b, id.Seq, 10)
}

// ParseID reads what String wrote, in any letter case.
func ParseID(s string) (ID, error) {
	if parts := strings.Split(strings.ToLower(s), "-"); len(parts) == 3 {
		run, runErr := strconv.ParseUint(parts[0], 16, 64)
		lane := slices.IndexFunc(laneNames[:], func(name string) bool { return name[:1] == parts[1] })
		seq, seqErr := strconv.ParseUint(parts[2], 10, 64)
		if runErr == nil && seqErr == nil && lane >= 0 && run != 0 {
			return ID{run, Lane(lane), seq}, nil
		}
	}
	return ID{}, fmt.Errorf("%q is not a message id, which looks like 9f2c51be00a4c3d7-n-8811", s)
}
