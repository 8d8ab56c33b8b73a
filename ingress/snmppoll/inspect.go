package snmppoll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"sluice/gateway/adapter"
	"sluice/internal/config"
	"sluice/internal/diagnosis"
	"sluice/internal/mib"
	"sluice/internal/reading"
	"sluice/internal/wire/snmp"
)

// diagnosedAtOnce keeps the doctor's sockets well below the usual limit on open files.
const diagnosedAtOnce = 256

// Diagnose polls each target once, and stores nothing.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	plan, reports := c.plan(), make([]diagnosis.Report, len(c.Targets))
	var polls errgroup.Group
	polls.SetLimit(diagnosedAtOnce)
	for i, name := range c.Targets {
		reports[i].Subject = r.Subject
		polls.Go(func() error {
			plan.target(name).diagnose(ctx, &reports[i])
			return nil
		})
	}
	_ = polls.Wait() // each has its own report
	for _, one := range reports {
		r.Findings = append(r.Findings, one.Findings...)
	}
}

func (t *target) diagnose(ctx context.Context, r *diagnosis.Report) {
	p := t.read(ctx, 0)
	empty := slices.IndexFunc(t.tables, func(root snmp.OID) bool {
		return !slices.ContainsFunc(p.points, func(pt point) bool { return pt.OID.Under(root) })
	})
	switch err := t.trouble(p); {
	case err != nil && ctx.Err() != nil:
		r.Failf("%s has not answered in time; check its address and the login, or raise --timeout", t.name)
	case err != nil:
		r.Failf("%s: %v", t.name, err)
	case empty >= 0:
		r.Warnf("%s has nothing in %s; see what it offers with `sluice browse`", t.name, t.mibs.Name(t.tables[empty]))
	default:
		r.Passf("%s answers; values read: %d", t.name, len(p.points))
	}
}

// Browse walks one target. It returns what it has found also with an error.
func (c *Config) Browse(ctx context.Context, b adapter.Browsing) ([]adapter.Offer, error) {
	plan, name := c.plan(), cmp.Or(b.Target, c.Targets[0])
	if !slices.ContainsFunc(c.Targets, func(target string) bool { return address(target) == address(name) }) {
		return nil, fmt.Errorf("%q is not among its targets%s", name, config.Suggest(name, c.Targets))
	}
	root, err := plan.mibs.Parse(cmp.Or(b.Under, "1.3"))
	if err != nil {
		return nil, err
	}
	plan.gets, plan.tables = nil, []snmp.OID{root}
	p := plan.target(name).read(ctx, 0)
	offers := plan.offers(p.points)
	switch err := p.walks[0]; {
	case errors.Is(err, errLimit):
		return offers, fmt.Errorf("%s has more than %d values or %d MiB; list a part of it with --under", name, maxValues, maxBytes>>20)
	case err != nil:
		return offers, fmt.Errorf("%s: %w", name, err)
	case len(offers) == 0:
		return nil, fmt.Errorf("%s shows this login nothing under %s", name, plan.mibs.Name(root))
	}
	return offers, nil
}

// offers gives a line for each table that a MIB knows, with its first row, and one for each other variable.
func (p *plan) offers(points []point) (offers []adapter.Offer) {
	type table struct {
		offer, rows int
		first       *mib.Object // column
		cells       []string
		last        *mib.Object
	}
	tables, i := map[*mib.Object]*table{}, -1
	for r := range p.readings(points) {
		i++
		column, _ := p.mibs.Variable(points[i].OID)
		if column == nil || column.Table == nil {
			offers = append(offers, adapter.Offer{Key: "get", Setting: p.setting(r.Name, points[i].OID), Comment: brief(r)})
			continue
		}
		t := tables[column.Table]
		if t == nil {
			t = &table{offer: len(offers), first: column}
			tables[column.Table] = t
			offers = append(offers, adapter.Offer{Key: "tables", Setting: p.setting(column.Table.Name, column.Table.OID)})
		}
		if column == t.first {
			t.rows++
		}
		if column != t.last {
			t.last, t.cells = column, append(t.cells, r.Name+" = "+brief(r))
		}
	}
	for _, t := range tables {
		offers[t.offer].Comment = fmt.Sprintf("rows: %d; %s", t.rows, strings.Join(t.cells, ", "))
	}
	return offers
}

// setting returns the name, unless another MIB has taken it for another OID.
func (p *plan) setting(name string, oid snmp.OID) string {
	if named, err := p.mibs.Parse(name); err != nil || !oid.Under(named) {
		return oid.String()
	}
	return name
}

func brief(r *reading.Reading) string {
	text, isText := r.Value.(string)
	switch {
	case r.Error != "":
		return r.Error
	case r.Text != "":
		return fmt.Sprintf("%v (%s)", r.Value, r.Text)
	case isText && len(text) > 80:
		return fmt.Sprintf("%.80q...", text)
	case isText:
		return strconv.Quote(text)
	}
	return fmt.Sprint(r.Value)
}
