package pulsar

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/apache/pulsar-client-go/pulsar/backoff"
	"github.com/apache/pulsar-client-go/pulsar/log"
)

var errLost = errors.New("the connection was lost")

// A watch is a client's logger, since the log is the only place where the client tells why
// a connection failed, or that the broker has refused a message which it leaves pending.
type watch struct {
	log.Logger
	broken context.Context // ends, with the cause, when the session cannot go on
	fail   context.CancelCauseFunc
	last   atomic.Pointer[error] // the first error logged since the last success
}

func newWatch() *watch {
	w := &watch{Logger: log.DefaultNopLogger()}
	w.broken, w.fail = context.WithCancelCause(context.Background())
	return w
}

func (w *watch) SubLogger(log.Fields) log.Logger { return w }

func (w *watch) WithError(err error) log.Entry {
	w.last.CompareAndSwap(nil, &err)
	return w.Logger.WithError(err)
}

func (w *watch) Warnf(format string, args ...any) {
	if strings.HasPrefix(format, "Failed to establish connection") || strings.HasPrefix(format, "Received send error") {
		w.fail(fmt.Errorf(format, args...))
	}
}

// lost is asked for a backoff when a producer's connection ends. The session ends instead:
// a producer that reconnects may drop some messages and send the later ones, whose ids
// would have the broker take the dropped ones for duplicates.
func (w *watch) lost() backoff.Policy {
	w.fail(errLost)
	return backoff.NewDefaultBackoff()
}
