package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"sluice/egress"
)

// RocketMQ keeps order only within a queue, and a topic's route changes whenever queues are
// added or a broker is away. So a key is placed by the topic's layout, which is the queues that it
// had when the lane first sent to it, and not by today's route. The layout is kept on disk.

// A layout is stored as JSON, in a note for its lane and topic.
type layout struct {
	Generation  int            `json:"generation"`
	NameServers []string       `json:"name_servers"`
	Brokers     []brokerQueues `json:"brokers"`
}

// brokerQueues are one broker's queues, which are numbered from zero.
type brokerQueues struct {
	Broker string `json:"broker"`
	Queues int    `json:"queues"`
}

// A placement is a topic's layout, matched with today's route.
type placement struct {
	slots   []queue // in the layout's order; one may be in several
	absent  error   // why some slots have no queue
	unsaved []byte  // the layout, if it is new
}

func newLayout(cfg *Config, route []queue) layout {
	l := layout{Generation: cfg.QueueGeneration, NameServers: cfg.nameServers()}
	for _, q := range route {
		if q.id == 0 {
			l.Brokers = append(l.Brokers, brokerQueues{Broker: q.broker})
		}
		l.Brokers[len(l.Brokers)-1].Queues++
	}
	return l
}

// holds is false once the operator has asked for a new layout, or named another cluster.
func (l *layout) holds(cfg *Config, route []queue) bool {
	sameServer := func(addr string) bool { return slices.Contains(l.NameServers, addr) }
	sameBroker := func(s brokerQueues) bool { return len(queuesOf(s.Broker, route)) > 0 }
	return len(l.Brokers) > 0 && l.Generation == cfg.QueueGeneration &&
		(slices.ContainsFunc(cfg.nameServers(), sameServer) || slices.ContainsFunc(l.Brokers, sameBroker))
}

func queuesOf(broker string, route []queue) []queue {
	return slices.DeleteFunc(slices.Clone(route), func(q queue) bool { return q.broker != broker })
}

// place gives each slot of the layout its queue in the route. One that its broker no longer has
// goes to another of that broker's. A broker that is not in the route leaves its slots empty.
func (l *layout) place(route []queue) (slots []queue, absent string) {
	for _, s := range l.Brokers {
		queues := queuesOf(s.Broker, route)
		if len(queues) == 0 {
			queues, absent = make([]queue, 1), s.Broker
		}
		for id := range s.Queues {
			slots = append(slots, queues[id%len(queues)])
		}
	}
	return slots, absent
}

// queueFor returns the queue of a key, or why its messages must wait.
func (p *placement) queueFor(key string) (queue, error) {
	if len(p.slots) > 0 {
		if q := p.slots[crc32.ChecksumIEEE([]byte(key))%uint32(len(p.slots))]; q != (queue{}) {
			return q, nil
		}
	}
	return queue{}, p.absent
}

func (s *session) noteName(topic string) string { return "layout/" + s.lane.String() + "/" + topic }

// placement asks for a topic's route, and matches its layout with that.
func (s *session) placement(ctx context.Context, topic string) (*placement, error) {
	route, err := s.route(ctx, topic)
	if err != nil || len(route) == 0 {
		return &placement{absent: missing(topic, errNoTopic)}, err
	}
	note, err := s.notes.Get(s.noteName(topic))
	if err != nil {
		return nil, err
	}
	var l layout
	p := new(placement)
	if json.Unmarshal(note, &l) != nil || !l.holds(s.cfg, route) {
		l = newLayout(s.cfg, route)
		p.unsaved, _ = json.Marshal(l) // it has only strings and numbers
	}
	slots, absent := l.place(route)
	if absent != "" {
		// A topic that is created on first use is at first only at the brokers that were sent to.
		pattern, err := s.patternRoute(ctx, topic)
		if err != nil && !errors.As(err, new(refusal)) {
			return nil, err
		}
		pattern = slices.DeleteFunc(pattern, func(q queue) bool {
			createdSo := func(s brokerQueues) bool { return s.Broker == q.broker && s.Queues <= createdQueues }
			return len(queuesOf(q.broker, route)) > 0 || !slices.ContainsFunc(l.Brokers, createdSo)
		})
		slots, absent = l.place(append(route, pattern...))
	}
	p.slots = slots
	if absent != "" {
		p.absent = fmt.Errorf("topic %s: rocketmq broker %s has some of its keys, and is away or takes no writes; "+
			"if that is for good, raise queue_generation", topic, absent)
	}
	return p, nil
}

// saveLayouts stores the new layouts of the topics that have turned out to be there. If it
// cannot, their items are sent again.
func (s *session) saveLayouts(items []egress.Outgoing) error {
	notes, used := map[string][]byte{}, map[*placement]bool{}
	for _, out := range items {
		if p := s.placements[out.Topic]; p.unsaved != nil && out.Taken && !used[p] {
			notes[s.noteName(out.Topic)], used[p] = p.unsaved, true
		}
	}
	if len(notes) == 0 {
		return nil
	}
	if err := s.notes.Put(notes); err != nil {
		for i := range items {
			items[i].Taken = items[i].Taken && !used[s.placements[items[i].Topic]]
		}
		return err
	}
	for p := range used {
		p.unsaved = nil
	}
	return nil
}
