package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"sluice/gateway/adapter"
	"sluice/ingress"
)

// A subscriber is the Server of an ingress that subscribes. Each target has a loop of its own, so
// a slow one delays no other.
type subscriber struct {
	input *ingress.Input
	loops map[string]*Loop
}

// Subscribe returns the parts of an ingress whose sources keep Points, each under its name here.
func Subscribe(targets map[string]Source, input *ingress.Input) adapter.Parts {
	s := &subscriber{input: input, loops: map[string]*Loop{}}
	for name, target := range targets {
		s.loops[name] = NewLoop(target, input)
		s.loops[name].peer = name
	}
	return adapter.Parts{Server: s, Cause: s.cause, Details: func() any { return s.status() }}
}

func (s *subscriber) Serve(ctx context.Context) error {
	var serving sync.WaitGroup
	for _, loop := range s.loops {
		serving.Go(func() { _ = loop.Serve(ctx) }) // an outage is never an error
	}
	if err := s.forgetRemoved(ctx); err != nil && ctx.Err() == nil {
		s.input.Log.Warn("the points of removed targets stay on disk until the next start", "cause", err)
	}
	serving.Wait()
	return nil
}

// forgetRemoved deletes the points of the targets that the config no longer has.
func (s *subscriber) forgetRemoved(ctx context.Context) error {
	prefix, publisher := pointsPrefix(s.input), s.input.Publisher("")
	defer publisher.Discard()
	var keys []string
	err := s.input.Scan(prefix, func(key string, _ []byte) error {
		if target, _, _ := strings.Cut(key[len(prefix):], "\x00"); s.loops[target] == nil {
			keys = append(keys, key)
		}
		return nil
	})
	for i := 0; i < len(keys) && err == nil; i++ {
		publisher.Delete(keys[i])
		if publisher.Full() || i == len(keys)-1 {
			_, err = publisher.Submit(ctx)
		}
	}
	return err
}

func (s *subscriber) status() TargetStatus {
	all := TargetStatus{Targets: len(s.loops), Troubles: map[string]string{}}
	for name, loop := range s.loops {
		status := loop.Status()
		if status.Cause != "" {
			all.Troubles[name] = status.Cause
		}
		all.reading = all.reading || status.Connected
	}
	return all
}

func (s *subscriber) cause() string {
	if err := sumUp(s.status().Troubles, len(s.loops)); err != nil {
		return err.Error()
	}
	return ""
}

// TargetStatus says which targets cannot be read in full, and why.
type TargetStatus struct {
	Targets  int               `json:"targets"`
	Troubles map[string]string `json:"troubles,omitempty"`

	reading bool
}

// Reading reports whether some target gives values, whatever its troubles.
func (s TargetStatus) Reading() bool { return s.reading }

// Polled returns the fields, for a caller that does not know the type.
func (s TargetStatus) Polled() (targets int, troubles map[string]string) {
	return s.Targets, s.Troubles
}

// sumUp makes one error of the targets' troubles, or returns nil.
func sumUp(troubles map[string]string, targets int) error {
	if len(troubles) == 0 {
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(troubles)))
	if len(troubles) == 1 {
		return fmt.Errorf("%s: %s", first, troubles[first])
	}
	return fmt.Errorf("%d of %d targets, such as %s: %s", len(troubles), targets, first, troubles[first])
}
