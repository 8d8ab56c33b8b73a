package adapter

import "errors"

// A Browsing is what `sluice browse` asks of a source.
type Browsing struct {
	Target string // which of its servers; empty for the first
	Under  string // where to start, in the source's own notation; empty for everything
}

// An Offer is something that a server has, as a line of config that would read it.
type Offer struct {
	Key     string // of the ingress's settings, such as "get"
	Name    string // its name under that key, or "" if the key holds a list
	Setting string // as YAML on one line
	Comment string // such as its value now
}

var errNoBrowsing = errors.New("this type has nothing to browse; it is for those that poll or subscribe, such as snmp_poll and opcua")
