package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/gateway/fleet"
	"sluice/gateway/status"
)

// DefaultWaves are one site, then a tenth, and then all.
const DefaultWaves = "1,10%"

const (
	checksAtOnce = 256
	// A config that no rollout has taken up is kept this long, for the sites that check it.
	checkedLife = time.Hour
	maxRollout  = 900 << 10 // bytes, which fit a Kafka record
)

// An Order asks for a rollout: of Config if it has one, and otherwise back to an earlier one.
type Order struct {
	Config []byte `json:"config,omitempty"` // a packed fleet.Bundle
	// To is the number of the rollout to go back to. Zero undoes the latest.
	To int `json:"to,omitempty"`

	Sites  string        `json:"sites,omitempty"`
	Waves  string        `json:"waves,omitempty"` // how many sites have it after each wave but the last
	Soak   time.Duration `json:"soak_ns,omitempty"`
	DryRun bool          `json:"dry_run,omitempty"`
}

// An Outcome is what the sites made of an Order.
type Outcome struct {
	Verdicts map[string]fleet.Verdict `json:"verdicts"`
	// Unchecked has the reason for each site that could not be asked.
	Unchecked map[string]string `json:"unchecked,omitempty"`
	// Rollout is absent after a dry run, and if any site refused.
	Rollout *status.Rollout `json:"rollout,omitempty"`
}

// Roll has every chosen site that is online check an order's config, and then begins its rollout.
func (h *Hub) Roll(ctx context.Context, by string, order Order) (*Outcome, error) {
	r := &rollout{By: by, Chosen: order.Sites, Soak: cmp.Or(order.Soak, fleet.DefaultSoak), Sites: map[string]assignment{}}
	if r.Soak < 0 || r.Soak > fleet.MaxSoak {
		return nil, fmt.Errorf("a soak can be up to %v", fleet.MaxSoak)
	}
	if _, err := waveEnds(order.Waves, 1); err != nil {
		return nil, err
	}
	bundle, err := fleet.Unpack(order.Config)
	if err != nil {
		return nil, err
	}
	if err := h.refresh(ctx); err != nil {
		return nil, err
	}
	err = h.change(ctx, func() error {
		if len(order.Config) == 0 {
			return h.planReturn(r, order)
		}
		r.What, r.Config = bundle.Name, fleet.Digest(order.Config)
		return h.planConfig(r, order)
	})
	if err != nil {
		return nil, err
	}
	outcome := h.check(ctx, r)
	refused := slices.ContainsFunc(slices.Collect(maps.Values(outcome.Verdicts)), func(v fleet.Verdict) bool { return v.Refusal != "" })
	h.opts.Audit.Info("fleet check", "what", r.What, "config", fleet.Short(r.Config), "sites", r.Chosen, "refused", refused, "by", by)
	if refused || order.DryRun || ctx.Err() != nil {
		return outcome, ctx.Err()
	}
	r.divide(order.Waves, outcome)
	if text, _ := json.Marshal(r); len(text) > maxRollout {
		return nil, errors.New("these sites and their variables are too many for one rollout; apply to a part of them at a time")
	}
	return outcome, h.change(ctx, func() error {
		h.putChunks(r.Config, order.Config, 0)
		h.begin(r)
		outcome.Rollout = new(h.summarize(r))
		return nil
	})
}

func (h *Hub) planConfig(r *rollout, order Order) error {
	sites, err := h.choose(order.Sites)
	if err != nil {
		return err
	}
	for _, site := range sites {
		r.Sites[site] = assignment{Variables: h.traits[site].Variables}
	}
	h.putChunks(r.Config, order.Config, checkedLife)
	return nil
}

