//go:build !small

package telemetry

import (
	"cmp"
	"encoding/json"
	"time"

	logs "go.opentelemetry.io/proto/otlp/logs/v1"
)

// A logRecord is the payload that one of OTLP's becomes.
type logRecord struct {
	Source       string         `json:"source"`
	Time         time.Time      `json:"time"`
	Severity     string         `json:"severity"`
	Level        int32          `json:"level,omitempty"`
	SeverityText string         `json:"severity_text,omitempty"`
	Event        string         `json:"event,omitempty"`
	Message      any            `json:"message"`
	Attributes   map[string]any `json:"attributes,omitempty"`
	Resource     map[string]any `json:"resource,omitempty"`
	Scope        logScope       `json:"scope,omitzero"`
	TraceID      string         `json:"trace_id,omitempty"`
	SpanID       string         `json:"span_id,omitempty"`
}

type logScope struct {
	Name       string         `json:"name,omitempty"`
	Version    string         `json:"version,omitempty"`
	Attributes map[string]any `json:"attributes,omitempty"`
}

func (s logScope) IsZero() bool { return s.Name == "" && s.Version == "" && len(s.Attributes) == 0 }

// severityOf names one of OTLP's ranges, each of four levels.
func severityOf(level int32) string {
	names := [...]string{"trace", "debug", "info", "warn", "error", "fatal"}
	if level < 1 || int(level) > 4*len(names) {
		return "unspecified"
	}
	return names[(level-1)/4]
}

// OTLPLogs reads an ExportLogsServiceRequest, and gives an event for each record.
func OTLPLogs(data []byte, isJSON bool, sink Sink) error {
	var request logs.LogsData
	if err := unmarshal(data, isJSON, &request, sink); err != nil {
		return err
	}
	for _, resource := range request.GetResourceLogs() {
		attributes := resource.GetResource().GetAttributes()
		shared := logRecord{Source: sourceOf(appendTags(nil, attributes)), Resource: object(attributes)}
		for _, scope := range resource.GetScopeLogs() {
			shared.Scope = logScope{scope.GetScope().GetName(), scope.GetScope().GetVersion(), object(scope.GetScope().GetAttributes())}
			for _, record := range scope.GetLogRecords() {
				if err := readLog(shared, record, sink); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func readLog(out logRecord, in *logs.LogRecord, sink Sink) error {
	out.Time = timeOf(cmp.Or(in.GetTimeUnixNano(), in.GetObservedTimeUnixNano()), sink).UTC()
	out.Level, out.SeverityText = int32(in.GetSeverityNumber()), in.GetSeverityText()
	out.Severity, out.Event = severityOf(out.Level), in.GetEventName()
	out.Message, out.Attributes = plain(in.GetBody()), object(in.GetAttributes())
	out.TraceID, out.SpanID = idOf(in.GetTraceId(), traceIDSize), idOf(in.GetSpanId(), spanIDSize)
	payload, err := json.Marshal(out)
	if err != nil {
		return err
	}
	return sink.Event(out.Source, "logs/"+out.Severity, payload)
}
