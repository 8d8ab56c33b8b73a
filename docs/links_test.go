// Package docs is the manual. Its one test keeps the links true, here and in every other
// Markdown file of the tree.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	fenced   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	quoted   = regexp.MustCompile("`[^`\n]*`")
	link     = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading  = regexp.MustCompile(`(?m)^#+ +(.*)`)
	unspoken = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN_ -]`)
)

// anchors names a page's headings as GitHub does, which numbers those that repeat.
func anchors(page string) map[string]bool {
	all, seen := map[string]bool{}, map[string]int{}
	for _, found := range heading.FindAllStringSubmatch(page, -1) {
		name := strings.ReplaceAll(unspoken.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-")
		if seen[name]++; seen[name] > 1 {
			name = fmt.Sprintf("%s-%d", name, seen[name]-1)
		}
		all[name] = true
	}
	return all
}

func TestEveryLinkAndAnchorResolves(t *testing.T) {
	root, pages := os.DirFS(".."), map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "node_modules" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		text, err := fs.ReadFile(root, name)
		pages[name] = fenced.ReplaceAllString(string(text), "")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	const contents = "docs/README.md"
	listed := map[string]bool{contents: true}
	for name, page := range pages {
		for _, found := range link.FindAllStringSubmatch(quoted.ReplaceAllString(page, ""), -1) {
			file, anchor, _ := strings.Cut(found[1], "#")
			if strings.Contains(file, ":") {
				continue // another host's
			}
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
				listed[target] = listed[target] || name == contents
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s links to %s: %v", name, found[1], err)
			} else if anchor != "" && !anchors(pages[target])[anchor] {
				t.Errorf("%s links to %s, which has no such heading", name, found[1])
			}
		}
	}
	for name := range pages {
		if path.Dir(name) == "docs" && !listed[name] {
			t.Errorf("%s does not list %s", contents, name)
		}
	}
	if len(listed) == 1 {
		t.Error("no link was found")
	}
}
