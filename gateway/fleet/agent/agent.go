// Package agent is a managed site's end of a fleet. It reports to the hub, tries the configs that
// the hub has for it, renews the site's certificate, and answers calls to the site's API.
//
// A config becomes the last good one in a single commit, after its trial. So whenever the power
// goes, the site starts on one that has run well, and needs no hub to do so. It keeps in the buffer:
//
//	fleet/site/state          a state, as JSON
//	fleet/site/config/INDEX   the last good config, packed, in chunks
package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/gateway/fleet"
	"sluice/gateway/status"
	"sluice/internal/link"
)

const (
	stateKey     = "fleet/site/state"
	configPrefix = "fleet/site/config/"
)

// A Site is the gateway that an Agent manages.
type Site interface {
	Config() *conf.Config
	Status() *status.Status
	// Install runs the site's own file with this overlay, or after an error changes nothing.
	Install(fleet.Overlay) error
	// API returns the admin API as a hub's user may call it.
	API(admin.Caller) http.Handler
}

// Options are what an Agent is made from.
type Options struct {
	Name       string // of the site
	Site       Site
	Config     fleet.Config
	Folder     fleet.Folder
	Buffer     *buffer.Buffer
	Log, Audit *slog.Logger
	// Unusable, if set, is why the gateway could not start on the last good config.
	Unusable error
}

type state struct {
	Good     fleet.Target     `json:"good"`
	Failures []status.Failure `json:"failures,omitempty"`
	// Attempts counts the trials of one rollout that have begun, in case it is what ends the process.
	Trying   int64 `json:"trying,omitempty"`
	Attempts int   `json:"attempts,omitempty"`
}

// An Agent is safe for concurrent use.
type Agent struct {
	opts     Options
	changed  chan struct{} // has the next report made at once
	checking sync.Mutex    // held while the scratch folder is in use
	sending  chan struct{} // held while a report is made and sent, so that they arrive in order
	calls    calls

	mu        sync.Mutex // guards the rest; only configure changes state
	state     state
	trial     *status.Trial
	unusable  error
	unrenewed error
	fetched   []byte // the config that was last checked, which is likely the next
	conn      *link.Conn
	relinked  chan struct{} // closed and replaced with conn
}

// Open reads the site's state, and returns its last good config for the gateway to start on.
func Open(opts Options) (*Agent, fleet.Overlay, error) {
	a := &Agent{opts: opts, changed: make(chan struct{}, 1), sending: make(chan struct{}, 1), relinked: make(chan struct{}), unusable: opts.Unusable}
	value, found, err := opts.Buffer.Get(stateKey)
	if found {
		err = json.Unmarshal(value, &a.state)
	}
	if err != nil {
		return nil, fleet.Overlay{}, fmt.Errorf("reading the config from the hub: %w", err)
	}
	if a.unusable != nil {
		return a, fleet.Overlay{}, nil
	}
	bundle, err := a.lastGood()
	if err != nil {
		return a, fleet.Overlay{}, err
	}
	overlay, err := a.unpack(bundle, a.state.Good, opts.Folder.InForce())
	if err == nil {
		err = a.settle(bundle, overlay)
	}
	return a, overlay, err
}

// HasConfig reports whether the site has a last good config.
func (a *Agent) HasConfig() bool { return a.current().Good.Config != "" }

func (a *Agent) current() state {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

// update changes what the site reports.
func (a *Agent) update(change func()) {
	a.mu.Lock()
	change()
	a.mu.Unlock()
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// Management returns what the link to the site's hubs needs.
func (a *Agent) Management() *link.Management {
	return &link.Management{Linked: a.linked, Handlers: link.Handlers{
		fleet.RequestCheck: link.Answer(a.answerCheck),
		fleet.RequestAPI:   link.Answer(a.answerAPI),
	}}
}

func (a *Agent) linked(c *link.Conn) error {
	a.update(func() {
		close(a.relinked)
		a.conn, a.relinked = c, make(chan struct{})
	})
	return nil
}

// live returns the link, or nil while it is down.
func (a *Agent) live() *link.Conn {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.conn != nil && a.conn.Err() == nil {
		return a.conn
	}
	return nil
}

// link waits for a link other than the one that failed, or gives nil once ctx has ended.
func (a *Agent) link(ctx context.Context, failed *link.Conn) *link.Conn {
	for ctx.Err() == nil {
		a.mu.Lock()
		conn, relinked := a.conn, a.relinked
		a.mu.Unlock()
		if conn != nil && conn != failed && conn.Err() == nil {
			return conn
		}
		select {
		case <-relinked:
		case <-ctx.Done():
		}
	}
	return nil
}

// Run does the agent's work until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	var work sync.WaitGroup
	work.Go(func() { a.keepReporting(ctx) })
	work.Go(func() { a.keepRenewing(ctx) })
	a.configure(ctx)
	work.Wait()
	a.calls.abandonAll()
}

// Status says how the site stands with its hubs' configs.
func (a *Agent) Status() *status.Managed {
	a.mu.Lock()
	defer a.mu.Unlock()
	good := a.state.Good
	m := &status.Managed{Config: fleet.Short(good.Config), Rollout: good.Rollout, Number: good.Number, Trial: a.trial, Failures: slices.Clone(a.state.Failures)}
	if a.unusable != nil {
		m.Unusable = status.Clip(a.unusable.Error())
	}
	if a.unrenewed != nil {
		m.Unrenewed = status.Clip(a.unrenewed.Error())
	}
	return m
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
