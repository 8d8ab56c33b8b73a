package http

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"sluice/ingress"
	"sluice/internal/message"
)

// Each Idempotency-Key is one state entry, written in its messages' commit:
//
//	key    http/<ingress>/keys/<time, 16 hex digits><hash of the key, 32 hex digits>
//	value  version (1), then the content's digest as a field, then a uvarint count of messages
//
// With the time in its name, a scan finds the oldest first, and the deletion of a
// forgotten key cannot hit a later use of the same key.
const keyVersion = 1

const (
	sweepSize   = 64   // the most entries that one request deletes, which bounds its commit
	assuredKeys = 1000 // how many may be added to a store that has no room
)

type digest [16]byte

// digest covers all that would be stored, except the trace headers, which
// libraries renew at each attempt. How the body was compressed does not count.
func (p *publication) digest() digest {
	m, h := p.shared, sha256.New()
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h message.Header) bool { return message.IsTrace(h.Name) })
	h.Write(message.AppendField(fmt.Append(nil, p.batch), m.Append(nil)))
	h.Write(p.body.bytes.Data())
	return digest(h.Sum(nil))
}

// An outcome is what became of a request that was taken.
type outcome struct {
	receipt  ingress.Receipt
	messages int
	replayed bool
}

// submit never waits for room, as an HTTP client is better told to come back.
func submit(ctx context.Context, publisher *ingress.Publisher, stage func() (int, error)) (done outcome, err error) {
	if done.messages, err = stage(); err != nil {
		publisher.Discard()
		return done, err
	}
	if done.receipt, err = publisher.TrySubmit(ctx); err != nil {
		publisher.Discard()
	}
	return done, err
}

// A use is one accepted request under a key.
type use struct {
	key, content digest
	at           int64 // by the steady clock
	outcome
}

// keys is the working copy of a listener's Idempotency-Keys. mu guards the maps
// and the list.
type keys struct {
	input  *ingress.Input
	prefix string
	limits Idempotency

	mu    sync.Mutex
	held  map[digest]*use
	order []*use                   // oldest first, with those not yet deleted from disk
	busy  map[digest]chan struct{} // closed when the request that has the key is submitted or refused
}

func loadKeys(input *ingress.Input, limits Idempotency) (*keys, error) {
	k := &keys{
		input: input, prefix: "http/" + url.PathEscape(input.Name) + "/keys/",
		limits: Idempotency{MaxKeys: cmp.Or(limits.MaxKeys, defaultMaxKeys), MaxAge: cmp.Or(limits.MaxAge, defaultMaxKeyAge)},
		held:   map[digest]*use{}, busy: map[digest]chan struct{}{},
	}
	return k, input.Scan(k.prefix, func(name string, value []byte) error {
		u, f := new(use), message.Fields{Rest: value}
		var key []byte
		_, err := fmt.Sscanf(name[len(k.prefix):], "%16x%x", &u.at, &key)
		version, content, messages := f.Uvarint(), f.Bytes(), f.Uvarint()
		copy(u.key[:], key)
		if err != nil || name != k.name(u) || version != keyVersion || f.Short || len(content) != len(u.content) || messages > math.MaxInt32 {
			return fmt.Errorf("the idempotency key %s is not in a format that this version of Sluice reads; run the version that wrote it", name)
		}
		u.content, u.messages = digest(content), int(messages)
		k.held[u.key], k.order = u, append(k.order, u)
		return nil
	})
}

func (k *keys) name(u *use) string { return fmt.Sprintf("%s%016x%x", k.prefix, u.at, u.key) }

// once submits a request unless an earlier one with the same user and key was taken, in
// which case it returns that one's outcome.
func (k *keys) once(ctx context.Context, principal *ingress.Principal, key string, content digest, publisher *ingress.Publisher, stage func() (int, error)) (outcome, error) {
	if key = strings.Trim(key, `"`); key == "" || len(key) > maxName {
		return outcome{}, refuse(http.StatusBadRequest, "an Idempotency-Key must have 1 to %d bytes", maxName)
	}
	sum := sha256.Sum256([]byte(principal.Own(key)))
	u := &use{key: digest(sum[:]), content: content}
	switch earlier, err := k.claim(ctx, u.key); {
	case err != nil:
		return outcome{}, err
	case earlier != nil && earlier.content != content:
		return outcome{}, refuse(http.StatusUnprocessableEntity, "this Idempotency-Key was used for a different request; give each message its own key")
	case earlier != nil:
		return outcome{earlier.receipt, earlier.messages, true}, nil
	}

	var (
		swept []*use
		taken *use
	)
	defer func() { k.release(u.key, taken, swept) }()
	done, err := submit(ctx, publisher, func() (int, error) {
		n, err := stage()
		u.at, swept = k.input.Now(), k.sweep()
		for _, old := range swept {
			publisher.Delete(k.name(old))
		}
		publisher.Put(k.name(u), binary.AppendUvarint(message.AppendField([]byte{keyVersion}, content[:]), uint64(n)))
		return n, err
	})
	if err == nil {
		u.outcome, taken = done, u
	}
	return done, err
}

// claim returns the key's earlier use, or else nil and the key to the caller
// alone, until release.
func (k *keys) claim(ctx context.Context, key digest) (*use, error) {
	for {
		k.mu.Lock()
		earlier, free := k.held[key], k.busy[key]
		if earlier != nil && k.expired(earlier) {
			earlier = nil
		}
		if earlier == nil && free == nil {
			k.busy[key] = make(chan struct{})
		}
		k.mu.Unlock()
		if free == nil {
			return earlier, nil
		}
		select {
		case <-free:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (k *keys) expired(u *use) bool { return k.input.Now()-u.at > int64(k.limits.MaxAge) }

// sweep takes the entries that must go to make way for one more.
func (k *keys) sweep() []*use {
	most, room := k.limits.MaxKeys, k.input.Room()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !room {
		most = min(most, max(len(k.order), assuredKeys))
	}
	n := 0
	for n < min(sweepSize, len(k.order)) && (len(k.order)-n >= most || k.expired(k.order[n])) {
		n++
	}
	swept := k.order[:n:n]
	k.order = k.order[n:]
	return swept
}

// release ends a claim. A request that was not taken deleted nothing either, so
// a flood of refused ones cannot make good keys be forgotten.
func (k *keys) release(key digest, taken *use, swept []*use) {
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.busy[key])
	delete(k.busy, key)
	if taken == nil {
		if len(swept) > 0 {
			k.order = append(swept, k.order...)
		}
		return
	}
	for _, old := range swept {
		if k.held[old.key] == old {
			delete(k.held, old.key)
		}
	}
	k.held[key], k.order = taken, append(k.order, taken)
}
