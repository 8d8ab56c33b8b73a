package opcua

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"sluice/ingress/source"
)

const (
	maxName    = 1024
	maxVisited = 5 * source.MaxPoints
)

var nodeIDForm = regexp.MustCompile(`(?s)^(?:ns=(\d+);|nsu=([^;]+);)?([isgb]=.+)$`)

// parseNodeID returns an id, and its namespace's URI if it is written with one.
func parseNodeID(text string) (node *ua.NodeID, namespace string, err error) {
	if parts := nodeIDForm.FindStringSubmatch(text); parts != nil {
		if node, err := ua.ParseNodeID("ns=0" + parts[1] + ";" + parts[3]); err == nil {
			return node, parts[2], nil
		}
	}
	return nil, "", fmt.Errorf("%q is not a node id; write one like \"ns=2;s=Temp\" or \"nsu=urn:press;i=7\", as `sluice browse` lists them", text)
}

// A variable is a node with its name in readings. It has an id, or else a fault.
type variable struct {
	name  string
	id    *ua.NodeID
	fault error
}

// named returns one of the config's nodes.
func (c *client) named(ctx context.Context, name string) (variable, error) {
	text := c.config.Nodes[name].ID
	node, namespace, err := parseNodeID(text)
	if namespace == "" {
		return variable{name, node, err}, nil
	}
	if c.namespaces == nil {
		values, err := c.read(ctx, ua.AttributeIDValue, ua.NewNumericNodeID(0, id.Server_NamespaceArray))
		if err != nil {
			return variable{}, err
		}
		c.namespaces, _ = values[0].Value.Value().([]string)
	}
	index := slices.Index(c.namespaces, namespace)
	if index < 0 {
		return variable{name: name, fault: fmt.Errorf("the server has no namespace %q", namespace)}, nil
	}
	_, rest, _ := strings.Cut(text, ";")
	node, _, err = parseNodeID(fmt.Sprintf("ns=%d;%s", index, rest))
	return variable{name, node, err}, nil
}

// variables returns all that the config asks for, and the patterns that match nothing. A node that
// the config names keeps that name, though a pattern matches it too.
func (c *client) variables(ctx context.Context) (all []variable, unmatched []string, err error) {
	c.namespaces = nil
	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(c.config.Nodes)) {
		v, err := c.named(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, v)
		if v.id != nil {
			taken[v.id.String()] = true
		}
	}
	patterns := parsePatterns(c.config.Browse)
	found, err := c.find(ctx, patterns)
	if err != nil {
		return nil, nil, err
	}
	for i, p := range patterns {
		if !slices.ContainsFunc(found, func(v variable) bool { return p.matches(v.name) }) {
			unmatched = append(unmatched, c.config.Browse[i])
		}
	}
	for _, v := range found {
		if _, clashes := c.config.Nodes[v.name]; clashes {
			v.name += "@" + v.id.String()
		}
		if !taken[v.id.String()] {
			all = append(all, v)
		}
	}
	if len(all) > source.MaxPoints {
		return nil, nil, fmt.Errorf("the patterns match more than %d variables; narrow them", source.MaxPoints)
	}
	return all, unmatched, nil
}

// A pattern has an expression for each level of a path, or nil for any number of levels.
type pattern []*regexp.Regexp

func parsePatterns(texts []string) (patterns []pattern) {
	for _, text := range texts {
		var p pattern
		for level := range strings.SplitSeq(strings.ToValidUTF8(strings.Trim(text, "/"), "\ufffd"), "/") {
			if level == "**" {
				p = append(p, nil)
			} else {
				p = append(p, regexp.MustCompile("(?s)^"+strings.ReplaceAll(regexp.QuoteMeta(level), `\*`, ".*")+"$"))
			}
		}
		patterns = append(patterns, p)
	}
	return patterns
}

// follow reports whether the path matches, and whether one below it could.
func (p pattern) follow(path string) (matches, leadsOn bool) {
	at := make([]bool, len(p)+1) // the places in the pattern that the levels so far can end at
	at[0] = true
	for level := range strings.SplitSeq(path, "/") {
		next := make([]bool, len(at))
		for i, expression := range p {
			switch {
			case !at[i]:
			case expression == nil:
				at[i+1], next[i], next[i+1] = true, true, true
			case expression.MatchString(level):
				next[i+1] = true
			}
		}
		at = next
	}
	return at[len(p)], slices.Contains(at[:len(p)], true)
}

