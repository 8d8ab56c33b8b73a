package opcua

import (
	"context"
	"fmt"
	"strconv"

	"github.com/gopcua/opcua/ua"

	"sluice/gateway/adapter"
	"sluice/internal/config"
	"sluice/internal/diagnosis"
	"sluice/internal/reading"
)

// Diagnose logs in with a session of its own, and reads every node once.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	if err := c.diagnose(ctx, r); err != nil {
		r.Failf("%s: %v", c.source(), err)
	}
}

func (c *Config) diagnose(ctx context.Context, r *diagnosis.Report) error {
	client, err := connect(ctx, c)
	if err != nil {
		return err
	}
	defer client.leave()
	variables, unmatched, err := client.variables(ctx)
	if err != nil {
		return err
	}
	values, err := client.attributes(ctx, ua.AttributeIDValue, variables)
	if err != nil {
		return err
	}
	levels, err := client.attributes(ctx, ua.AttributeIDUserAccessLevel, variables)
	if err != nil {
		return err
	}
	withHistory := 0
	for i, v := range variables {
		if got := toReading(values[i]); v.fault == nil && got.Quality == reading.Bad {
			variables[i].fault = fmt.Errorf("it reads as bad: %s", got.Error)
		} else if v.fault == nil && c.Nodes[v.name].Writable && !allows(levels[i], ua.AccessLevelTypeCurrentWrite) {
			r.Warnf("%s is marked as writable, and the server does not let this login write it", v.name)
		}
		if allows(levels[i], ua.AccessLevelTypeHistoryRead) {
			withHistory++
		}
	}
	if err := trouble(variables, unmatched); err != nil {
		return err
	}
	r.Passf("%s answers, with %d values; the server keeps a history of %d", c.source(), len(variables), withHistory)
	return nil
}

// List returns the variables that match --under, or are below it.
func (c *Config) List(ctx context.Context, b adapter.Browsing) (offers []adapter.Offer, err error) {
	client, err := connect(ctx, c)
	if err != nil {
		return nil, err
	}
	defer client.leave()
	found, err := client.find(ctx, parsePatterns([]string{b.Under + "/**", b.Under}))
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("there is no variable under %q; --under takes a path like Line1/Press", "Objects/"+b.Under)
	}
	values, err := client.attributes(ctx, ua.AttributeIDValue, found)
	if err != nil {
		return nil, err
	}
	for i, v := range found {
		got := toReading(values[i])
		value, _ := reading.AppendValue(nil, got.Value) // all that toReading gives can be written
		comment := fmt.Sprintf("%.80s", value)
		if got.Error != "" {
			comment += " (" + got.Error + ")"
		}
		offers = append(offers, adapter.Offer{Key: "nodes", Name: strconv.Quote(v.name), Setting: config.Quote(v.id.String()), Comment: comment})
	}
	return offers, nil
}
