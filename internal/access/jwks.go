package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"sluice/tls"
)

const (
	keysLast     = 10 * time.Minute // before a login has them fetched again
	fetchSpacing = 10 * time.Second // however many unknown keys are asked for
	fetchTimeout = 5 * time.Second
	largestKeys  = 1 << 20
)

// remoteKeys fetches a JWK set when logins need it. The keys in hand stay in force
// while their issuer cannot be reached, as an edge's uplink is often down.
type remoteKeys struct {
	cfg   *JWT
	realm *Realm
	into  *atomic.Pointer[keySet]

	mu   sync.Mutex
	last *fetch
}

type fetch struct {
	began time.Time
	done  chan struct{}
	err   error // set before done is closed
}

// latest starts a fetch unless one began within this time, and returns the newest.
func (k *remoteKeys) latest(within time.Duration) *fetch {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.last == nil || time.Since(k.last.began) >= within {
		f := &fetch{began: time.Now(), done: make(chan struct{})}
		k.last = f
		go func() {
			defer close(f.done)
			if err := k.get(); err != nil {
				f.err = fmt.Errorf("cannot fetch the keys at jwt.jwks: %w", err)
				k.realm.log.Warn("the keys for JWTs were not renewed", "cause", f.err)
			}
		}()
	}
	return k.last
}

func (k *remoteKeys) renewIfOld() {
	if k != nil {
		k.latest(keysLast)
	}
}

// await returns once the keys are as new as they may be.
func (k *remoteKeys) await(ctx context.Context) error {
	f := k.latest(fetchSpacing)
	select {
	case <-f.done:
		return f.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *remoteKeys) get() error {
	settings := k.cfg.TLS
	if settings == nil {
		settings = new(tls.Config)
	}
	secure, err := settings.Client()
	if err != nil {
		return err
	}
	client := http.Client{
		Timeout:       fetchTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Get(k.cfg.JWKS)
	if err != nil {
		return errors.Unwrap(err) // which leaves out the address, and any key in its query
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer was %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, largestKeys))
	if err != nil {
		return err
	}
	keys, err := parseKeys(string(text))
	if err == nil {
		k.into.Store(keys)
		k.realm.changes.Add(1)
	}
	return err
}
