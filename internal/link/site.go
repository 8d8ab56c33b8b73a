package link

import "time"

// A Site is what a hub knows of an edge. Totals count from the hub's start.
type Site struct {
	Connected bool `json:"connected"`
	// Offline is false for a site that is connected, or that another hub has or may have.
	Offline   bool      `json:"offline"`
	Elsewhere string    `json:"elsewhere,omitempty"` // the hub that it last said it uses
	Roams     bool      `json:"roams,omitempty"`     // it has other hubs
	LastSeen  time.Time `json:"last_seen,omitzero"`  // zero if it has only been sent commands
	Address   string    `json:"address,omitempty"`
	Transport Transport `json:"transport,omitempty"`
	Version   string    `json:"version,omitempty"` // of Sluice
	Protocol  int       `json:"protocol,omitempty"`

	Backlog    int64   `json:"backlog"` // messages at the edge, when it last said
	LagSeconds float64 `json:"lag_seconds"`

	Messages        uint64 `json:"messages"`
	BytesIn         int64  `json:"bytes_in"`
	BytesOut        int64  `json:"bytes_out"`
	Commands        int    `json:"commands"` // waiting here for it
	CommandsExpired uint64 `json:"commands_expired"`
}

// Commands is what a hub has done with the commands for all its sites. Totals count from its start.
type Commands struct {
	Waiting int    `json:"waiting"`
	Sent    uint64 `json:"sent"` // and confirmed by their sites
	Expired uint64 `json:"expired"`
	// FirstExpires is the soonest that one at the head of a queue expires, if any of those does.
	FirstExpires time.Time `json:"first_expires,omitzero"`
}
