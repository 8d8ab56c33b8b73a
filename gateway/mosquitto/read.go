package mosquitto

import (
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxFileSize = 1 << 20

// An option is one line of a config.
type option struct {
	place, name, value string
	used               bool
	findings           []finding
}

// A scope is the options of the whole broker, of one listener or of one bridge.
type scope struct {
	head    *option // the line that began it
	options []*option
}

// take returns the last option of a name, which is the one that counts, or nil.
func (s *scope) take(name string) (last *option) {
	for _, o := range s.options {
		if o.name == name {
			o.used, last = true, o
		}
	}
	return last
}

func (s *scope) text(name string) string { return cmp.Or(s.take(name), &option{}).value }

func (s *scope) is(name string) bool {
	return strings.EqualFold(s.text(name), "true") || s.text(name) == "1"
}

// isNot reports whether a switch that is on by default has been turned off.
func (s *scope) isNot(name string) bool { return s.take(name) != nil && !s.is(name) }

// number returns an option that is a count, or absent if it is not there or is not one.
func (s *scope) number(name string, absent int) int {
	o := s.take(name)
	if o == nil {
		return absent
	}
	n, err := strconv.ParseInt(strings.Fields(o.value)[0], 10, 64)
	if err != nil {
		o.report(differs, "not carried over, as it is not a number")
		return absent
	}
	return int(min(max(n, 0), math.MaxInt32)) // Mosquitto takes less than 0 as it does 0
}

// report records something about an option if it is there, and returns whether it is.
func (s *scope) report(name string, h harm, text string) bool {
	o := s.take(name)
	if o != nil {
		o.report(h, text)
	}
	return o != nil
}

var optionName = regexp.MustCompile(`^[a-z][a-z0-9_.]{0,63}$`)

// A source is a config with all that it includes.
type source struct {
	files     fs.FS
	dir       string // where relative paths start
	host      string // the name of Mosquitto's machine
	all       []*option
	global    scope
	first     scope // the default listener, which `port` sets up
	listeners []*scope
	bridges   []*scope
}

func (c *source) path(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(c.dir, name)
}

func (c *source) read(file string, included bool) error {
	info, err := fs.Stat(c.files, file[1:])
	if err == nil && (info.Size() > maxFileSize || !info.Mode().IsRegular()) {
		return fmt.Errorf("%s is not a file of up to 1 MiB; name a mosquitto.conf", file)
	}
	data, err := fs.ReadFile(c.files, file[1:])
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", file, err)
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return fmt.Errorf("%s is not UTF-8 text; save it as that", file)
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		end := strings.IndexFunc(line+" ", unicode.IsSpace)
		o := &option{place: fmt.Sprintf("%s:%d", file, i+1), name: strings.ToLower(line[:end]), value: strings.TrimSpace(line[end:])}
		switch {
		case !optionName.MatchString(o.name) || o.value == "":
			return fmt.Errorf("%s: this is not an option and its value; correct the line, or start it with #", o.place)
		case slices.Contains(switches, o.name) && !slices.Contains([]string{"true", "false", "1", "0"}, strings.ToLower(o.value)):
			return fmt.Errorf("%s: %s must be true or false, with nothing after it", o.place, o.name)
		}
		c.all = append(c.all, o)
		o.used = o.name == "include_dir"
		if !o.used {
			c.file(o)
		} else if included {
			o.report(notice, "passed over, as Mosquitto does in an included file")
		} else if err := c.include(c.path(o.value)); err != nil {
			return fmt.Errorf("%s: %w", o.place, err)
		}
	}
	return nil
}

// include reads a folder in Mosquitto's order: by letter, with capitals first.
func (c *source) include(dir string) error {
	entries, err := fs.ReadDir(c.files, cmp.Or(dir[1:], "."))
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", dir, err)
	}
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int {
		return cmp.Compare(strings.ToLower(a.Name()), strings.ToLower(b.Name()))
	})
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".conf") && !entry.IsDir() {
			if err := c.read(path.Join(dir, entry.Name()), true); err != nil {
				return err
			}
		}
	}
	return nil
}

// file puts an option in its scope.
func (c *source) file(o *option) {
	in := &c.global
	switch {
	case o.name == "listener":
		o.used, c.listeners = true, append(c.listeners, &scope{head: o})
		return
	case o.name == "connection":
		o.used, c.bridges = true, append(c.bridges, &scope{head: o})
		return
	case o.name == "port" || o.name == "bind_address":
		in = &c.first
	case slices.Contains(listenerOptions, o.name), slices.Contains(securityOptions, o.name) && c.global.is("per_listener_settings"):
		in = &c.first
		if len(c.listeners) > 0 {
			in = c.listeners[len(c.listeners)-1]
		}
	case len(c.bridges) > 0 && isBridgeOption(o.name):
		in = c.bridges[len(c.bridges)-1]
	}
	in.options = append(in.options, o)
}
