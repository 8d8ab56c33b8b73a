package stage

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

// A window is one key's readings so far.
type window struct {
	Key    string   `json:"key,omitempty"` // if the rule gives one
	Start  int64    `json:"start"`         // by the wall clock
	End    int64    `json:"end"`
	Count  uint64   `json:"count"`
	Fields []*tally `json:"fields,omitempty"`
}

// A tally is exact. Min, Max and Last are spelled as their publisher spelled them.
type tally struct {
	Name  string   `json:"name"`
	Count int64    `json:"count"`
	Sum   *big.Rat `json:"sum"`
	Min   string   `json:"min"`
	Max   string   `json:"max"`
	Last  string   `json:"last"`

	min, max *big.Rat
}

// maxSumBits is twice what a sum of the numbers that routing.Number takes can need.
const maxSumBits = 1 << 14

func (t *tally) malformed() bool {
	notNumber := func(text string) bool { return !json.Valid([]byte(text)) || routing.Number(text) == nil }
	return t == nil || t.Count < 1 || t.Sum == nil || max(t.Sum.Num().BitLen(), t.Sum.Denom().BitLen()) > maxSumBits ||
		notNumber(t.Min) || notNumber(t.Max) || notNumber(t.Last)
}

func (e *Engine) aggregate(s *step, key string, m *message.Message, lane message.Lane) error {
	values, err := s.Values(m)
	if err != nil {
		return err
	}
	numbers := make([]*big.Rat, len(values))
	for i, v := range values {
		if numbers[i] = routing.Number(v); numbers[i] == nil && v != "" {
			return fmt.Errorf("%s is %.40s, which is not a number that can be added up", s.Fields[i], v)
		}
	}
	id := idOf(m, key)
	if s.entries[id] == nil {
		e.remember(s, id, e.newWindow(s, key, m, lane))
	}
	open := s.entries[id]
	open.Lane, s.changed[id] = min(open.Lane, lane), true
	open.Window.Count++
	for i, n := range numbers {
		if n != nil {
			open.Window.add(s.Fields[i], strings.Clone(values[i]), n)
		}
	}
	return nil
}

// newWindow gives the result the address and the history of the first reading, but none of its content.
func (e *Engine) newWindow(s *step, key string, m *message.Message, lane message.Lane) *entry {
	length := int64(s.Aggregate.Window)
	start := e.clock - (e.clock%length+length)%length
	w := &window{Start: start + int64(e.host.Skew())}
	if w.End = w.Start + length; s.Aggregate.Key != "" {
		w.Key = strings.Clone(key)
	}
	result := message.Message{
		ID: e.derive(s, m.ID), Site: m.Site, Via: m.Via, Time: w.End, Ingress: m.Ingress, Client: m.Client,
		Topic: m.Topic, Key: m.Key, ContentType: "application/json", QoS: 1, Text: true,
	}
	return &entry{Due: start + length, Window: w, Message: result.Append(nil), Lane: lane}
}

func (w *window) add(name, text string, n *big.Rat) {
	i := slices.IndexFunc(w.Fields, func(t *tally) bool { return t.Name == name })
	if i < 0 {
		i, w.Fields = len(w.Fields), append(w.Fields, &tally{Name: name, Sum: new(big.Rat), Min: text, Max: text})
	}
	t := w.Fields[i]
	if t.min == nil {
		t.min, t.max = routing.Number(t.Min), routing.Number(t.Max)
	}
	if n.Cmp(t.min) < 0 {
		t.min, t.Min = n, text
	}
	if n.Cmp(t.max) > 0 {
		t.max, t.Max = n, text
	}
	t.Count, t.Last = t.Count+1, text
	t.Sum.Add(t.Sum, n)
}

type summary struct {
	Count int64       `json:"count"`
	Min   json.Number `json:"min"`
	Max   json.Number `json:"max"`
	Mean  any         `json:"mean"`
	Sum   any         `json:"sum"`
	Last  json.Number `json:"last"`
}

func (w *window) result() []byte {
	fields := map[string]summary{}
	for _, t := range w.Fields {
		mean := new(big.Rat).Quo(t.Sum, big.NewRat(t.Count, 1))
		fields[t.Name] = summary{t.Count, json.Number(t.Min), json.Number(t.Max), nearest(mean), nearest(t.Sum), json.Number(t.Last)}
	}
	payload, _ := json.Marshal(struct { // every number has been checked
		Key    string             `json:"key,omitempty"`
		Start  time.Time          `json:"start"`
		End    time.Time          `json:"end"`
		Count  uint64             `json:"count"`
		Fields map[string]summary `json:"fields,omitempty"`
	}{w.Key, time.Unix(0, w.Start).UTC(), time.Unix(0, w.End).UTC(), w.Count, fields})
	return payload
}

// nearest keeps every digit of a whole number, and rounds any other to a float.
func nearest(n *big.Rat) any {
	if f, _ := n.Float64(); !n.IsInt() && !math.IsInf(f, 0) {
		return f
	}
	return json.Number(n.FloatString(0))
}
