package stage

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sluice/internal/backoff"
	"sluice/internal/message"
	"sluice/routing"
)

// Sites finds out how far the time of other sites has come.
type Sites interface {
	// Watermark returns a time by the clock of path[0], such that this site has stored all
	// that came in there before then and travels in the lane. The rest of the path is the
	// sites between the two, in order. It waits while the nearest of them is not linked.
	Watermark(ctx context.Context, path []string, lane message.Lane) (int64, error)
}

// ErrUntold says that a site has nothing left to send, as far as can be seen, but cannot
// tell its time: it runs an older Sluice, or its messages do not come over a link.
var ErrUntold = errors.New("the site cannot tell its time")

// untoldMargin is taken off a watermark that is only an estimate.
const untoldMargin = 2 * time.Second

// An asker keeps one question open for each feed that a rule waits for. So a link that no
// rule waits for carries none. The stage's goroutine owns it, but for what mu guards.
type asker struct {
	sites Sites
	now   func() int64 // the steady clock
	open  map[routing.Feed]*question
	tasks sync.WaitGroup

	answered chan struct{} // wakes the stage
	mu       sync.Mutex
	answers  []*question
}

// A question is whether a feed has passed a time.
type question struct {
	feed   routing.Feed
	path   []string
	at     int64
	cancel context.CancelFunc

	// The site's clock is taken to be ahead of the steady one by skew, as its last message
	// showed, or else by this site's own.
	skew, localSkew int64

	watermark int64 // the answer
}

func newAsker(sites Sites, now func() int64) *asker {
	return &asker{sites: sites, now: now, open: map[routing.Feed]*question{}, answered: make(chan struct{}, 1)}
}

// follow asks what the engine has come to want.
func (a *asker) follow(ctx context.Context, e *Engine) {
	for _, f := range e.wanting {
		f.listed = false
		old := a.open[f.Feed]
		if f.want == Never || old != nil && old.at <= f.want && slices.Equal(old.path[1:], f.via) {
			continue
		}
		if old != nil {
			old.cancel()
		}
		q := &question{feed: f.Feed, path: append([]string{f.Site}, f.via...), at: f.want, skew: e.skew, localSkew: e.skew}
		if f.skew.Set {
			q.skew = f.skew.Time
		}
		var asking context.Context
		asking, q.cancel = context.WithCancel(ctx)
		a.open[f.Feed] = q
		a.tasks.Go(func() { a.ask(asking, q) })
	}
	e.wanting = e.wanting[:0]
}

func (a *asker) ask(ctx context.Context, q *question) {
	defer q.cancel()
	var failures backoff.Timer
	pause := time.Duration(q.at-max(q.skew, q.localSkew)-a.now()) + Grace + Grace/8
	for sleep(ctx, pause) {
		watermark, err := int64(0), ErrUntold
		if a.sites != nil {
			watermark, err = a.sites.Watermark(ctx, q.path, q.feed.Lane)
		}
		if errors.Is(err, ErrUntold) {
			watermark, err = a.now()+q.skew-int64(untoldMargin), nil
		}
		switch {
		case err != nil:
			failures.Wait(ctx)
			pause = 0
		case watermark < q.at:
			pause = max(Grace, min(time.Duration(q.at-watermark), time.Minute))
		default:
			a.answer(q, watermark)
			return
		}
	}
}

func (a *asker) answer(q *question, watermark int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	q.watermark, a.answers = watermark, append(a.answers, q)
	select {
	case a.answered <- struct{}{}:
	default:
	}
}

// take returns the questions that have been answered. Each stays open until it is closed.
func (a *asker) take() (answers []*question) {
	a.mu.Lock()
	defer a.mu.Unlock()
	answers, a.answers = a.answers, nil
	return answers
}

func (a *asker) close(q *question) {
	if a.open[q.feed] == q {
		delete(a.open, q.feed)
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
