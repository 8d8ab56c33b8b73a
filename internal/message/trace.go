package message

import (
	"slices"
	"strings"
)

// The headers of W3C Trace Context. Sluice adds no span, so it passes them on unread.
const (
	HeaderTraceParent = "traceparent"
	HeaderTraceState  = "tracestate"
)

// IsTrace reports whether a header is of the trace context. Those keep their own names
// where a protocol marks a publisher's others, since that is where tracers look.
func IsTrace(name string) bool {
	return strings.EqualFold(name, HeaderTraceParent) || strings.EqualFold(name, HeaderTraceState)
}

// Trace returns the message's trace context, with its names in lower case.
func (m *Message) Trace() (trace []Header) {
	for _, h := range m.Headers {
		if IsTrace(h.Name) {
			trace = append(trace, Header{strings.ToLower(h.Name), h.Value})
		}
	}
	return trace
}

// Inherit gives a message the trace context of the request that brought it, unless it
// has one of its own: two would make both invalid.
func (m *Message) Inherit(trace []Header) {
	if len(trace) > 0 && !slices.ContainsFunc(m.Headers, func(h Header) bool { return IsTrace(h.Name) }) {
		m.Headers = append(m.Headers, trace...)
	}
}
