package http

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/message"
)

// No part of a request that says something of its message is passed over: it is honoured,
// or the request is refused and the answer names it.

// headerPrefix marks the request headers that are the message's. Taking all the
// others too would hand subscribers whatever credentials a proxy adds.
const headerPrefix = "Header-"

// cloudEventPrefix begins the attributes of a CloudEvent in binary mode.
const cloudEventPrefix = "Ce-"

var (
	// loginOptions are the query's names that every route takes.
	loginOptions = []string{"client", "access_token"}
	// messageOptions set a message's fields. Any other name is one of its headers.
	messageOptions = []string{"key", "retain", "expire"}

	// singleHeaders can have only one value.
	singleHeaders = []string{"Content-Type", "Reply-To", "Correlation-Id", "Idempotency-Key", "Authorization", "Last-Event-Id"}

	unsupportedHeaders = [][2]string{
		{"Content-Range", "a message is published whole"},
		{"If-Match", "send an Idempotency-Key to publish at most once"},
		{"If-None-Match", "send an Idempotency-Key to publish at most once"},
		{"If-Unmodified-Since", "send an Idempotency-Key to publish at most once"},
		{"X-Idempotency-Key", "call it Idempotency-Key"},
		{"X-Http-Method-Override", "a POST always publishes"},
	}
)

// checkFraming refuses a request whose body would not be read.
func checkFraming(w http.ResponseWriter, r *http.Request) error {
	for _, name := range singleHeaders {
		if values := r.Header[name]; len(values) > 1 && len(slices.Compact(slices.Clone(values))) > 1 {
			return refuse(http.StatusBadRequest, "%s has %d values; send one", name, len(values))
		}
	}
	switch {
	case r.Method == http.MethodGet && (r.ContentLength > 0 || len(r.TransferEncoding) > 0):
		return refuse(http.StatusBadRequest, "a GET cannot have a body; POST to /v1/publish/TOPIC to publish")
	case r.Method == http.MethodPost && r.ProtoMajor == 1 && r.ContentLength == 0 && r.Header["Content-Length"] == nil:
		w.Header().Set("Connection", "close") // whatever follows is not a request
		return refuse(http.StatusLengthRequired, "the body has no length, and nothing was stored; send Content-Length, which is 0 for an empty message, or use HTTP/1.1's chunks")
	}
	return nil
}

// parseQuery reads a query in which none of the options is given twice.
func parseQuery(r *http.Request, options ...[]string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("the query cannot be read: %w", err)
	}
	for name, values := range query {
		if len(values) > 1 && isAmong(name, options) {
			return nil, fmt.Errorf("the query has %s %d times; give it once", name, len(values))
		}
	}
	return query, nil
}

func isAmong(name string, lists [][]string) bool {
	return slices.ContainsFunc(lists, func(list []string) bool { return slices.Contains(list, name) })
}

