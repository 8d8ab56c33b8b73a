package mqtt

import (
	"context"
	"fmt"
	"math/rand/v2"

	"sluice/internal/diagnosis"
)

// Detached returns the settings of a client that logs in beside the bridge. The bridge's own
// client id would take over its session, and its subscriptions' messages.
func (c *BridgeConfig) Detached() *BridgeConfig {
	other := *c
	other.ClientID, other.StateTopic = fmt.Sprintf("sluice%016x", rand.Uint64()), ""
	other.Subscribe, other.AtMostOnce, other.ResendRetained = nil, nil, nil
	return &other
}

// Diagnose logs in under another client id, unless the bridge is up: some brokers put the user's name in
// place of any client id, and would hang up on the bridge.
func (c *BridgeConfig) Diagnose(ctx context.Context, r *diagnosis.Report) {
	if r.Live {
		r.Skipf("a running gateway may have this bridge, so no second login is tried")
		return
	}
	b, err := NewBridge(*c.Detached(), r.Site, r.Name)
	if !r.OK(err) {
		return
	}
	defer b.Close()
	if _, err := b.Client(ctx); err != nil && advice(err) == "" {
		r.Failf("%v; check the address and the network", err)
	} else if r.OK(err) {
		r.Passf("the broker takes the login; rights to a topic show only when it is sent to")
	}
}
