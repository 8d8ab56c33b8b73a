package admin

import (
	"net/http"
	"net/http/pprof"
	"runtime"
	"time"
)

const profilesPath = "/debug/pprof/"

func (s *Server) switchProfiles(on bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		s.profiling.Store(on)
		reply(w, map[string]bool{"enabled": on})
	}
}

// profiles returns the handler of profilesPath. It is off unless asked for, since taking a
// profile slows the gateway.
func (s *Server) profiles() http.HandlerFunc {
	pages := http.NewServeMux()
	pages.HandleFunc("GET /debug/pprof/", pprof.Index)
	pages.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	pages.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	// Waits are sampled only while they are being asked for, with ?seconds=N.
	pages.HandleFunc("GET /debug/pprof/mutex", func(w http.ResponseWriter, r *http.Request) {
		runtime.SetMutexProfileFraction(10)
		defer runtime.SetMutexProfileFraction(0)
		pprof.Index(w, r)
	})
	pages.HandleFunc("GET /debug/pprof/block", func(w http.ResponseWriter, r *http.Request) {
		runtime.SetBlockProfileRate(int(100 * time.Microsecond))
		defer runtime.SetBlockProfileRate(0)
		pprof.Index(w, r)
	})
	return func(w http.ResponseWriter, r *http.Request) {
		if !s.profiling.Load() {
			refuse(w, http.StatusNotFound, "profiles are off; switch them on with PUT /api/v1/pprof, or set admin.pprof: true")
			return
		}
		pages.ServeHTTP(w, r)
	}
}
