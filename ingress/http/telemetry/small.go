//go:build small

package telemetry

// OTLPMetrics is left out of the small build.
func OTLPMetrics([]byte, bool, Sink) error { return ErrLeftOut }

// OTLPLogs is left out of the small build.
func OTLPLogs([]byte, bool, Sink) error { return ErrLeftOut }
