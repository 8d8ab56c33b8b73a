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
	"time"

	"sluice/ingress"
	"sluice/internal/message"
)

// Each use of an Idempotency-Key is two state entries, written in its messages' commit.
// This package keeps nothing of it in memory, so the buffer's room is the only bound.
//
//	http/INGRESS/key/HASH TIME   version (1), the content's digest as a field, a uvarint count of messages
//	http/INGRESS/age/TIME HASH   nothing; a scan finds the oldest first
//
// HASH is 16 bytes, and TIME is 8, big-endian, by the steady clock. With the time in both
// names, the deletion of a forgotten key cannot hit a later use of the same key. A data
// folder of format 1 has one entry with the same value, which openKeys rewrites:
//
//	http/INGRESS/keys/TIME HASH, both in hex
const keyVersion = 1

const (
	sweepSize     = 1024 // keys in one commit
	sweepInterval = time.Minute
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
	done.messages, err = stage()
	if err == nil {
		done.receipt, err = publisher.TrySubmit(ctx)
	}
	if err != nil {
		publisher.Discard()
	}
	return done, err
}

// A use is one accepted request under a key.
type use struct {
	key, content digest
	at           int64 // by the steady clock
	messages     int
}

func (u *use) time() string { return string(binary.BigEndian.AppendUint64(nil, uint64(u.at))) }

func (u *use) decode(value []byte) bool {
	f := message.Fields{Rest: value}
	version, content, messages := f.Uvarint(), f.Bytes(), f.Uvarint()
	if version != keyVersion || f.Short || len(content) != len(u.content) || messages > math.MaxInt32 {
		return false
	}
	u.content, u.messages = digest(content), int(messages)
	return true
}

func errKeyFormat(name string) error {
	return fmt.Errorf("the idempotency key %q is not in a format that this version of Sluice reads; run the version that wrote it", name)
}

// keys are a listener's Idempotency-Keys.
type keys struct {
	input        *ingress.Input
	byKey, byAge string // the prefixes of the two kinds of entry
	limits       Idempotency
	added        chan struct{} // tells the sweeper, if there is a limit on the count

	mu   sync.Mutex
	busy map[digest]chan struct{} // closed when the request that has the key is on disk, or refused
}

func openKeys(input *ingress.Input, limits Idempotency) (*keys, error) {
	root := "http/" + url.PathEscape(input.Name)
	k := &keys{
		input: input, byKey: root + "/key/", byAge: root + "/age/", limits: limits,
		added: make(chan struct{}, 1), busy: map[digest]chan struct{}{},
	}
	k.limits.MaxAge = cmp.Or(limits.MaxAge, defaultMaxKeyAge)
	old := root + "/keys/"
	return k, k.change(context.Background(), old, func(p *ingress.Publisher, name string, value []byte) error {
		var u use
		var key []byte
		_, err := fmt.Sscanf(name[len(old):], "%16x%x", &u.at, &key)
		copy(u.key[:], key)
		if err != nil || name != fmt.Sprintf("%s%016x%x", old, u.at, u.key) || !u.decode(value) {
			return errKeyFormat(name)
		}
		p.Delete(name)
		k.put(p, &u)
		return nil
	})
}

// change has visit stage something for each entry under a prefix, and commits that in
// parts. It returns when all is on disk.
func (k *keys) change(ctx context.Context, prefix string, visit func(p *ingress.Publisher, name string, value []byte) error) error {
	p, staged := k.input.Publisher(""), 0
	commit := func() error {
		receipt, err := p.Submit(ctx)
		if err != nil {
			return err
		}
		return receipt.Wait(ctx)
	}
	err := k.input.Scan(prefix, func(name string, value []byte) error {
		if err := visit(p, name, value); err != nil {
			return err
		}
		staged++
		if staged%sweepSize == 0 {
			return commit()
		}
		return nil
	})
	if err != nil || staged == 0 {
		return err
	}
	return commit()
}

func (k *keys) put(p *ingress.Publisher, u *use) {
	p.Put(k.byKey+string(u.key[:])+u.time(), binary.AppendUvarint(message.AppendField([]byte{keyVersion}, u.content[:]), uint64(u.messages)))
	p.Put(k.byAge+u.time()+string(u.key[:]), []byte{keyVersion})
}