// putChunks stores a config. One that is there for good stays so.
func (h *Hub) putChunks(digest string, packed []byte, life time.Duration) {
	for index := 0; len(packed) > 0 && index*fleet.ChunkSize <= len(packed); index++ {
		key, rest := keyOf(kindChunk, digest, index), packed[index*fleet.ChunkSize:]
		if at, found := h.heads[key]; found && at.Expires == 0 {
			continue
		}
		r := h.next(key, rest[:min(len(rest), fleet.ChunkSize)], life)
		if life == 0 {
			r.Version += 1 << 50 // above any that another hub keeps only for a check
		}
		h.put(r)
	}
}

// planReturn gives each site the config and the variables that it had at an earlier time.
func (h *Hub) planReturn(r *rollout, order Order) error {
	sites, err := h.choose(cmp.Or(order.Sites, "*"))
	if err != nil {
		return err
	}
	var named *rollout
	for _, earlier := range h.rollouts {
		if (order.To == 0 || earlier.Number == order.To) && earlier.hasAny(sites) {
			named = earlier
		}
	}
	switch {
	case named == nil && order.To == 0:
		return errors.New("no rollout has had these sites, so there is none to undo")
	case named == nil:
		return fmt.Errorf("there is no rollout %d with any of these sites; `sluice fleet history` lists them", order.To)
	case order.To == 0:
		r.What = fmt.Sprintf("undo rollout %d", named.Number)
	default:
		r.What = fmt.Sprintf("back to rollout %d", named.Number)
	}
	r.Chosen = cmp.Or(order.Sites, named.Chosen)
	for _, site := range sites {
		if _, had := named.Sites[site]; !had {
			continue
		}
		from := named
		if order.To == 0 {
			seen, _ := h.latest(site)
			from = h.assigned(site, func(earlier *rollout) bool { return earlier.ID < named.ID && earlier.failureIn(seen.Report) == nil })
		}
		var then fleet.Target
		if from != nil {
			then = from.target(site)
		}
		r.Sites[site] = assignment{Config: then.Config, Variables: then.Variables}
	}
	return nil
}

func (h *Hub) check(ctx context.Context, r *rollout) *Outcome {
	outcome := &Outcome{Verdicts: map[string]fleet.Verdict{}, Unchecked: map[string]string{}}
	var mu sync.Mutex
	var checks errgroup.Group
	checks.SetLimit(checksAtOnce)
	for site := range r.Sites {
		checks.Go(func() error {
			verdict, err := call[fleet.Verdict](ctx, h, site, fleet.RequestCheck, r.target(site))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				outcome.Unchecked[site] = err.Error()
			} else {
				outcome.Verdicts[site] = verdict
			}
			return nil
		})
	}
	_ = checks.Wait() // None fails.
	return outcome
}

// divide puts the sites that have answered into waves, by name. The others go in the last, so
// that none which returns meanwhile takes the config before it has been tried.
func (r *rollout) divide(waves string, outcome *Outcome) {
	online := slices.Sorted(maps.Keys(outcome.Verdicts))
	ends, _ := waveEnds(waves, len(online))
	r.Waves = len(ends) + 1
	for site, a := range r.Sites {
		place, found := slices.BinarySearch(online, site)
		a.Wave, _ = slices.BinarySearch(ends, place+1)
		if !found {
			a.Wave, a.Offline = len(ends), true
		}
		r.Sites[site] = a
	}
}

// waveEnds returns how many of the sites have a config after each wave but the last. No wave is empty.
func waveEnds(waves string, sites int) (ends []int, err error) {
	for _, term := range strings.FieldsFunc(cmp.Or(waves, DefaultWaves), func(r rune) bool { return r == ',' || r == ' ' }) {
		digits, percent := strings.CutSuffix(term, "%")
		end, err := strconv.Atoi(digits)
		if err != nil || end < 1 || percent && end > 100 {
			return nil, fmt.Errorf("%.40q is not a number of sites or a percentage; write waves like 1,10%%,50%%", term)
		}
		if percent {
			end = (sites*end + 99) / 100
		}
		if end > 0 && end < sites && (len(ends) == 0 || end > ends[len(ends)-1]) {
			ends = append(ends, end)
		}
	}
	return ends, nil
}
