package egress

import (
	"context"

	"sluice/buffer"
)

func pausedKey(egress string) string { return stored(egress, "paused") }

// Pause stops delivery, or with false lets it go on. The choice is on disk, and so
// outlasts the process. It returns when nothing is in flight any more.
func (l *Loop) Pause(ctx context.Context, paused bool) error {
	select {
	case l.orders <- struct{}{}:
		defer func() { <-l.orders }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.Status().Paused == paused {
		return nil
	}
	var batch buffer.Batch
	if paused {
		batch.Put(pausedKey(l.opts.Name), []byte{1})
	} else {
		batch.Delete(pausedKey(l.opts.Name))
	}
	if err := l.opts.Buffer.Write(context.WithoutCancel(ctx), &batch); err != nil {
		return err
	}
	l.mu.Lock()
	l.paused = paused
	last := l.epoch
	l.mu.Unlock()
	last.end()
	if paused {
		l.log.Warn("paused; messages wait on disk until `sluice resume`")
	} else {
		l.log.Info("resumed")
	}
	return await(ctx, last.ended)
}

// ForgetPauses ends the pause of each egress that is not kept, which would otherwise
// pass to the next of its name.
func ForgetPauses(ctx context.Context, b *buffer.Buffer, kept func(egress string) bool) error {
	var batch buffer.Batch
	err := b.Scan(storePrefix, func(key string, _ []byte) error {
		if name, ok := owner(key); ok && key == pausedKey(name) && !kept(name) {
			batch.Delete(key)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return b.Write(ctx, &batch)
}
