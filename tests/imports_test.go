package tests

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// leaves may be imported by every package.
var leaves = []string{"internal/backoff", "internal/budget", "internal/diagnosis", "internal/config", "internal/message", "internal/reading", "internal/seal", "internal/story", "tls"}

// types describe themselves with gateway/adapter.
var types = []string{"ingress/*", "egress/*", "gateway/link/*"}

// rooms says what else each package may import of Sluice. The first pattern that
// matches a package applies, and a package may always import its parent folder.
var rooms = []struct {
	pattern string
	imports []string
}{
	{"cmd/sluice", []string{"*", "*/*", "*/*/*"}},
	{"gateway", []string{"*", "*/*", "*/*/*"}},
	{"gateway/adapter", []string{"ingress", "egress", "buffer", "internal/broker", "internal/link"}},
	{"gateway/status", []string{"ingress", "egress", "routing", "routing/*", "internal/access", "internal/broker", "internal/link", "buffer"}},
	{"gateway/admin", []string{"gateway/fleet", "gateway/fleet/control", "gateway/status", "ingress", "egress", "routing", "routing/*", "internal/access", "internal/broker", "internal/link", "buffer"}},
	{"gateway/fleet", []string{"internal/link"}},
	{"gateway/fleet/control", []string{"gateway/status", "buffer", "internal/link", "internal/wire/kafka"}},
	{"gateway/fleet/agent", []string{"gateway/admin", "gateway/conf", "gateway/status", "buffer", "internal/link"}},
	{"gateway/link", []string{"ingress", "egress", "buffer", "internal/link"}},
	{"gateway/link/*", []string{"routing", "ingress", "egress", "buffer", "internal/link"}},
	{"gateway/*", []string{"*", "*/*", "*/*/*"}},
	{"ingress", []string{"internal/access", "routing", "buffer", "internal/wire/socket", "internal/wire/sparkplug"}},
	{"egress", []string{"routing", "routing/codec", "buffer"}},
	{"ingress/ingresstest", []string{"routing", "internal/broker", "buffer", "buffer/simdisk"}},
	{"ingress/kafka", []string{"routing", "ingress/source", "internal/wire/*"}},    // its topic is a template
	{"ingress/rabbitmq", []string{"routing", "ingress/source", "internal/wire/*"}}, // its topic is a template
	{"ingress/http/telemetry", []string{"routing/codec"}},
	{"ingress/http", []string{"ingress/http/telemetry", "ingress/mqtt", "ingress/stomp", "internal/broker", "internal/wire/*"}}, // it tunnels those
	{"ingress/mosquittodb", []string{"ingress/mqtt", "internal/broker", "internal/wire/*"}},                                     // it restores that one's QoS 2 state
	{"ingress/snmp", []string{"internal/access", "internal/mib", "internal/wire/snmp"}},                                         // its auth has only some of the keys
	{"ingress/snmppoll", []string{"ingress/source", "internal/mib", "internal/wire/snmp"}},
	{"ingress/source/writes", []string{"ingress", "egress", "gateway/adapter"}}, // a source's commands and their results
	{"ingress/*", []string{"ingress/source", "ingress/source/writes", "internal/broker", "internal/wire/*"}},
	{"egress/log", []string{"buffer"}},                            // it is a buffer of its own
	{"egress/subscribers", []string{"internal/broker", "buffer"}}, // its cursor is in the commit that queues
	{"egress/txlog/txlogtest", []string{"egress"}},
	{"egress/*", []string{"egress/txlog", "internal/broker", "internal/wire/*"}},
	{"routing", []string{"routing/codec", "internal/wire/sparkplug"}},
	{"routing/codec", []string{"internal/wire/sparkplug"}},
	{"routing/rehearsal", []string{"routing/stage", "routing/codec"}},
	{"routing/stage", []string{"buffer", "routing/codec"}},
	{"routing/versions", []string{"buffer"}},
	{"internal/broker", []string{"internal/wire/sparkplug", "buffer"}},
	{"internal/link", nil},
	{"internal/mib", []string{"internal/wire/snmp"}},
	{"internal/load", []string{"internal/wire/*"}},
	{"internal/access", nil},
	{"buffer", []string{"internal/pagetree"}},
	{"internal/pagetree", nil},
	{"buffer/*", nil},
	{"internal/wire/snmp/snmptest", nil},
	{"internal/wire/*", []string{"internal/wire/socket"}},
	{"internal/seal", nil},
	{"tls", nil},
	{"tls/*", nil},
	{"internal/message", nil},
	{"internal/reading", nil},
	{"internal/story", []string{"buffer"}},
	{"internal/config", nil},
	{"internal/config/schema", nil},
	{"internal/diagnosis", nil},
	{"internal/backoff", nil},
	{"internal/budget", []string{"internal/wire/socket"}},
}

func matches(pkg string) func(pattern string) bool {
	return func(pattern string) bool { ok, _ := path.Match(pattern, pkg); return ok }
}

func TestPackagesImportOnlyWhatTheirRoomAllows(t *testing.T) {
	root, seen := os.DirFS(".."), 0
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "tests" || entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		seen++
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		pkg := path.Dir(name)
		allowed, ok := mayImport(pkg)
		if !ok {
			t.Errorf("%s is in no room; add it to the table", pkg)
			return fs.SkipDir
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if own, ok := strings.CutPrefix(imported, "sluice/"); ok && !slices.ContainsFunc(allowed, matches(own)) {
				t.Errorf("%s may not import %s", name, own)
			}
			for library, only := range confined {
				if strings.HasPrefix(imported, library) && pkg != only {
					t.Errorf("%s imports %s, which only %s may", name, imported, only)
				}
			}
		}
		return nil
	})
	if err != nil || seen == 0 {
		t.Fatalf("read %d files: %v", seen, err)
	}
}

// confined names the one package that may import each library.
var confined = map[string]string{
	"github.com/mochi-mqtt/":   "internal/wire/mqtt",
	"github.com/prometheus/":   "gateway/admin",
	"github.com/goccy/go-yaml": "internal/config",
	"github.com/jackc/":        "egress/postgres",
	"github.com/gopcua/":       "ingress/opcua",
	"github.com/openconfig/":   "ingress/gnmi",
	"github.com/spf13/":        "cmd/sluice",
}

func mayImport(pkg string) (patterns []string, known bool) {
	for _, room := range rooms {
		if matches(pkg)(room.pattern) {
			patterns = slices.Concat(leaves, room.imports, []string{path.Dir(pkg)})
			if slices.ContainsFunc(types, func(pattern string) bool { return matches(pkg)(pattern) }) {
				patterns = append(patterns, "gateway/adapter")
			}
			return patterns, true
		}
	}
	return nil, false
}
