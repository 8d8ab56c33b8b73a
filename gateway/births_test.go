package gateway

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/ingress"
	"sluice/internal/message"
)

func TestABirthThatIsShedVoidsItsNodesAliasesThoughSeqLinesUp(t *testing.T) {
	const config = bothSinks + `routes:
  - {name: plant, match: 'spBv1.0/#', rules: [{decode: {format: sparkplug}}], to: [{egress: one}]}
  - {name: filler, match: 'm/#', to: [{egress: two}]}`
	// A birth at seq 0 gives alias 1 a name of one letter, and data at seq 1 gives it the value 2.
	const birth, data = "\x12\x09\x0a\x01%s\x10\x01\x20\x08\x58\x01\x18\x00", "\x12\x04\x10\x01\x58\x02\x18\x01"
	for _, crashes := range []bool{false, true} {
		whileEditing(t, 1, config, func(e *edited) {
			send := func(topic, payload string) {
				p := e.gate.Input("nodes").Publisher("node")
				e.must(p.Add(&message.Message{Topic: "spBv1.0/g/" + topic, Payload: []byte(payload), Retain: true}))
				e.submit(p)
				time.Sleep(time.Minute)
			}
			send("NBIRTH/n", fmt.Sprintf(birth, "a"))
			send("NBIRTH/other", fmt.Sprintf(birth, "o"))

			e.takeDown("two", true)
			for err := error(nil); !errors.Is(err, ingress.ErrFull); time.Sleep(time.Millisecond) {
				p := e.publisher()
				e.add(p, strings.Repeat("x", 16<<10))
				_, err = p.TrySubmit(e.t.Context())
				p.Discard()
			}
			send("NBIRTH/n", fmt.Sprintf(birth, "b"))
			if crashes {
				e.crashInto(config)
			}
			e.takeDown("two", false)
			time.Sleep(time.Minute)

			send("NDATA/n", data)
			send("NDATA/other", data)
			send("NBIRTH/n", fmt.Sprintf(birth, "c"))
			send("NDATA/n", data)
			var got []string
			e.sinks["one"].set(func() {
				for _, d := range e.sinks["one"].got {
					got = append(got, gjson.Get(d.payload, "name").Str+"="+gjson.Get(d.payload, "value").Raw)
				}
			})
			dead, err := e.Egress("one").Dead(0, 10)
			e.must(err)
			if !slices.Equal(got, []string{"a=1", "o=1", "o=2", "c=1", "c=2"}) || len(dead) != 1 || string(dead[0].Message.Payload) != data {
				e.t.Errorf("the readings are %q, with %d dead letters", got, len(dead))
			}
			if keys, _ := e.buffer.StateSize("gate/"); keys != 0 {
				e.t.Errorf("%d nodes are still remembered", keys)
			}
		})
	}
}
