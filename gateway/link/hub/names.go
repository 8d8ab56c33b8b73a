package hub

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
)

// A hub tells an edge which egresses still need a message, and the edge tells its next hub. That may be
// a region where the last was the hub beyond it, with other receivers under the same names. So a site
// that has a link egress tags its names, and only a site with just the same egresses takes them for its own.

// egressNames has this site's egresses, by the names that edges know them under.
type egressNames struct {
	tag   string
	known []string
}

func (s *Server) egressNames() egressNames {
	loops := s.loops()
	n := egressNames{known: slices.Sorted(maps.Keys(loops))}
	if len(onwardOf(loops, n.known)) > 0 {
		n.tag = fmt.Sprintf("@%08x", crc32.ChecksumIEEE([]byte(strings.Join(n.known, "/"))))
	}
	for i := range n.known {
		n.known[i] += n.tag
	}
	return n
}

// own returns an edge's list by this site's names. If it has one of another site's, any egress
// may be the one that is meant, so it returns none, which is all.
func (n egressNames) own(listed []string) (names []string) {
	for _, name := range listed {
		if !slices.Contains(n.known, name) {
			return nil
		}
		names = append(names, strings.TrimSuffix(name, n.tag))
	}
	return names
}

func tagged[V any](n egressNames, byEgress map[string]V) map[string]V {
	all := make(map[string]V, len(byEgress))
	for name, value := range byEgress {
		all[name+n.tag] = value
	}
	return all
}
