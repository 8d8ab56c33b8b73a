package tls

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"slices"
	"sync"

	"sluice/internal/config"
)

// A renewable is what some files now hold. It compares their content at each
// handshake, which costs far less than the handshake and, unlike their times, does
// not depend on the clock.
type renewable[T any] struct {
	files []config.Path
	parse func(texts [][]byte) (*T, error)

	mu   sync.Mutex // guards the rest
	seen [][]byte
	good *T
}

// current returns the last content that was sound, so that a renewal which is half
// written fails no handshake. With no files it returns nil.
func (r *renewable[T]) current() (*T, error) {
	if !slices.ContainsFunc(r.files, func(file config.Path) bool { return file != "" }) {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	texts := make([][]byte, len(r.files))
	for i := 0; i < len(texts) && err == nil; i++ {
		texts[i], err = readPEM(r.files[i])
	}
	if r.good != nil && slices.EqualFunc(texts, r.seen, bytes.Equal) {
		return r.good, nil
	}
	r.seen = texts
	var parsed *T
	if err == nil {
		parsed, err = r.parse(texts)
	}
	switch {
	case err == nil:
		r.good = parsed
	case r.good == nil:
		return nil, err
	default:
		slog.Warn("keeping what these TLS files held until they are sound again", "files", r.files, "error", err)
	}
	return r.good, nil
}

// A Pair is a certificate and its private key, in PEM.
type Pair struct{ Cert, Key []byte }

func renewablePair(cert, key config.Path) *renewable[tls.Certificate] {
	return &renewable[tls.Certificate]{files: []config.Path{cert, key}, parse: func(texts [][]byte) (*tls.Certificate, error) {
		return parsePair(cert, key, texts[0], texts[1])
	}}
}
