package stomp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"sluice/ingress"
	wire "sluice/internal/wire/stomp"
)

var errVersion = errors.New("no version in accept-version is supported; use 1.0, 1.1 or 1.2")

// connect answers a connection's first frame.
func (c *conn) connect(ctx context.Context, f *wire.Frame) error {
	if f.Command != wire.Connect && f.Command != wire.Stomp {
		return fmt.Errorf("%s came before CONNECT", f.Command)
	}
	version, ok := wire.Negotiate(f.Get("accept-version"))
	if !ok {
		return errVersion
	}
	theirs, ours, err := heartBeats(f.Get("heart-beat"))
	if err != nil {
		return err
	}
	// TR-369 has the id's colons escaped, even in a frame that STOMP does not escape.
	endpoint := strings.ReplaceAll(f.Get("endpoint-id"), `\c`, ":")
	if strings.ContainsAny(endpoint, `/+#*>\`) || strings.ContainsFunc(endpoint, unicode.IsControl) {
		return fmt.Errorf("endpoint-id %.60q has a character that TR-369 does not allow; percent-encode it", endpoint)
	}
	client := cmp.Or(endpoint, f.Get("client-id"), f.Get("login"))
	if len(client) > maxName {
		return fmt.Errorf("the client's name is longer than %d bytes", maxName)
	}
	offered := ingress.Credentials{User: f.Get("login"), Password: f.Get("passcode"), Client: client}
	c.principal, err = c.input.Login(ctx, offered.Over(c.socket))
	if err != nil {
		return err
	}
	c.clientID = strings.Clone(cmp.Or(endpoint, f.Get("client-id")))
	c.names.user, c.names.replyAddress = c.principal.User(), c.principal.ReplyAddress(replyPrefix)
	c.principal.Watch(c.stop)
	c.reader.Version, c.reader.MaxBody, c.session = version, c.maxMessage, rand.Text()[:16]
	c.publisher = c.principal.Publisher()

	b := wire.AppendCommand(nil, wire.Connected)
	header := func(name, value string) { b = wire.V10.AppendHeader(b, name, value) }
	header("version", version.String())
	header("server", "Sluice")
	header("session", c.session)
	if version > wire.V10 {
		header("heart-beat", fmt.Sprintf("%d,%d", ours.Milliseconds(), theirs.Milliseconds()))
	} else {
		theirs, ours = 0, 0
	}
	if endpoint != "" && c.subscribeDest != noSubscribeDest {
		header("subscribe-dest", strings.ReplaceAll(c.subscribeDest, endpointMark, endpoint))
	}
	if _, err := c.replies.Write(wire.AppendEnd(b)); err != nil {
		return err
	}
	if theirs > 0 {
		c.patience = theirs + max(theirs, time.Second)
	}
	if ours > 0 {
		c.beats.Go(func() { c.beat(c.life, ours) })
	}
	return nil
}

// heartBeats returns how often the client will beat and how often the server must.
func heartBeats(header string) (theirs, ours time.Duration, err error) {
	interval := func(text string) time.Duration {
		ms, parseErr := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
		if parseErr != nil {
			err = fmt.Errorf("heart-beat %.40q is not two numbers of milliseconds, such as 5000,5000", header)
		}
		if ms == 0 {
			return 0
		}
		return max(time.Duration(ms)*time.Millisecond, quickestBeat)
	}
	sends, wants, _ := strings.Cut(cmp.Or(header, "0,0"), ",")
	theirs, ours = interval(sends), interval(wants)
	return theirs, ours, err
}

// beat sends heart-beats, early enough that a busy moment does not make one late.
func (c *conn) beat(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval - interval/5)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if _, err := c.replies.Write([]byte{'\n'}); err != nil {
				return
			}
		}
	}
}
