package mosquitto

import (
	"fmt"
	"strconv"
	"strings"

	"sluice/internal/config"
)

// fields are "key: value" pairs of YAML. Its methods leave out what is empty or zero.
type fields []string

func (f fields) raw(key, yaml string) fields { return append(f, key+": "+yaml) }

func (f fields) text(key, value string) fields {
	if value == "" {
		return f
	}
	return f.raw(key, config.Quote(value))
}

func (f fields) number(key string, n int) fields {
	if n == 0 {
		return f
	}
	return f.raw(key, strconv.Itoa(n))
}

func (f fields) flag(key string, on bool) fields {
	if !on {
		return f
	}
	return f.raw(key, "true")
}

func (f fields) list(key string, texts []string) fields {
	if len(texts) == 0 {
		return f
	}
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = config.Quote(text)
	}
	return f.raw(key, "["+strings.Join(quoted, ", ")+"]")
}

func (f fields) nested(key string, inner fields) fields {
	if len(inner) == 0 {
		return f
	}
	return f.raw(key, inner.flow())
}

// block adds a mapping with a line for each field.
func (f fields) block(key string, inner fields) fields {
	f = append(f, key+":")
	for _, line := range inner {
		f = append(f, "  "+line)
	}
	return f
}

// commented returns the lines as comments.
func (f fields) commented() (comments fields) {
	for _, line := range f {
		comments = append(comments, "# "+line)
	}
	return comments
}

func (f fields) seconds(key string, n int) fields {
	if n == 0 {
		return f
	}
	return f.raw(key, strconv.Itoa(n)+"s")
}

func (f fields) flow() string { return "{" + strings.Join(f, ", ") + "}" }

type writer struct {
	strings.Builder
	names map[string]int // how often each has been asked for
}

func (w *writer) section(key string, lines fields) {
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s:\n  %s\n", key, strings.Join(lines, "\n  "))
	}
}

func (w *writer) unique(name string) string {
	if w.names == nil {
		w.names = map[string]int{}
	}
	w.names[name]++
	if w.names[name] > 1 {
		return w.unique(fmt.Sprintf("%s-%d", name, w.names[name]))
	}
	return name
}