// subscriberQuery reads the query of a GET, which has no message for other names to be headers of.
func subscriberQuery(r *http.Request, options ...string) (url.Values, error) {
	known := slices.Concat(loginOptions, options)
	query, err := parseQuery(r, known)
	if err != nil {
		return nil, invalid(err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if name != "_" && !slices.Contains(known, name) { // libraries add _ to defeat caches
			return nil, refuse(http.StatusBadRequest, "the query's %.40q means nothing here; this route takes %s", name, strings.Join(known, ", "))
		}
	}
	return query, nil
}

func (p *publication) readMetadata(r *http.Request, options []string) (err error) {
	m := &p.shared
	if err := readRequestHeaders(r.Header, m); err != nil {
		return err
	}
	if r.URL.RawQuery != "" {
		known := [][]string{loginOptions, messageOptions, options}
		p.query, err = parseQuery(r, known...)
		if err != nil {
			return err
		}
		p.client, err = clientName(p.query)
		if err != nil {
			return err
		}
		if err := readQuery(p.query, known, m); err != nil {
			return err
		}
	}
	return checkMetadata(m)
}

func readRequestHeaders(h http.Header, m *message.Message) error {
	for _, unsupported := range unsupportedHeaders {
		if h[unsupported[0]] != nil {
			return fmt.Errorf("the header %s is not supported; %s", unsupported[0], unsupported[1])
		}
	}
	m.ContentType, m.ReplyTo = h.Get("Content-Type"), h.Get("Reply-To")
	m.Correlation = message.ParseCorrelation(h.Get("Correlation-Id"))
	for _, name := range slices.Sorted(maps.Keys(h)) {
		own, marked := strings.CutPrefix(name, headerPrefix)
		if own == "" {
			return fmt.Errorf("the header %s has no name after its dash", headerPrefix)
		}
		if marked || message.IsTrace(name) || strings.HasPrefix(name, cloudEventPrefix) {
			for _, value := range h[name] {
				m.Headers = append(m.Headers, message.Header{Name: strings.ToLower(own), Value: value})
			}
		}
	}
	return nil
}

func readQuery(query url.Values, options [][]string, m *message.Message) (err error) {
	if query.Has("key") {
		m.Key = []byte(query.Get("key"))
	}
	if text := query.Get("retain"); query.Has("retain") {
		m.Retain, err = strconv.ParseBool(text)
		if err != nil {
			return fmt.Errorf("retain must be true or false, not %.40q", text)
		}
	}
	if query.Has("expire") {
		m.TTL, err = parseDuration(query.Get("expire"))
		if err != nil {
			return fmt.Errorf("expire %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case isAmong(name, options):
			continue
		case name == "":
			return errors.New("the query has a value with no name")
		case message.Reserved(name):
			return fmt.Errorf("the query's %.40q is a name that only Sluice may set", name)
		case isAmong(strings.ToLower(name), options):
			return fmt.Errorf("the query's %q must be in lower case", name)
		}
		for _, value := range query[name] {
			if strings.EqualFold(name, message.HeaderCorrelation) && m.Correlation == "" {
				value = message.ParseCorrelation(value)
			}
			m.AddHeader(name, value)
		}
	}
	return nil
}

func clientName(query url.Values) (string, error) {
	if name := query.Get("client"); len(name) <= maxName {
		return name, nil
	}
	return "", refuse(http.StatusBadRequest, "client must have %d bytes or fewer", maxName)
}

var digestAlgorithms = map[string]func() hash.Hash{"md5": md5.New, "sha": sha1.New, "sha-256": sha256.New, "sha-512": sha512.New}

// checkIntegrity verifies the checksums that a request gives of its body as sent, and
// refuses trailers, which come too late to be honoured.
func checkIntegrity(r *http.Request, sent []byte) error {
	for name := range r.Trailer {
		return refuse(http.StatusBadRequest, "the trailer %.40q is not supported; send it as a header", name)
	}
	for _, header := range [...]string{"Content-Md5", "Content-Digest", "Repr-Digest", "Digest"} {
		list := strings.Join(r.Header[header], ",")
		if list == "" {
			continue
		} else if header == "Content-Md5" {
			list = "md5=" + list
		}
		if err := checkDigests(list, sent); err != nil {
			return refuse(http.StatusBadRequest, "%s %v", header, err)
		}
	}
	return nil
}

// checkDigests takes the lists of RFC 9530, and of RFC 3230 before it.
func checkDigests(list string, sent []byte) error {
	sums := map[string][]byte{}
	for entry := range strings.SplitSeq(list, ",") {
		algorithm, text, _ := strings.Cut(strings.TrimSpace(entry), "=")
		algorithm = strings.ToLower(algorithm)
		newHash := digestAlgorithms[algorithm]
		if newHash == nil {
			continue
		}
		if sums[algorithm] == nil {
			h := newHash()
			h.Write(sent)
			sums[algorithm] = h.Sum(nil)
		}
		want, err := base64.StdEncoding.DecodeString(strings.Trim(text, ":"))
		if err != nil || !bytes.Equal(want, sums[algorithm]) {
			return fmt.Errorf("is not the %s of the body that arrived, in base64; send it again", algorithm)
		}
	}
	if len(sums) == 0 {
		return errors.New("has no algorithm that is supported; use sha-256 or sha-512")
	}
	return nil
}
