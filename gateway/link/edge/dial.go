package edge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/internal/link"
)

// headStart is how long each hub has to admit the edge before the next is tried as well.
const headStart = 2500 * time.Millisecond

// dial returns a link to one of the hubs that admits the edge and is fit, by preference the first.
func (u *Uplink) dial(ctx context.Context, addresses []string, fit func(context.Context, *link.Conn) error) (*link.Conn, error) {
	bound, err := u.boundTo()
	switch {
	case err != nil:
		return nil, err
	case bound == "":
		return u.dialEach(ctx, addresses, fit)
	case !slices.Contains(addresses, bound):
		return nil, fmt.Errorf("this site stays with %s", bound)
	}
	conn, err := u.dialEach(ctx, []string{bound}, fit)
	if err != nil {
		return nil, fmt.Errorf("%w; this site stays with that hub, which has the only copy of messages from when their ring was full; "+
			"if it is gone for good, give them up by taking it out of `address`", err)
	}
	return conn, nil
}

func (u *Uplink) dialEach(ctx context.Context, addresses []string, fit func(context.Context, *link.Conn) error) (*link.Conn, error) {
	type outcome struct {
		index int
		conn  *link.Conn
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	attempt := func(i int) {
		conn, err := u.dialer.Dial(ctx, addresses[i])
		if err == nil {
			err = fit(ctx, conn)
		}
		select {
		case outcomes <- outcome{i, conn, err}:
			if err == nil {
				return
			}
		case <-ctx.Done():
		}
		if conn != nil {
			u.dismiss(conn)
		}
	}

	failures := make([]string, len(addresses))
	for started := 0; slices.Contains(failures, ""); {
		var next <-chan time.Time
		if i := started; i < len(addresses) {
			u.tending.Go(func() { attempt(i) })
			started, next = i+1, time.After(headStart)
		}
		select {
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			failures[o.index] = o.err.Error()
		case <-next:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errors.New(strings.Join(failures, "; and "))
}

// dismiss closes a link that the lanes do not use, having told its hub where the site is.
func (u *Uplink) dismiss(conn *link.Conn) {
	if l := u.live(); l != nil {
		u.tellElsewhere(conn, l.conn.Hub)
	}
	conn.Close(errors.New("the edge uses another hub"))
	<-conn.Ended()
}