func (p pattern) matches(path string) bool {
	matches, _ := p.follow(path)
	return matches
}

// A branch is a node on the way down from Objects.
type branch struct {
	id     *ua.NodeID
	path   string
	parent *branch
}

func (b *branch) passes(node *ua.NodeID) bool {
	return b != nil && (b.id.Equal(node) || b.parent.passes(node))
}

// find returns the variables that match, each under its shortest path. It leaves out properties,
// and the Server object.
func (c *client) find(ctx context.Context, patterns []pattern) (found []variable, err error) {
	seen, visited := map[string]bool{}, 0
	for queue := []*branch{{id: ua.NewNumericNodeID(0, id.ObjectsFolder)}}; len(queue) > 0 && len(patterns) > 0; queue = queue[1:] {
		parent := queue[0]
		children, err := c.children(ctx, parent.id)
		if err != nil {
			return nil, fmt.Errorf("browsing %q: %w", "Objects/"+parent.path, err)
		}
		visited += len(children)
		if visited > maxVisited {
			return nil, fmt.Errorf("the patterns lead through more than %d nodes; narrow them", maxVisited)
		}
		namesakes := map[string]int{}
		for _, child := range children {
			namesakes[child.BrowseName.Name]++
		}
		for _, child := range children {
			node, level := child.NodeID.NodeID, child.BrowseName.Name
			if namesakes[level] > 1 || level == "" {
				level += "@" + node.String()
			}
			path := strings.TrimPrefix(parent.path+"/"+strings.ToValidUTF8(strings.ReplaceAll(level, "/", "_"), "\ufffd"), "/")
			var matches, leadsOn bool
			for _, p := range patterns {
				m, l := p.follow(path)
				matches, leadsOn = matches || m, leadsOn || l
			}
			if matches && child.NodeClass == ua.NodeClassVariable && !seen[node.String()] {
				seen[node.String()], found = true, append(found, variable{name: path, id: node})
			}
			if leadsOn && len(path) < maxName && !parent.passes(node) {
				queue = append(queue, &branch{node, path, parent})
			}
		}
	}
	return found, nil
}

func (c *client) children(ctx context.Context, node *ua.NodeID) (children []*ua.ReferenceDescription, err error) {
	first, err := call[*ua.BrowseResponse](ctx, c.channel, &ua.BrowseRequest{
		View: &ua.ViewDescription{ViewID: ua.NewTwoByteNodeID(0)},
		NodesToBrowse: []*ua.BrowseDescription{{
			NodeID: node, ReferenceTypeID: ua.NewNumericNodeID(0, id.HierarchicalReferences), IncludeSubtypes: true,
			NodeClassMask: uint32(ua.NodeClassObject | ua.NodeClassVariable), ResultMask: uint32(ua.BrowseResultMaskAll),
		}},
	})
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{ua.NewNumericNodeID(0, id.Server).String(): true}
	for results, listed := first.Results, 0; len(results) == 1 && listed <= maxVisited; {
		page := results[0]
		if isBad(page.StatusCode) && !isAny(page.StatusCode, ua.StatusBadNodeIDUnknown, ua.StatusBadUserAccessDenied, ua.StatusBadNotReadable) {
			return nil, refusal{page.StatusCode}
		}
		for _, r := range page.References {
			isProperty := r.ReferenceTypeID.Namespace() == 0 && r.ReferenceTypeID.IntID() == id.HasProperty
			if key := r.NodeID.NodeID.String(); !isProperty && r.NodeID.ServerIndex == 0 && !seen[key] && len(key)+len(r.BrowseName.Name) <= maxName {
				seen[key], children = true, append(children, r)
			}
		}
		if len(page.ContinuationPoint) == 0 {
			return children, nil
		}
		next, err := call[*ua.BrowseNextResponse](ctx, c.channel, &ua.BrowseNextRequest{ContinuationPoints: [][]byte{page.ContinuationPoint}})
		if err != nil {
			return nil, err
		}
		results, listed = next.Results, listed+max(len(page.References), perRequest)
	}
	return nil, fmt.Errorf("the server's list of children is malformed, or longer than %d", maxVisited)
}
