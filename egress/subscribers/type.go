package subscribers

import (
	"sluice/gateway/adapter"
	"sluice/internal/config"
)

// noSettings are those of an egress that no file declares.
type noSettings struct{}

// Check has nothing to report.
func (*noSettings) Check(config.Faults) {}

// Type is the built-in egress.
var Type = adapter.Define(adapter.Spec[noSettings]{
	Name: Name,
	Open: func(_ *noSettings, env adapter.Env) (adapter.Parts, error) {
		return adapter.Parts{Destination: New(env.Buffer, env.Broker, env.ServesDevices)}, nil
	},
})
