package status

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/link"
)

// Managed is how a site stands with the configs that its hubs have sent.
type Managed struct {
	// Config names the last good config by its digest, and is empty while the site has only its own file.
	Config  string `json:"config"`
	Rollout int64  `json:"rollout_id,omitempty"` // that brought it
	Number  int    `json:"rollout,omitempty"`    // of that rollout

	Trial *Trial `json:"trial,omitempty"`
	// Failures are of the rollouts since, oldest first.
	Failures []Failure `json:"failures,omitempty"`
	// Unusable says why the last good config could not be started, so that only the site's own file runs.
	Unusable string `json:"unusable,omitempty"`
	// Unrenewed says why the certificate, which is due, has not been renewed.
	Unrenewed string `json:"unrenewed,omitempty"`
}

// A Trial is a config that runs, and is not yet taken as good.
type Trial struct {
	Rollout int64 `json:"rollout_id"`
	Number  int   `json:"rollout"`
	// Limit is the longest that the site may take to decide.
	Limit time.Duration `json:"limit_ns"`
}

// A Failure is a rollout that a site has refused, or gone back from.
type Failure struct {
	Rollout int64  `json:"rollout_id"`
	Number  int    `json:"rollout"`
	Cause   string `json:"cause"`
}

// A Report is what a managed site tells its hub.
type Report struct {
	Version string `json:"version"` // of Sluice
	Managed
	Findings    []Finding `json:"findings"` // faults and warnings, the gravest first
	Backlog     uint64    `json:"backlog"`
	Dead        int       `json:"dead"`
	FullSeconds float64   `json:"full_seconds,omitempty"`
	CertExpires time.Time `json:"cert_expires,omitzero"`
}

// The bounds of a Report.
const (
	MaxFailures = 8
	maxFindings = 12
	maxText     = 500 // characters
	maxWord     = 64
)

// Clip cuts a text to what a Report may have.
func Clip(text string) string { return fmt.Sprintf("%.*s", maxText, text) }

// Bounded returns r with only faults and warnings, the gravest first, and all within the bounds. A
// hub does this again to what it is sent, so that one site cannot swell or spoil the list of all.
func (r Report) Bounded() Report {
	r.Version, r.Config = fmt.Sprintf("%.*s", maxWord, r.Version), fmt.Sprintf("%.*s", maxWord, r.Config)
	r.Unusable, r.Unrenewed = Clip(r.Unusable), Clip(r.Unrenewed)
	r.Failures = slices.Clone(r.Failures[max(0, len(r.Failures)-MaxFailures):])
	for i := range r.Failures {
		r.Failures[i].Cause = Clip(r.Failures[i].Cause)
	}
	findings := []Finding{}
	for _, level := range []Level{Fault, Warning} {
		for _, f := range r.Findings {
			if f.Level == level && len(findings) < maxFindings {
				f.Part, f.Name, f.What, f.Cause, f.Advice = Clip(f.Part), Clip(f.Name), Clip(f.What), Clip(f.Cause), Clip(f.Advice)
				findings = append(findings, f)
			}
		}
	}
	r.Findings = findings
	return r
}

var siteCommand = regexp.MustCompile("`sluice (dead|drain|losses|pause|reload|resume|sessions|status|why)\\b[^`]*`")

// AtSite adds --site to the commands in a site's advice, which at a hub would act on the hub itself.
func AtSite(advice, site string) string {
	return siteCommand.ReplaceAllStringFunc(advice, func(command string) string {
		if site == "" || strings.Contains(command, "--site") {
			return command
		}
		return strings.TrimSuffix(command, "`") + " --site " + site + "`"
	})
}

// The states of a FleetSite.
const (
	SiteOnline  = "online"
	SiteOffline = "offline"
	SiteUnknown = "unknown" // to a hub that has only just started, and is yet to hear from the others
	SiteInvited = "invited"
	SiteRevoked = "revoked"
)

