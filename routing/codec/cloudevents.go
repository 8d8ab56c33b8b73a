package codec

import (
	"cmp"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
	"sluice/internal/reading"
)

var cloudEventsFormat = &format{name: "cloudevents", encodeKeys: []string{"type", "source", "mode"}, encoder: func(s *Encoding, setup Setup) encodeFunc {
	mode := cmp.Or(s.Mode, "structured")
	setup.Faults.At("mode").OneOf(mode, "structured", "kafka", "http")
	return func(c call, _ string) error {
		m := c.message
		attributes := []message.Header{
			{Name: "specversion", Value: "1.0"},
			{Name: "id", Value: m.ID.String()},
			{Name: "source", Value: cmp.Or(s.Source, "/sluice/"+url.PathEscape(m.Site))},
			{Name: "type", Value: cmp.Or(s.Type, "sluice.message")},
			{Name: "subject", Value: m.Topic},
			{Name: "time", Value: time.Unix(0, m.Time).UTC().Format(time.RFC3339Nano)},
		}
		value, err := parseJSON(m.Payload)
		mediaType, _, _ := mime.ParseMediaType(m.ContentType)
		isJSON := err == nil && (m.ContentType == "" || strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json"))
		if isJSON {
			m.ContentType = cmp.Or(m.ContentType, "application/json")
		}
		if mode != "structured" {
			m.Headers = eventHeaders(m.Headers, attributes, mode)
			return nil
		}
		b := []byte{'{'}
		for _, a := range append(attributes, message.Header{Name: "datacontenttype", Value: m.ContentType}) {
			if a.Value != "" {
				b = append(reading.AppendString(appendKey(b, a.Name), a.Value), ',')
			}
		}
		if isJSON {
			b = append(appendKey(b, "data"), value.Raw...)
		} else {
			b = appendBytes(appendKey(b, "data_base64"), m.Payload)
		}
		m.Payload, m.ContentType, m.Text = append(b, '}'), "application/cloudevents+json", true
		return nil
	}
}}

// eventHeaders returns a publisher's headers with the attributes of an event in place of any of their names.
func eventHeaders(headers, attributes []message.Header, mode string) []message.Header {
	for i, a := range attributes {
		attributes[i].Name = "ce_" + a.Name
		if mode == "http" {
			attributes[i] = message.Header{Name: "ce-" + a.Name, Value: percentEncode(a.Value)}
		}
	}
	return append(attributes, slices.DeleteFunc(slices.Clone(headers), func(h message.Header) bool {
		return slices.ContainsFunc(attributes, func(a message.Header) bool { return strings.EqualFold(a.Name, h.Name) })
	})...)
}

// percentEncode escapes just what the HTTP binding asks for.
func percentEncode(text string) string {
	var b []byte
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '"' || c == '%' {
			b = fmt.Appendf(b, "%%%02X", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}
