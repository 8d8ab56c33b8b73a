package admin

import (
	"context"
	"slices"
	"time"
)

// A Role says what a caller may do. Each may do all that the one before it may.
type Role string

// The roles, least first.
const (
	public   Role = "" // needs no login
	Viewer   Role = "viewer"
	Operator Role = "operator"
	Admin    Role = "admin"
)

const roleChoices = "viewer, operator or admin"

// rank is below one for anything that is not a role.
func (r Role) rank() int { return slices.Index([]Role{public, Viewer, Operator, Admin}, r) }

// Covers reports whether r may do all that other may.
func (r Role) Covers(other Role) bool { return r.rank() >= other.rank() }

// A Caller is who has made a request.
type Caller struct {
	User    string    `json:"user"` // empty if it gave no token
	Role    Role      `json:"role"`
	Expires time.Time `json:"expires,omitzero"`
}

type callerKey struct{}

// CallerOf returns who made the request with this context.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}
