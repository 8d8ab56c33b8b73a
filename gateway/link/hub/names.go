package hub

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
)

// A hub tells an edge which egresses still need a message, and the edge tells its next hub. That may be
// a site beyond the last, with other receivers under the same names. So a site that has a link egress tags
// its names, and only a site with just the same egresses takes them for its own. A link's name also
// says where it leads: if that is to the next hub, each egress there needs the message.

// egressNames has the name that edges know each of this site's egresses under.
type egressNames map[string]string

func (s *Server) egressNames() egressNames {
	loops, n := s.loops(), egressNames{}
	all := slices.Sorted(maps.Keys(loops))
	passesOn := len(onwardOf(loops, all)) > 0
	for name, loop := range loops {
		n[name] = name
		if onward := loop.Onward(); onward != nil {
			n[name] += tag(slices.Concat(all, slices.Sorted(slices.Values(onward.Addresses()))))
		} else if passesOn {
			n[name] += tag(all)
		}
	}
	return n
}

func tag(names []string) string {
	return fmt.Sprintf("@%08x", crc32.ChecksumIEEE([]byte(strings.Join(names, "/"))))
}

// own returns an edge's list by this site's names. If it has one of another site's, any egress
// may be the one that is meant, so it returns none, which is all.
func (n egressNames) own(listed []string) (names []string) {
	for name, known := range n {
		if slices.Contains(listed, known) {
			names = append(names, name)
		}
	}
	if len(names) < len(listed) {
		return nil
	}
	slices.Sort(names)
	return names
}

func tagged[V any](n egressNames, byEgress map[string]V) map[string]V {
	all := make(map[string]V, len(byEgress))
	for name, value := range byEgress {
		all[cmp.Or(n[name], name)] = value
	}
	return all
}