func (k *keys) expired(at int64) bool { return k.input.Now()-at > int64(k.limits.MaxAge) }

// find returns the key's use, or nil if it has none that counts.
func (k *keys) find(key digest) (found *use, err error) {
	prefix := k.byKey + string(key[:])
	err = k.input.Scan(prefix, func(name string, value []byte) error {
		u := &use{key: key}
		if len(name) != len(prefix)+8 || !u.decode(value) {
			return errKeyFormat(name)
		}
		u.at = int64(binary.BigEndian.Uint64([]byte(name[len(prefix):])))
		if !k.expired(u.at) {
			found = u
		}
		return nil
	})
	return found, err
}

// once submits a request unless an earlier one with the same user and key was taken, in
// which case it returns that one's outcome.
func (k *keys) once(ctx context.Context, principal *ingress.Principal, key string, content digest, publisher *ingress.Publisher, stage func() (int, error)) (outcome, error) {
	key = strings.Trim(key, `"`)
	if key == "" || len(key) > maxName {
		return outcome{}, refuse(http.StatusBadRequest, "an Idempotency-Key must have 1 to %d bytes", maxName)
	}
	sum := sha256.Sum256([]byte(principal.Own(key)))
	u := &use{key: digest(sum[:]), content: content}
	if err := k.claim(ctx, u.key); err != nil {
		return outcome{}, err
	}
	earlier, err := k.find(u.key)
	if err != nil || earlier != nil {
		k.release(u.key)
	}
	switch {
	case err != nil:
		return outcome{}, err
	case earlier != nil && earlier.content != content:
		return outcome{}, refuse(http.StatusUnprocessableEntity, "this Idempotency-Key was used for a different request; give each message its own key")
	case earlier != nil:
		_, _ = stage() // only to learn its sync routes: the original is stored, whatever would be said of it now
		return outcome{publisher.Repeat(), earlier.messages, true}, nil
	}
	done, err := submit(ctx, publisher, func() (_ int, err error) {
		u.at = k.input.Now()
		u.messages, err = stage()
		publisher.Grows()
		k.put(publisher, u)
		return u.messages, err
	})
	if err != nil {
		k.release(u.key)
		return done, err
	}
	// Only what is synced can be found, so the claim lasts until then, even if the client has gone.
	go func() {
		_ = done.receipt.Stored(context.Background()) // after a failure nothing more is stored
		k.release(u.key)
		if k.limits.MaxKeys > 0 {
			select {
			case k.added <- struct{}{}:
			default:
			}
		}
	}()
	return done, nil
}

// claim gives the key to the caller alone, until release.
func (k *keys) claim(ctx context.Context, key digest) error {
	for {
		k.mu.Lock()
		free := k.busy[key]
		if free == nil {
			k.busy[key] = make(chan struct{})
		}
		k.mu.Unlock()
		if free == nil {
			return nil
		}
		select {
		case <-free:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (k *keys) release(key digest) {
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.busy[key])
	delete(k.busy, key)
}

// forget deletes old keys until ctx ends. It needs no request to come, so their room
// returns while clients are pushed back for it.
func (k *keys) forget(ctx context.Context) {
	tick := time.NewTicker(min(sweepInterval, max(k.limits.MaxAge/4, time.Second)))
	defer tick.Stop()
	for {
		if err := k.sweep(ctx); err != nil && ctx.Err() == nil {
			k.input.Log.Warn("old idempotency keys could not be deleted; it will be tried again", "cause", err)
		}
		select {
		case <-tick.C:
		case <-k.added:
		case <-ctx.Done():
			return
		}
	}
}

func (k *keys) sweep(ctx context.Context) error {
	surplus := 0
	if k.limits.MaxKeys > 0 {
		surplus = k.input.Count(k.byAge) - k.limits.MaxKeys
	}
	return k.change(ctx, k.byAge, func(p *ingress.Publisher, name string, _ []byte) error {
		entry := name[len(k.byAge):]
		if len(entry) != 8+len(digest{}) {
			return errKeyFormat(name)
		}
		if surplus <= 0 && !k.expired(int64(binary.BigEndian.Uint64([]byte(entry)))) {
			return ingress.StopScan
		}
		surplus--
		p.Delete(name)
		p.Delete(k.byKey + entry[8:] + entry[:8])
		return nil
	})
}
