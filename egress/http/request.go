package http

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"sluice/egress"
	"sluice/internal/message"
)

const (
	// headerPrefix keeps a publisher from setting a header that HTTP or the receiver acts on.
	headerPrefix      = "Header-"
	headerTo          = "Sluice-To"
	headerTime        = "Sluice-Time"
	headerIdempotency = "Idempotency-Key"
)

var headerNames = message.Naming{Allowed: httpguts.IsTokenRune, MaxBytes: 200}

// single returns the body of a request for one item, and adds its headers to h.
func single(item *egress.Item, h http.Header) []byte {
	m := item.Message
	for name, value := range item.Properties() {
		own := name == message.HeaderContentType && value == m.ContentType ||
			name == message.HeaderReplyTo && value == m.ReplyTo || name == message.HeaderCorrelation && value == m.Correlation
		if !own && !message.Reserved(name) && !message.IsTrace(name) {
			name = headerPrefix + name
		}
		h.Add(headerNames.Map(name), message.CorrelationText(value))
	}
	h.Set("Content-Type", cmp.Or(h.Get("Content-Type"), "application/octet-stream"))
	h.Set(headerTo, message.CorrelationText(item.Topic))
	h.Set(headerTime, time.Unix(0, m.Time).UTC().Format(time.RFC3339Nano))

	// Routes may send one message here twice, under different topics or keys, or with different payloads.
	key := h.Get(message.HeaderID)
	if item.Topic != m.Topic || string(item.Key) != string(m.Key) || item.Variant != "" {
		sum := sha256.Sum256(append(message.AppendField([]byte(item.Topic), item.Key), item.Variant...))
		key = fmt.Sprintf("%s-%x", key, sum[:6])
	}
	h.Set(headerIdempotency, key)
	return m.Payload
}

// batched is single for a batch, whose key is the same only if its body is.
func batched(items []egress.Item, h http.Header) ([]byte, error) {
	records := make([]egress.Record, len(items))
	for i := range items {
		records[i] = items[i].Record()
	}
	for _, trace := range egress.SharedTrace(items) {
		h.Add(trace.Name, trace.Value)
	}
	body, err := json.Marshal(records)
	sum := sha256.Sum256(body)
	h.Set("Content-Type", "application/json")
	h.Set(headerIdempotency, fmt.Sprintf("%x", sum[:16]))
	return body, err
}

// sign adds the headers of Standard Webhooks.
func sign(key, body []byte, h http.Header, now time.Time) {
	id, stamp := h.Get(headerIdempotency), strconv.FormatInt(now.Unix(), 10)
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + stamp + "."))
	mac.Write(body)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", stamp)
	h.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}

// retryAfter returns the pause that an answer asks for. A date is measured by the
// server's own clock, since a site's may be wrong.
func retryAfter(h http.Header) time.Duration {
	text := strings.TrimSpace(h.Get("Retry-After"))
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(longestPause/time.Second))) * time.Second
	}
	then, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(then.Sub(now), longestPause)
}
