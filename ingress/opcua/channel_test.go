package opcua

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uasc"
)

func TestARenewalUnderAnotherIdentityEndsTheChannel(t *testing.T) {
	for name, renew := range map[string]func(*uasc.Config){
		"certificate": func(c *uasc.Config) { c.RemoteCertificate = []byte("another") },
		"policy":      func(c *uasc.Config) { c.SecurityPolicyURI = ua.SecurityPolicyURINone },
	} {
		offered := uasc.Config{SecurityPolicyURI: ua.SecurityPolicyURIBasic256Sha256, RemoteCertificate: []byte("trusted")}
		ch := &channel{offered: offered, adopted: new(offered)}
		ch.alive, ch.lose = context.WithCancelCause(t.Context())
		err := ch.await(t.Context(), time.Minute, func(context.Context) error {
			renew(ch.adopted)
			return nil
		})
		if !errors.Is(err, errImpostor) || ch.alive.Err() == nil {
			t.Errorf("an answer after a change of %s gave %v, and the channel is %v", name, err, ch.alive.Err())
		}
		_ = ch.await(t.Context(), time.Minute, func(context.Context) error {
			t.Errorf("a request was sent after a change of %s", name)
			return nil
		})
	}
}
