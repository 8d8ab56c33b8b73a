package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"sluice/internal/link"
)

// The requests of a site. Their bodies are JSON.
const (
	// RequestReport gives the hub a status.Report. A site sends one on a new link, and on change.
	RequestReport = "fleet.report"
	// RequestTarget has a Held, and is answered with a Target once there is a newer one.
	// So a link on which nothing changes carries nothing for the fleet.
	RequestTarget = "fleet.target"
	// RequestChunk has a ChunkQuery, and is answered with that part of a config that the site has been told of.
	RequestChunk = "fleet.chunk"
	// RequestRenew is answered with a new certificate for the key that the link has proved, in PEM.
	RequestRenew = "fleet.renew"
)

// The requests of a hub.
const (
	// RequestCheck has a Target, and is answered with a Verdict. It changes nothing.
	RequestCheck = "fleet.check"
	// RequestAPI has an APIRequest for the site's admin API, and is answered with an APIReply.
	RequestAPI = "fleet.api"
)

// The bounds of a trial, in which a site runs a config before it takes it as good.
const (
	DefaultSoak = 5 * time.Second
	MaxSoak     = 24 * time.Hour
	MaxPatience = time.Hour
)

// A Target is the config that one site is to run.
type Target struct {
	// Rollout identifies the rollout, and rises with each. It is zero in a check.
	Rollout int64 `json:"rollout,omitempty"`
	Number  int   `json:"number,omitempty"` // of the rollout, as people name it
	// Config is the digest of a packed Bundle. With none, the site runs its own file alone.
	Config    string            `json:"config,omitempty"`
	Variables map[string]string `json:"variables,omitempty"`
	// Soak is how long it must run with no new fault.
	Soak time.Duration `json:"soak,omitempty"`
	By   string        `json:"by,omitempty"` // who asked, for the audit log
}

// Short returns the start of a config's digest, by which people know it.
func Short(digest string) string { return digest[:min(len(digest), 12)] }

// Held says which rollouts a site has dealt with.
type Held struct {
	Rollout int64   `json:"rollout"`          // the one that it runs
	Failed  []int64 `json:"failed,omitempty"` // later ones that it has refused or gone back from
}

// A ChunkQuery names ChunkSize bytes of a packed Bundle. A shorter chunk is the last.
type ChunkQuery struct {
	Config string `json:"config"`
	Index  int    `json:"index"`
}

// ChunkSize is small because urgent messages wait behind a chunk on a slow line.
const ChunkSize = 32 << 10

// Fetch asks a hub for a packed Bundle.
func Fetch(ctx context.Context, conn *link.Conn, digest string) (packed []byte, err error) {
	for index := 0; len(packed) == index*ChunkSize && len(packed) <= MaxPacked; index++ {
		query, _ := json.Marshal(ChunkQuery{Config: digest, Index: index}) // cannot fail
		chunk, err := conn.Request(ctx, RequestChunk, query)
		if err != nil {
			return nil, fmt.Errorf("fetching config %s: %w", Short(digest), err)
		}
		packed = append(packed, chunk...)
	}
	if Digest(packed) != digest {
		return nil, fmt.Errorf("what the hub sent is not config %s", Short(digest))
	}
	return packed, nil
}

// A Verdict is what a site makes of a config without running it.
type Verdict struct {
	Refusal  string   `json:"refusal,omitempty"` // a fault a line
	Changes  []string `json:"changes,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// An APIRequest begins a call to a site's admin API or, with Call, goes on with one.
type APIRequest struct {
	Method string `json:"method,omitempty"`
	URI    string `json:"uri,omitempty"`
	Body   []byte `json:"body,omitempty"`
	By     string `json:"by,omitempty"`   // the user at the hub
	Role   string `json:"role,omitempty"` // that user's

	Call    string `json:"call,omitempty"`
	Abandon bool   `json:"abandon,omitempty"`
}

// MaxAPIBody bounds the body of an APIRequest.
const MaxAPIBody = 256 << 10

// An APIReply is the next part of an answer, which may be empty. Status is zero until the site has one.
type APIReply struct {
	Status      int    `json:"status,omitempty"`
	ContentType string `json:"content_type,omitempty"`
	Body        []byte `json:"body,omitempty"`
	Call        string `json:"call,omitempty"` // set while more is to come
}

// APIWait is the longest that a site keeps an APIReply back.
const APIWait = 10 * time.Second

// An Enrolment is what a new site sends in place of a hello.
type Enrolment struct {
	Secret  []byte `json:"secret"`  // the token's
	Request []byte `json:"request"` // for a certificate, in DER
}

// Enrolled answers an Enrolment. Both fields are PEM.
type Enrolled struct {
	Cert []byte `json:"cert"`
	CA   []byte `json:"ca"`
}
