package stage

import (
	"math"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

// An engine follows this site's steady clock, and the wall clock of every site that feeds it.
//
// This site's wall clock is the steady one and a skew, which each of its own messages shows.
// For another site it keeps a watermark in each lane: a time before which that site has no
// more to send. Each of the site's messages sets it, to a little before the message's own
// time. When a rule waits for a time that no message shows, the stage asks the site. No
// watermark is stored: after a restart the next message or answer gives it again.

const (
	// Grace is how far out of order a site's messages are taken to be: each is stamped a
	// moment before it is stored. One that takes longer is a late reading.
	Grace = 250 * time.Millisecond

	quietGraces = 12 // in routing.Turn's Quiet

	// skewJitter is how far two readings of the skew may differ with no step of the clock.
	skewJitter = int64(50 * time.Millisecond)

	// askLazily is how long a site is left unasked if its answer would only free some room.
	askLazily = 10 * time.Minute
)

type clocks struct {
	now   int64 // the latest steady time that the engine has met; it never goes back
	skew  int64
	grace int64

	// byArrival is when this route's stage first ran in this format. Messages that were
	// stored before then go by when they arrived, as they would have.
	byArrival int64

	feeds   map[routing.Feed]*feed
	wanting []*feed // those whose want the stage has yet to look at
}

func newClocks(grace time.Duration) clocks {
	return clocks{now: math.MinInt64, byArrival: math.MinInt64, grace: int64(grace), feeds: map[routing.Feed]*feed{}}
}

// A feed is what the engine knows of another site's time in one lane.
type feed struct {
	routing.Feed
	queue     string   // the name of its queue in each memory
	via       []string // the sites that its last message passed on the way here, this one not included
	watermark int64
	skew      routing.When // of its last message's time from the steady clock; no more than the true one
	want      int64        // the earliest time that a rule waits for, or Never
	listed    bool         // in wanting
}

func newFeed(id routing.Feed) *feed {
	id.Site = strings.Clone(id.Site)
	return &feed{Feed: id, queue: string(id.Append([]byte(feedQueue))), watermark: math.MinInt64, want: Never}
}

func (e *Engine) feed(id routing.Feed) *feed {
	f := e.feeds[id]
	if f == nil {
		f = newFeed(id)
		e.feeds[f.Feed] = f
		e.saveFeed(f)
	}
	return f
}

func (e *Engine) arrived(m *message.Message) bool {
	return m.Received < e.byArrival && m.Clock != message.PayloadClock
}

// hear learns the time from a message. It returns the message's feed, or nil for this site's.
func (e *Engine) hear(m *message.Message, lane message.Lane) *feed {
	stamped := m.Clock == message.SiteClock && !e.arrived(m)
	if len(m.Via) == 0 && stamped {
		e.setSkew(m.Time - m.Received)
		return nil
	}
	e.setSkew(int64(e.host.Skew()))
	if len(m.Via) == 0 {
		return nil
	}
	f := e.feed(routing.Feed{Site: m.Site, Lane: lane})
	if via := m.Via[:len(m.Via)-1]; !slices.Equal(f.via, via) {
		f.via = nil
		for _, site := range via {
			f.via = append(f.via, strings.Clone(site))
		}
		e.saveFeed(f)
	}
	if stamped {
		// It may go back, so that a clock that was ahead spoils nothing once it is mended.
		f.watermark, f.skew = m.Time-e.grace, routing.When{Time: m.Time - m.Received, Set: true}
	}
	return f
}

func (c *clocks) setSkew(skew int64) {
	if skew > c.skew+skewJitter || skew < c.skew-skewJitter {
		c.skew = skew
	}
}

func (e *Engine) moment(m *message.Message, lane message.Lane) routing.Moment {
	if e.arrived(m) {
		return routing.Moment{Time: e.now + e.skew, Lane: lane}
	}
	moment := routing.Moment{Time: m.Time, Clock: m.Clock, Lane: lane}
	if len(m.Via) > 0 {
		moment.Feed = e.feed(routing.Feed{Site: m.Site, Lane: lane}).Feed
	}
	return moment
}

// whenLocalPasses returns the steady time at which this site's own messages have passed a date.
func (c *clocks) whenLocalPasses(date int64) int64 { return date - c.skew + c.grace }

func (e *Engine) passed(id routing.Feed, at int64) bool {
	if id.Local() {
		return e.now >= e.whenLocalPasses(at)
	}
	f := e.feed(id)
	e.want(f, at)
	return f.watermark >= at
}

func (m *memory) askAt(due int64) int64 {
	if m.step.Holds() || due == Never {
		return due
	}
	return due + int64(askLazily)
}

// want notes that a rule waits for a feed to pass a time.
func (c *clocks) want(f *feed, at int64) {
	if at > f.watermark && at < f.want {
		f.want = at
		c.list(f)
	}
}

func (c *clocks) list(f *feed) {
	if !f.listed {
		f.listed, c.wanting = true, append(c.wanting, f)
	}
}

// tell takes a site's word for its watermark. Every message that the site had sent before
// it must have been fed. It returns false if it has stopped for a commit.
func (e *Engine) tell(id routing.Feed, watermark int64) (done bool) {
	f := e.feed(id)
	f.watermark = max(f.watermark, watermark)
	e.list(f)
	return e.catchUp(f)
}

// catchUp wakes what a feed's watermark has passed. It returns false if it has stopped for a commit.
func (e *Engine) catchUp(f *feed) (done bool) {
	if f.want <= f.watermark {
		f.want = Never
	}
	for _, m := range e.memories {
		q := m.queue(f.queue)
		for q.head() <= f.watermark && q.head() != Never {
			if e.full() {
				return false
			}
			e.wake(m.pop(q), routing.Due)
		}
		e.want(f, m.askAt(q.head()))
	}
	return true
}
