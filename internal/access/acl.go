package access

import (
	"regexp"
	"strings"

	"sluice/internal/message"
)

// An Action is what a client does with a topic.
type Action uint8

// The actions. A rule that allows neither denies both.
const (
	Read Action = 1 << iota
	Write
)

var actions = map[string]Action{"deny": 0, "read": Read, "write": Write, "readwrite": Read | Write}

// An acl is a file in Mosquitto's format, with %t added for the tenant:
//
//	user NAME                                  before any, topic lines are for the anonymous
//	topic   [read|write|readwrite|deny] FILTER
//	pattern [read|write|readwrite|deny] FILTER for everyone; %u is the user, %c the client id
type acl struct {
	users    map[string]*rules
	patterns rules
}

// rules are shared by all the clients that they apply to, so a login builds nothing.
type rules struct {
	index message.Index[*rule] // where a level that has a placeholder is a +
	all   []*rule
	text  string // what they say, to tell whether a new file says the same
}

type rule struct {
	allows      Action
	filter      string
	placeholder bool // filter has one
	mounted     bool // it spells out that it is about tenants' topics
}

var (
	noRules     = new(rules)
	placeholder = regexp.MustCompile(`%[uct]`)
)

func (a *acl) rulesOf(user string) *rules {
	if own := a.users[user]; own != nil {
		return own
	}
	return noRules
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

func parseACL(text string) (*acl, error) {
	a, user := &acl{users: map[string]*rules{}}, ""
	lines := map[*rules][]string{}
	for n, line := range statements(text) {
		keyword, rest := cutWord(line)
		into := &a.patterns
		keyword = strings.ToLower(keyword)
		switch {
		case keyword != "user" && keyword != "topic" && keyword != "pattern":
			return nil, faultAt(n, "a line must begin with user, topic or pattern")
		case rest == "":
			return nil, faultAt(n, "nothing follows %s", keyword)
		case keyword == "user":
			user = rest
			continue
		case keyword == "topic":
			if a.users[user] == nil {
				a.users[user] = new(rules)
			}
			into = a.users[user]
		}
		r := &rule{allows: Read | Write, filter: rest}
		if word, filter := cutWord(rest); filter != "" {
			var known bool
			r.allows, known = actions[strings.ToLower(word)]
			if !known {
				return nil, faultAt(n, "%.40q is not read, write, readwrite or deny; a topic with a space needs one of those before it", word)
			}
			r.filter = filter
		}
		if err := message.CheckFilter(r.filter); err != nil {
			return nil, faultAt(n, "%v", err)
		}
		r.placeholder, r.mounted = keyword == "pattern" && placeholder.MatchString(r.filter), message.Tenant(r.filter) != ""
		levels := strings.Split(r.filter, "/")
		for i, level := range levels {
			if r.placeholder && placeholder.MatchString(level) {
				levels[i] = "+"
				if i == 0 && level[0] == '$' {
					return nil, faultAt(n, "a first level that begins with $ cannot have a placeholder")
				}
			}
		}
		into.index.Add(strings.Join(levels, "/"), r)
		into.all, lines[into] = append(into.all, r), append(lines[into], line)
	}
	for set, said := range lines {
		set.text = strings.Join(said, "\n")
	}
	return a, nil
}
