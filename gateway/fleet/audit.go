package fleet

import (
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A CallLog audits the calls to a site's API, at either end. A read that is repeated, as a
// console does each second, is recorded once a minute. The zero value is ready.
type CallLog struct {
	mu    sync.Mutex
	since time.Time
	reads map[string]bool
}

// Record notes the start of a call. peer says which site was called, or which hub called.
func (l *CallLog) Record(audit *slog.Logger, r APIRequest, role, peer string) {
	path, _, _ := strings.Cut(r.URI, "?")
	request := r.Method + " " + path[:min(len(path), 256)]
	if r.Method != http.MethodGet || l.first(peer+" "+r.By+" "+request) {
		audit.Info("fleet call", role, peer, "request", request, "by", r.By)
	}
}

func (l *CallLog) first(read string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reads == nil || time.Since(l.since) > time.Minute || len(l.reads) >= 1000 {
		l.since, l.reads = time.Now(), map[string]bool{}
	}
	repeated := l.reads[read]
	l.reads[read] = true
	return !repeated
}