// Fleet is what a hub knows of the sites of all the hubs.
type Fleet struct {
	Sites map[string]FleetSite `json:"sites"`
	// Rollout is the latest.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Hubs are the others that share the fleet and are running.
	Hubs []string `json:"hubs,omitempty"`
	// Unshared says why this hub cannot share the fleet just now.
	Unshared string `json:"unshared,omitempty"`
	// Forged counts the records in the shared topic that were not signed under the CA.
	Forged uint64 `json:"forged,omitempty"`
	// Strays are the commands that wait here for names that no site has.
	Strays map[string]int `json:"strays,omitempty"`
}

// A FleetSite is one site. Its Report is empty unless the site is managed.
type FleetSite struct {
	State     string            `json:"state"`
	Hub       string            `json:"hub,omitempty"` // that has its link, or last had
	IsManaged bool              `json:"managed"`
	Labels    map[string]string `json:"labels,omitempty"`
	Variables []string          `json:"variables,omitempty"` // their names
	// AsOf is when its figures were last known to be true. It is absent while the site is online.
	AsOf time.Time `json:"as_of,omitzero"`
	// Pending is the number of a rollout that the site has yet to take.
	Pending int `json:"pending,omitempty"`
	Report

	// These are of its link to this hub.
	BytesIn  int64 `json:"bytes_in"`
	BytesOut int64 `json:"bytes_out"`
}

// Severity orders sites: 0 has a fault, 1 is offline, 2 has a warning, 3 is well, and 4 is not in use.
func (s FleetSite) Severity() int {
	switch {
	case s.State == SiteInvited || s.State == SiteRevoked:
		return 4
	case s.State == SiteOffline:
		return 1
	case len(s.Findings) == 0:
		return 3
	case s.Findings[0].Level == Fault:
		return 0
	}
	return 2
}

// WorstFirst returns the sites' names.
func (f *Fleet) WorstFirst() []string {
	return slices.SortedFunc(maps.Keys(f.Sites), func(a, b string) int {
		return cmp.Or(cmp.Compare(f.Sites[a].Severity(), f.Sites[b].Severity()), cmp.Compare(a, b))
	})
}

// The states of a Rollout.
const (
	RolloutRunning = "running"
	RolloutDone    = "done"
	RolloutStopped = "stopped"
)

// A Rollout is one `fleet apply` or `fleet rollback`, and how far it has come.
type Rollout struct {
	ID     int64     `json:"id"`
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	By     string    `json:"by"`
	What   string    `json:"what"`             // the file's name, or the rollout that it undoes
	Config string    `json:"config,omitempty"` // absent for a rollback
	Chosen string    `json:"chosen"`           // how its sites were

	State string `json:"state"`
	Cause string `json:"cause,omitempty"` // why it stopped
	Wave  int    `json:"wave"`            // from 1
	Waves int    `json:"waves"`

	// Each site is in one of these counts.
	Running  int `json:"running"`
	Trying   int `json:"trying"`
	Failed   int `json:"failed"`
	Waiting  int `json:"waiting"` // online, and yet to begin
	Offline  int `json:"offline"`
	Replaced int `json:"replaced"` // by a later rollout
}

// AddFleet puts a hub's fleet in its status, and makes the lists of its links agree with it: a
// site that another hub has is not offline, and a name that only a command has used is no site.
func (s *Status) AddFleet(f *Fleet, forgotten func(site string) bool) {
	s.Fleet = f
	for _, in := range s.Ingress {
		for name, linked := range in.Sites {
			site, known := f.Sites[name]
			switch {
			case !known && (linked.LastSeen.IsZero() || forgotten(name)):
				delete(in.Sites, name)
				f.addStrays(name, linked.Commands)
				continue
			case !known:
				site = unmanaged(linked)
			case site.State == SiteOnline && !linked.Connected:
				linked.Offline, linked.Elsewhere = false, site.Hub
			case site.State != SiteOffline:
				linked.Offline = false
			}
			if !site.IsManaged {
				site.Version, site.Backlog = linked.Version, uint64(max(linked.Backlog, 0))
			}
			site.BytesIn, site.BytesOut = site.BytesIn+linked.BytesIn, site.BytesOut+linked.BytesOut
			f.Sites[name], in.Sites[name] = site, linked
		}
	}
}

