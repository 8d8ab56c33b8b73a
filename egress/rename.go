package egress

import (
	"context"
	"fmt"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// An Heir is a Destination whose receiver keeps its cursors under the site's name. The buffer
// remembers the name under which each lane last sent, so that a batch which was in doubt when
// the site was renamed is not sent again. A renamed egress needs none of this: its backlog
// stays with the old name.
type Heir interface {
	// Site returns the name under which it sends.
	Site() string

	// Inherit settles whatever the lane sent under a former name, and has the receiver keep
	// that under the present one too. It may be called again, and must never move a cursor back.
	// The lane has no session meanwhile.
	Inherit(ctx context.Context, lane message.Lane, former string) error
}

// openSession opens the lane's next session.
func (ln *lane) openSession(ctx context.Context) (Session, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if heir, ok := ln.loop.opts.Destination.(Heir); ok {
		if err := ln.followRename(ctx, heir); err != nil {
			return nil, err
		}
	}
	return ln.loop.opts.Destination.Open(ctx, ln.id)
}

// followRename returns nil once the lane may send under the site's present name.
func (ln *lane) followRename(ctx context.Context, heir Heir) error {
	key := stored(ln.loop.opts.Name, "site/"+ln.id.String())
	former, found, err := ln.buffer.Get(key)
	if err != nil {
		return stall{err}
	}
	if string(former) == heir.Site() {
		return nil
	}
	// With nothing in doubt the former name is left alone: it may be that of the disk's original.
	if found && ln.hadBacklog {
		if err := heir.Inherit(ctx, ln.id, string(former)); err != nil {
			return fmt.Errorf("finding out what was delivered while this site was named %q: %w", former, err)
		}
	}
	var batch buffer.Batch
	batch.Put(key, []byte(heir.Site()))
	return write(ln.buffer, &batch)
}

// CarryCursor is Inherit for a destination whose Open fences its earlier sessions, and which
// takes a batch that has only a Cursor.
func CarryCursor(ctx context.Context, lane message.Lane, from, to Destination) error {
	former, err := from.Open(ctx, lane)
	if err != nil {
		return err
	}
	inherited := former.Terms().Cursor
	former.Close()

	session, err := to.Open(ctx, lane)
	if err != nil {
		return err
	}
	defer session.Close()
	held := session.Terms().Cursor
	cursor := held
	for _, reach := range inherited {
		if !held.Covers(reach.Mark()) {
			cursor = cursor.With(reach.Mark())
			cursor[len(cursor)-1].Gaps = reach.Gaps
		}
	}
	if slices.Equal(cursor, held) {
		return nil
	}
	wait, err := session.Send(ctx, &Batch{Cursor: cursor})
	if err != nil {
		return err
	}
	return wait(ctx)
}
