package http

import (
	"cmp"
	"encoding/json"
	"mime"
	"net/http"

	"sluice/ingress/http/telemetry"
)

// Errors in writing an answer are dropped here: they mean that the client has gone.

func noContent(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

var influxCodes = map[int]string{
	http.StatusUnauthorized:          "unauthorized",
	http.StatusForbidden:             "forbidden",
	http.StatusMethodNotAllowed:      "method not allowed",
	http.StatusRequestEntityTooLarge: "request too large",
	http.StatusUnsupportedMediaType:  "unsupported media type",
	http.StatusTooManyRequests:       "too many requests",
	http.StatusServiceUnavailable:    "unavailable",
}

var influx = &pushProtocol{
	options: []string{"precision"},
	read: func(r *http.Request, body []byte, sink telemetry.Sink) error {
		return telemetry.Influx(body, cmp.Or(r.URL.Query().Get("precision"), "ns"), sink)
	},
	accept: noContent,
	refuse: func(w http.ResponseWriter, _ *http.Request, p *problem) {
		writeJSON(w, p.Status, map[string]string{"code": cmp.Or(influxCodes[p.Status], "invalid"), "message": p.Detail})
	},
}

var remoteWrite = &pushProtocol{
	check: func(r *http.Request) error {
		// Version 2 has other field numbers, so it would pass for an empty request.
		_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		if name := parameters["proto"]; name != "" && name != "prometheus.WriteRequest" {
			return refuse(http.StatusUnsupportedMediaType, "this takes remote write 1.0, not %.60q; set protobuf_message: prometheus.WriteRequest", name)
		}
		if r.Header.Get("Content-Encoding") == "" { // as Prometheus's own receiver assumes
			r.Header.Set("Content-Encoding", "snappy")
		}
		return nil
	},
	read: func(_ *http.Request, body []byte, sink telemetry.Sink) error {
		return telemetry.RemoteWrite(body, sink)
	},
	accept: noContent,
	refuse: func(w http.ResponseWriter, _ *http.Request, p *problem) {
		status := p.Status
		if status == http.StatusTooManyRequests { // for which Prometheus by default drops the samples
			status = http.StatusServiceUnavailable
		}
		http.Error(w, p.Detail, status)
	},
}

func vesVersion(w http.ResponseWriter) {
	w.Header().Set("X-MinorVersion", "2")
	w.Header().Set("X-PatchVersion", "1")
	w.Header().Set("X-LatestVersion", "7.2.1")
}

var ves = &pushProtocol{
	read: func(_ *http.Request, body []byte, sink telemetry.Sink) error { return telemetry.VES(body, sink) },
	accept: func(w http.ResponseWriter, _ *http.Request) {
		vesVersion(w)
		w.WriteHeader(http.StatusAccepted)
	},
	refuse: func(w http.ResponseWriter, _ *http.Request, p *problem) {
		kind, id := "serviceException", "SVC0002"
		switch p.Status {
		case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests:
			kind, id = "policyException", "POL0001"
		case http.StatusRequestEntityTooLarge:
			kind, id = "policyException", "POL9003"
		case http.StatusServiceUnavailable:
			id = "SVC1000"
		}
		vesVersion(w)
		writeJSON(w, p.Status, map[string]any{"requestError": map[string]any{kind: map[string]string{"messageId": id, "text": p.Detail}}})
	},
}
