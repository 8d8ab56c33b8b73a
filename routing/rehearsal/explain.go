package rehearsal

import "time"

// An Explanation is what one route does with one message. A route that takes it and
// has neither outcomes nor drops has left it to an earlier one that sends the same copy.
type Explanation struct {
	Route    string
	WhyNot   string            // empty if the route takes the message
	Saw      [][2]string       // as routing.Route.Saw gives it
	Dropped  map[string]uint64 // what its rules left out, by routing.Reason
	Outcomes []Outcome

	MissingRows uint64 // keys that a lookup did not find
}

// Explain tries one message on every route. The routes may be in use: their counts do
// not change.
func (s *Site) Explain(in Input, now time.Time) ([]Explanation, error) {
	if err := s.Check(in); err != nil {
		return nil, err
	}
	site := *s
	site.Routes = s.Routes.Uncounted()
	m, outcomes := site.Message(in, now), site.Run(now, []Input{in})
	all := make([]Explanation, len(site.Routes.Routes()))
	for i, route := range site.Routes.Routes() {
		all[i] = Explanation{
			Route: route.Name, WhyNot: route.Explain(m), Saw: route.Saw(m), Dropped: route.Stats().Dropped, MissingRows: route.Stats().MissingRows,
		}
	}
	for _, o := range outcomes {
		e := &all[site.Routes.Route(o.Route).Index]
		e.Outcomes = append(e.Outcomes, o)
	}
	return all, nil
}
