package mqtt

import (
	"strings"

	"sluice/ingress"
	"sluice/internal/message"
)

// A listenerView is a client's view of the site's topics under its listener's
// mount_point and lenient_acl.
type listenerView struct {
	*ingress.Principal
	cfg *Protocol
}

func (v listenerView) Mount(filter string) string {
	return v.Principal.Mount(v.cfg.MountPoint + filter)
}

// Allow stays strict for a member of a group, which takes messages from the others.
func (v listenerView) Allow(filter string, whole bool) error {
	if v.cfg.LenientACL && !whole {
		v.Tolerate(filter)
		return nil // Show checks each message
	}
	return v.Principal.Allow(filter, whole)
}

func (v listenerView) Show(m *message.Message) *message.Message {
	m = v.Principal.Show(m)
	if m == nil || v.cfg.MountPoint == "" {
		return m
	}
	topic, mounted := strings.CutPrefix(m.Topic, v.cfg.MountPoint)
	if !mounted || topic == "" {
		return nil
	}
	seen := *m
	seen.Topic = topic
	return &seen
}
