package gnmi

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	pb "github.com/openconfig/gnmi/proto/gnmi"

	"sluice/internal/reading"
)

// A point's name is its path with no first slash, and with its keys in order:
//
//	interfaces/interface[name=Ethernet1/1]/state/oper-status
//
// So each leaf has a topic of its own, by which rules remember it.

var (
	originForm   = regexp.MustCompile(`^([\w.-]+):/`)
	nameEscaper  = strings.NewReplacer(`\`, `\\`, `/`, `\/`, `[`, `\[`, `]`, `\]`, `=`, `\=`)
	valueEscaper = strings.NewReplacer(`\`, `\\`, `]`, `\]`)
)

// parsePath reads a path of the config.
func parsePath(text string) (*pb.Path, error) {
	path, rest := new(pb.Path), text
	if origin := originForm.FindStringSubmatch(text); origin != nil {
		path.Origin, rest = origin[1], text[len(origin[1])+1:]
	}
	var ok bool
	path.Elem, ok = parseName(strings.TrimPrefix(rest, "/"))
	if !ok || text == "" || slices.ContainsFunc(path.Elem, func(e *pb.PathElem) bool { return e.Name == "" }) {
		return nil, fmt.Errorf("%q is not a path; write one like \"/interfaces/interface[name=eth0]/state\"", text)
	}
	return path, nil
}

// parseName undoes formatName.
func parseName(rest string) (elems []*pb.PathElem, ok bool) {
	for rest != "" {
		e := new(pb.PathElem)
		e.Name, rest = until(rest, "/[]")
		for strings.HasPrefix(rest, "[") {
			var key, value string
			key, rest = until(rest[1:], "=]")
			if !strings.HasPrefix(rest, "=") {
				return nil, false
			}
			value, rest = until(rest[1:], "]")
			if rest == "" {
				return nil, false
			}
			if e.Key == nil {
				e.Key = map[string]string{}
			}
			e.Key[key], rest = value, rest[1:]
		}
		if rest != "" && rest[0] != '/' {
			return nil, false
		}
		elems, rest = append(elems, e), strings.TrimPrefix(rest, "/")
	}
	return elems, true
}

// until cuts text at the first of the stops that has no backslash before it.
func until(text, stops string) (word, rest string) {
	var plain []byte
	i := 0
	for ; i < len(text) && strings.IndexByte(stops, text[i]) < 0; i++ {
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		plain = append(plain, text[i])
	}
	return string(plain), text[i:]
}

// formatName leaves out the module that some encodings put before a level.
func formatName(elems []*pb.PathElem) string {
	var name strings.Builder
	for i, e := range elems {
		if i > 0 {
			name.WriteByte('/')
		}
		name.WriteString(nameEscaper.Replace(unqualified(e.GetName())))
		for _, key := range slices.Sorted(maps.Keys(e.GetKey())) {
			name.WriteString("[" + nameEscaper.Replace(key) + "=" + valueEscaper.Replace(e.Key[key]) + "]")
		}
	}
	return name.String()
}

func unqualified(level string) string { return level[strings.LastIndexByte(level, ':')+1:] }

// join returns the levels of a prefix and a path.
func join(paths ...*pb.Path) (elems []*pb.PathElem) {
	for _, p := range paths {
		elems = append(elems, p.GetElem()...)
		if len(p.GetElem()) == 0 {
			for _, name := range p.GetElement() { //nolint:staticcheck // older targets still send it
				elems = append(elems, &pb.PathElem{Name: name})
			}
		}
	}
	return elems
}

// describe makes tags of a name's keys. A key whose name is taken gets its level's before it.
func describe(name string) (_ string, tags []reading.Tag) {
	elems, _ := parseName(name)
	for _, e := range elems {
		for _, key := range slices.Sorted(maps.Keys(e.Key)) {
			tag := reading.Tag{Name: key, Value: e.Key[key]}
			for tag.Name == "encoding" || slices.ContainsFunc(tags, func(t reading.Tag) bool { return t.Name == tag.Name }) {
				tag.Name = e.Name + "_" + tag.Name
			}
			tags = append(tags, tag)
		}
	}
	return name, tags
}

// covers reports whether a point is at or below a path, in which a key that is left out or * stands for any.
func covers(path []*pb.PathElem, name string) bool {
	for _, e := range path { // most points fail this, and are never parsed
		for _, value := range e.GetKey() {
			if value != "*" && !strings.Contains(name, valueEscaper.Replace(value)) {
				return false
			}
		}
	}
	elems, _ := parseName(name)
	return len(elems) >= len(path) && slices.EqualFunc(path, elems[:len(path)], func(want, got *pb.PathElem) bool {
		for key, value := range want.GetKey() {
			if value != "*" && got.Key[key] != value {
				return false
			}
		}
		return want.GetName() == "*" || unqualified(want.GetName()) == got.Name
	})
}
