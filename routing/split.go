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
	s := &Step{keep: parsePaths(settings.Keep, c.faults.At("keep"))}
	s.addField(cmp.Or(settings.Field, "payload"), c.faults.At("field"))
	return s
}

// Items returns the payloads that a split makes of m, and the size of those messages
// in all: each has its own copy of the headers.
func (s *Step) Items(m *message.Message) (items [][]byte, size int, err error) {
	array, err := s.fields[0].json(m)
	if err != nil {
		return nil, 0, err
	}
	if array[0] != '[' {
		return nil, 0, fmt.Errorf("%s is not an array", s.fields[0].name)
	}
	kept := make([]*value, len(s.keep))
	if len(kept) > 0 {
		parent, err := parseObject(m)
		if err != nil {
			return nil, 0, err
		}
		for i, path := range s.keep {
			kept[i] = parent.get(path)
		}
	}
	envelope := len(m.Append(nil)) - len(m.Payload)
	gjson.Parse(array).ForEach(func(_, found gjson.Result) bool {
		item := &value{raw: found.Raw}
		for i, path := range s.keep {
			if kept[i] != nil && item.get(path) == nil && !item.set(path, kept[i]) {
				err = fmt.Errorf("item %d has no object to keep %s in", len(items), strings.Join(path, "."))
			}
		}
		items = append(items, item.append(nil))
		if size += envelope + len(items[len(items)-1]); len(items) > MaxItems || size > maxResult {
			err = fmt.Errorf("%s makes more than %d messages, or more than %v", s.fields[0].name, MaxItems, config.Size(maxResult))
		}
		return err == nil
	})
	return items, size, err
}
