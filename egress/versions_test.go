package egress_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/routing"
	"sluice/routing/versions"
)

type routesFile struct {
	Routes []routing.Config `yaml:"routes"`
}

func (*routesFile) Check(config.Faults) {}

// versioned gives the rig one route, with a copy for each topic, whose versions are stored.
func (r *rig) versioned(topics string) {
	var to []string
	for topic := range strings.FieldsSeq(topics) {
		to = append(to, "{egress: core, topic: '"+topic+"'}")
	}
	var file routesFile
	_, err := config.Parse("sluice.yaml", []byte("routes: [{name: all, match: '#', to: ["+strings.Join(to, ", ")+"]}]"), &file)
	r.must(err)
	r.routes, r.adopts = file.Routes, true
}

func (r *rig) adopt() {
	adoption, err := versions.Adopt(r.buffer, r.table)
	r.must(err)
	r.must(adoption.Save(ctx))
	r.table = adoption.Table
}

// edit changes the route, by a reload or across a power cut.
func (r *rig) edit(topics string, crash bool) {
	r.versioned(topics)
	if crash {
		r.powerCut()
		return
	}
	r.table = routing.Compile(r.routes, nil, []string{"core"}, config.NewFaults())
	r.adopt()
	r.loop.Reroute(r.table, nil, true)
}

// failAfter has the receiver take so many batches, and then none.
func (r *rig) failAfter(batches int) {
	r.set(func() {
		r.mishap = func() (before, after error) {
			batches--
			if batches < 0 {
				return errors.New("gone"), nil
			}
			return nil, nil
		}
	})
}

func inBothWays(t *testing.T, topics string, test func(r *rig, crash bool)) {
	for _, crash := range []bool{false, true} {
		t.Run(fmt.Sprint("crash=", crash), func(t *testing.T) {
			inBubble(t, 1, func(r *rig) { r.versioned(topics) }, func(r *rig) { test(r, crash) })
		})
	}
}

func TestAMessageThatIsHalfDeliveredIsFinishedByItsVersion(t *testing.T) {
	inBothWays(t, "a b c", func(r *rig, crash bool) {
		r.stop()
		r.terms.Messages = 1
		r.start()
		r.failAfter(4)
		r.publish("t=1", "t=2", "t=3")
		r.expect("a", "1", "2")
		r.edit("c d", crash)
		time.Sleep(time.Minute)
		r.failAfter(3)
		r.expect("c", "1", "2", "3")
		r.edit("e", crash)
		r.failAfter(100)
		r.publish("t=4")
		r.expect("a", "1", "2")
		r.expect("b", "1", "2")
		r.expect("c", "1", "2", "3")
		r.expect("d", "3")
		r.expect("e", "4")
	})
}

func TestAMessageThatWasReceivedUnconfirmedGetsNoCopyFromAnEdit(t *testing.T) {
	inBothWays(t, "a", func(r *rig, crash bool) {
		r.set(func() {
			r.mishap = func() (before, after error) { r.down = true; return nil, errors.New("the answer was lost") }
		})
		r.publish("t=1")
		r.expect("a", "1")
		r.edit("b a", crash)
		r.set(func() { r.down, r.mishap = false, nil })
		r.publish("t=2")
		r.expect("a", "1", "2")
		r.expect("b", "2")
	})
}

func TestOnlyTheMessagesWithADivertedCopyStayWithTheirVersion(t *testing.T) {
	inBothWays(t, "{topic} all", func(r *rig, crash bool) {
		r.failAfter(0)
		r.set(func() { r.missing["late"] = true })
		r.publish("t=1", "late=2", "t=3")
		r.expect("all")
		r.edit("new {topic}", crash)
		r.failAfter(100)
		r.expect("new", "1", "3")
		r.expect("all", "2")
		r.set(func() { r.missing["late"] = false })
		r.expect("late", "2")
		r.expect("t", "1", "3")
		r.expectCounts(0, 0)
	})
}

func TestAParkedCopyFollowsItsDestinationThroughAnEdit(t *testing.T) {
	inBothWays(t, "a typo", func(r *rig, crash bool) {
		r.set(func() { r.missing["typo"] = true })
		r.publish("t=1")
		r.expect("a", "1")
		r.edit("{payload.none} a", crash)
		r.expect("a", "1")
		r.expectCounts(0, 1)
		r.edit("right a", crash)
		_, err := r.loop.Retry(ctx, 0)
		r.must(err)
		r.expect("right", "1")
		r.expect("a", "1")
	})
}
