package agent

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"sluice/gateway/fleet"
	"sluice/internal/link"
	"sluice/tls"
)

// keepRenewing asks for a new certificate once a third of the last one's life has passed. The key
// stays, so a renewal replaces one file, and no power cut can part a certificate from its key.
func (a *Agent) keepRenewing(ctx context.Context) {
	for {
		pause := time.Hour
		leaf, err := a.files().Leaf()
		if err == nil && tls.Renewable(leaf) {
			due := tls.RenewalDue(leaf)
			pause = min(pause, max(leaf.NotAfter.Sub(due)/20, time.Second))
			if tls.Now().After(due) {
				err = a.renew(ctx, leaf)
			}
		}
		a.update(func() { a.unrenewed = err })
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (a *Agent) renew(ctx context.Context, last *x509.Certificate) error {
	var conn *link.Conn
	var text []byte
	var err error
	for conn == nil || err != nil && conn.Err() != nil { // A link that breaks is no reason to wait.
		conn = a.link(ctx, conn)
		if conn == nil {
			return nil
		}
		text, err = conn.Request(ctx, fleet.RequestRenew, nil)
	}
	if err != nil {
		return fmt.Errorf("hub %s: %w", conn.Hub, err)
	}
	chain, err := tls.Decode(text)
	switch {
	case err != nil:
		return err
	case !bytes.Equal(chain[0].RawSubjectPublicKeyInfo, last.RawSubjectPublicKeyInfo):
		return errors.New("the link was made with another key than is now on disk; restart Sluice")
	case !chain[0].NotAfter.After(last.NotAfter):
		return nil // The CA ends first, which has a finding of its own, or this site's clock is ahead.
	}
	if err := fleet.ReplaceFile(string(a.files().Cert), text, 0o644); err != nil {
		return fmt.Errorf("%w; let Sluice write in that folder", err)
	}
	a.opts.Audit.Info("fleet renew", "hub", conn.Hub, "expires", chain[0].NotAfter)
	a.opts.Log.Info("renewed the site's certificate", "expires", chain[0].NotAfter)
	return nil
}