func (f *Fleet) addStrays(name string, commands int) {
	if commands == 0 {
		return
	}
	if f.Strays == nil {
		f.Strays = map[string]int{}
	}
	f.Strays[name] += commands
}

// unmanaged describes a site of which only its link tells.
func unmanaged(linked link.Site) FleetSite {
	if linked.Offline {
		return FleetSite{State: SiteOffline, AsOf: linked.LastSeen, Report: Report{Findings: []Finding{}}}
	}
	return FleetSite{State: SiteOnline, Hub: linked.Elsewhere, Report: Report{Findings: []Finding{}}}
}

func (all *findings) ofManaged(m *Managed) {
	if m == nil {
		return
	}
	all.add(m.Unusable != "", Finding{
		Level: Fault, Part: "managed", What: "the config from the hub cannot be started, so only the site's own file runs", Cause: m.Unusable,
		Advice: "mend the cause, or apply another config; it is tried again by itself",
	})
	if n := len(m.Failures); n > 0 {
		all.add(true, Finding{
			Level: Warning, Part: "managed", Name: fmt.Sprint(m.Failures[n-1].Number), Cause: m.Failures[n-1].Cause,
			What:   fmt.Sprintf("rollout %d failed here, and the last good config runs", m.Failures[n-1].Number),
			Advice: "mend the config and apply it again, or run `sluice fleet rollback`",
		})
	}
	all.add(m.Unrenewed != "", Finding{
		Level: Warning, Part: "certificates", Name: "renewal", What: "the site's certificate cannot be renewed", Cause: m.Unrenewed,
		Advice: "mend the cause; it is tried again by itself",
	})
}

// ofFleet gives each site's gravest finding. They are warnings, since this hub's own messages flow.
func (all *findings) ofFleet(s *Status) {
	f := s.Fleet
	if f == nil {
		return
	}
	all.add(f.Unshared != "", Finding{
		Level: Warning, Part: "fleet", What: "this hub cannot share the fleet with the others", Cause: f.Unshared,
		Advice: "check Kafka; until it is back no site can join here, and changes made here reach no other hub",
	})
	all.add(f.Forged > 0, Finding{
		Level: Warning, Part: "fleet", Name: "topic", What: fmt.Sprintf("the fleet's topic has had %s not signed under the CA", count(f.Forged, "record")),
		Advice: "they were ignored; find out who else may write to the topic",
	})
	names := f.WorstFirst()
	for _, name := range names {
		site := f.Sites[name]
		if site.State == SiteOnline && len(site.Findings) > 0 {
			worst := site.Findings[0]
			all.add(true, Finding{
				Level: Warning, Part: "sites", Name: name, What: fmt.Sprintf("at site %s, %s", name, worst.What), Cause: worst.Cause, Since: worst.Since,
				Advice: fmt.Sprintf("see `sluice status --site %s`", name),
			})
		}
		all.add(site.State == SiteOffline && !s.lists(name), offline(name, site.AsOf))
	}
	each(f.Strays, func(name string, commands int) {
		all.add(true, Finding{
			Level: Warning, Part: "fleet", Name: name,
			What:   fmt.Sprintf("no site is named %.80q, and %s for it cannot be delivered", name, count(commands, "command")),
			Advice: "they wait until they expire, or a site of that name joins; check the sender" + config.Suggest(name, names),
		})
	})
}

// lists reports whether a link ingress has the site, and so gives its own finding.
func (s *Status) lists(site string) bool {
	for _, in := range s.Ingress {
		if _, found := in.Sites[site]; found {
			return true
		}
	}
	return false
}

func offline(site string, since time.Time) Finding {
	return Finding{
		Level: Warning, Part: "sites", Name: site, What: fmt.Sprintf("site %s is offline", site), Since: since,
		Advice: "check its power and its uplink; what it has taken waits on its disk",
	}
}
