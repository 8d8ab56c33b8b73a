package routing

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
	"sluice/internal/message"
)

var splitRule = stepKind("split", "split makes a message of each item of an array.", compileSplit)

// Split makes a message of each item of an array.
type Split struct {
	// Field is the array. The default is the payload itself.
	Field string `yaml:"field"`
	// Keep lists fields of the payload to copy into each item.
	Keep []string `yaml:"keep"`
}

// MaxItems bounds the messages that a split makes of one.
const MaxItems = 10_000

func compileSplit(settings *Split, c *compilation) *Step {
	return &Step{stateless: true, Logic: &splitter{
		array: parsePayloadField(cmp.Or(settings.Field, "payload"), c.faults.At("field")),
		keep:  parsePaths(settings.Keep, c.faults.At("keep")),
	}}
}

type splitter struct {
	forgetful
	array field
	keep  [][]string
}

func (s *splitter) Take(t Turn, m *message.Message) error {
	items, size, err := s.items(m)
	if err == nil {
		err = t.Spend(size)
	}
	if err != nil {
		return err
	}
	if len(items) == 0 {
		t.Drop()
	}
	id := t.Derive(m.ID)
	nameItems(m, s.array.name, len(items))
	for i, payload := range items {
		item := *m
		item.ID, item.Payload = id, payload
		item.ID.Seq += uint64(i)
		t.Pass(&item)
	}
	return nil
}

// nameItems sets the items that are about to be made of another site's message apart from those of a hub which
// divides it in another way, under the same ids.
func nameItems(m *message.Message, by string, count int) {
	if m.Hop.Sender != "" {
		m.Hop.First.Piece.Copy += message.PieceName(m.Step, by, count)
	}
}

func (*splitter) Decode(*message.Fields) State { return nil }

// items returns the payloads that a split makes of m, and the size of those messages
// in all: each has its own copy of the headers.
func (s *splitter) items(m *message.Message) (items [][]byte, size int, err error) {
	array, err := s.array.json(m)
	if err != nil {
		return nil, 0, err
	}
	if array[0] != '[' {
		return nil, 0, fmt.Errorf("%s is not an array: %s", s.array.name, excerpt(array))
	}
	var kept []located
	if len(s.keep) > 0 {
		parent, err := parseObject(m)
		if err == nil {
			kept, err = parent.locateAll(s.keep)
		}
		if err != nil {
			return nil, 0, err
		}
	}
	overhead := len(m.Append(nil)) - len(m.Payload)
	gjson.Parse(array).ForEach(func(_, found gjson.Result) bool {
		item := &value{raw: found.Raw}
		for _, k := range kept {
			if k.value != nil && item.get(k.path) == nil && item.set(k.path, k.value) != nil {
				err = fmt.Errorf("%s[%d] is %s, and has no object to keep %s in", s.array.name, len(items), excerpt(found.Raw), strings.Join(k.path, "."))
			}
		}
		items = append(items, item.append(nil))
		size += overhead + len(items[len(items)-1])
		if len(items) > MaxItems || size > maxResult {
			err = fmt.Errorf("%s makes more than %d messages, or more than %v", s.array.name, MaxItems, config.Size(maxResult))
		}
		return err == nil
	})
	return items, size, err
}
