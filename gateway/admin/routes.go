package admin

import "net/http"

// A route is one kind of request, with the least role that may make it.
type route struct {
	pattern string
	role    Role
	handle  http.HandlerFunc
}

// routes is all that the listener serves. A viewer sees no payload and changes nothing. An
// operator reads payloads, and makes changes that lose no message. The rest is an admin's.
func (s *Server) routes() []route {
	retry, drop := s.letters(s.change("retried", filtered(retryLetters))), s.letters(s.change("dropped", filtered(dropLetters)))
	return []route{
		{"GET /{$}", public, serveConsole},
		{"GET /console/{file}", public, serveConsole},
		{"GET /healthz", public, s.healthy},
		{"GET /readyz", public, s.ready},

		{"GET /metrics", Viewer, metricsHandler(s.gateway).ServeHTTP},
		{"GET /api/v1/status", Viewer, s.status},
		{"GET /api/v1/buffer/waiting", Viewer, s.waiting},
		{"GET /api/v1/history", Viewer, s.history},
		{"GET /api/v1/clients", Viewer, s.listClients},
		{"GET /api/v1/sessions", Viewer, s.listSessions},
		{"GET /api/v1/sessions/{id}", Viewer, s.showSession},
		{"GET /api/v1/egress/{egress}/dead", Viewer, s.letters(listLetters)},
		{"GET /api/v1/egress/{egress}/dead/search", Viewer, s.letters(searchLetters)},
		{"GET /api/v1/stories", Viewer, s.listStories},
		{"GET /api/v1/why", Viewer, s.why},
		{"GET /api/v1/fleet", Viewer, s.onFleet(s.showFleet)},
		{"GET /api/v1/fleet/rollouts", Viewer, s.onFleet(listRollouts)},
		{"/api/", Viewer, noSuchRoute},

		{"GET /api/v1/egress/{egress}/dead/{number}", Operator, s.letters(showLetter)},
		{"POST /api/v1/tap", Operator, s.tap},
		{"POST /api/v1/routes/test", Operator, s.rehearse},
		{"POST /api/v1/egress/{egress}/dead/retry", Operator, retry},
		{"POST /api/v1/egress/{egress}/dead/{number}/retry", Operator, retry},
		{"POST /api/v1/egress/{egress}/pause", Operator, s.pause(true)},
		{"POST /api/v1/egress/{egress}/resume", Operator, s.pause(false)},
		{"DELETE /api/v1/losses", Operator, s.clearLosses},
		{"DELETE /api/v1/clients/{id}", Operator, s.disconnect},

		{"DELETE /api/v1/egress/{egress}/dead", Admin, drop},
		{"DELETE /api/v1/egress/{egress}/dead/{number}", Admin, drop},
		{"DELETE /api/v1/sessions/{id}", Admin, s.dropSession},
		{"POST /api/v1/reload", Admin, s.reload},
		{"POST /api/v1/drain", Admin, s.drain},
		{"POST /api/v1/fleet/rollouts", Admin, s.onFleet(roll)},
		{"POST /api/v1/fleet/sites/{site}/invite", Admin, s.onFleet(invite)},
		{"POST /api/v1/fleet/sites/{site}/revoke", Admin, s.onFleet(revoke(false))},
		{"PATCH /api/v1/fleet/sites/{site}", Admin, s.onFleet(setTraits)},
		{"DELETE /api/v1/fleet/sites/{site}", Admin, s.onFleet(revoke(true))},
		{"POST /api/v1/tickets", Admin, s.issueTicket},
		{"PUT /api/v1/pprof", Admin, s.switchProfiles(true)},
		{"DELETE /api/v1/pprof", Admin, s.switchProfiles(false)},
		{profilesPath, Admin, s.profiles()},
	}
}

func noSuchRoute(w http.ResponseWriter, r *http.Request) {
	refuse(w, http.StatusNotFound, "the API has no %.256q; check the method and the path", r.Method+" "+r.URL.Path)
}
