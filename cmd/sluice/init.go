package main

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"

	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/internal/config"
	"sluice/tls"
)

//go:embed starters
var starters embed.FS

var roles = []string{"standalone", "kafka", "edge", "hub"}

// A starter is what a template of that folder is filled with.
type starter struct {
	Site          string
	Hubs, Brokers []string
	Signs         bool // it is a hub, and has or will have the CA's key
}

func initCommand() *cobra.Command {
	var s starter
	cmd := &cobra.Command{
		Use:   "init [" + strings.Join(roles, "|") + "]",
		Short: "Write a commented config to start from",
		Long: `Write a commented config to sluice.yaml, or to the file that -c names. It never
replaces a file.

  standalone  devices into an embedded log; the default
  kafka       devices into Kafka
  edge        devices to a hub, and its commands back
  hub         edges into an embedded log, or into Kafka with --brokers

An edge and a hub need certificates. Those that are not beside the config are issued
from the CA there; a hub, or an edge whose hub is on this machine, makes the CA too.`,
		Example: `  sluice init
  sluice init kafka --brokers kafka-1:9092,kafka-2:9092
  sluice init hub -c hub.yaml --hub hub.example:7447
  sluice init edge -c plant-7.yaml --site plant-7 --hub hub.example:7447`,
		Args:      arguments(0, 1),
		ValidArgs: roles,
		RunE: func(cmd *cobra.Command, args []string) error {
			role := strings.ToLower(cmp.Or(append(args, roles[0])...))
			if !slices.Contains(roles, role) {
				return fmt.Errorf("there is no starter %q; choose one of %s%s", role, strings.Join(roles, ", "), config.Suggest(role, roles))
			}
			return s.write(cmd, role, cmp.Or(configFlag(cmd), conf.DefaultFile))
		},
	}
	cmd.Flags().StringVar(&s.Site, "site", "", "this gateway's `NAME` (default edge-1 or hub for those, and otherwise the host's)")
	cmd.Flags().StringSliceVar(&s.Hubs, "hub", []string{"localhost:7447"}, "`HOST:PORT,...` of an edge's hubs, in order of preference; or a hub's own names, all with one port")
	cmd.Flags().StringSliceVar(&s.Brokers, "brokers", nil, "Kafka's brokers, as `HOST:PORT,...` (default localhost:9092 for kafka)")
	return cmd
}

// complete fills in the role's defaults, and refuses flags that it has no use for.
func (s *starter) complete(cmd *cobra.Command, role string) error {
	s.Site = cmp.Or(s.Site, map[string]string{"edge": "edge-1", "hub": "hub"}[role])
	if role == "kafka" && len(s.Brokers) == 0 {
		s.Brokers = []string{"localhost:9092"}
	}
	if err := errors.Join(completeAddresses("--hub", s.Hubs, "7447"), completeAddresses("--brokers", s.Brokers, "9092")); err != nil {
		return err
	}
	otherPort := func(hub string) bool { return adapter.Port(hub) != adapter.Port(s.Hubs[0]) }
	switch {
	case len(s.Hubs) == 0:
		return errors.New("--hub needs an address, such as hub.example:7447")
	case role == "hub" && slices.ContainsFunc(s.Hubs, otherPort):
		return errors.New("a hub listens on one port; give --hub only the names of this hub, and run `sluice init hub` for each")
	case len(s.Brokers) > 0 && role != "kafka" && role != "hub":
		return errors.New("--brokers is for `sluice init kafka` and `sluice init hub`")
	case cmd.Flag("hub").Changed && role != "edge" && role != "hub":
		return errors.New("--hub is for `sluice init edge` and `sluice init hub`")
	case s.Site != "":
		return conf.CheckName(s.Site)
	}
	return nil
}

// completeAddresses gives each address of a flag the usual port if it has none.
func completeAddresses(flag string, addresses []string, port string) error {
	for i, given := range addresses {
		addresses[i] = config.WithPort(strings.TrimSpace(given), port)
		if !config.IsAddress(addresses[i]) {
			return fmt.Errorf("%s: %q is not a host and a port; write HOST:PORT, with commas between several", flag, given)
		}
	}
	return nil
}

func (s *starter) write(cmd *cobra.Command, role, file string) error {
	if err := s.complete(cmd, role); err != nil {
		return err
	}
	if _, err := os.Lstat(file); err == nil {
		return fmt.Errorf("%s is already there; name another file with -c", file)
	}
	ca, caKey := tls.Files(filepath.Dir(file), "ca")
	s.Signs = role == "hub" && (missing(ca) || !missing(caKey))
	var text bytes.Buffer
	templates := template.Must(template.New("").Funcs(template.FuncMap{"port": adapter.Port}).ParseFS(starters, "starters/*"))
	if err := templates.ExecuteTemplate(&text, role+".tmpl", s); err != nil {
		return err
	}
	_, err := conf.Parse(file, text.Bytes())
	problems, _ := errors.AsType[config.Problems](err)
	for _, p := range problems {
		if !p.Warning && !strings.Contains(p.Key, ".tls") && p.Key != "fleet.ca_key" { // the certificates are yet to be made
			return fmt.Errorf("%s; correct the flags", p.Text)
		}
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o750); err != nil {
		return err
	}
	if role == "edge" || role == "hub" {
		if err := s.certify(cmd, role, filepath.Dir(file)); err != nil {
			return err
		}
	}
	if s.Signs && missing(config.Path(filepath.Join(filepath.Dir(file), crlFile))) {
		if _, err := (&certFlags{dir: filepath.Dir(file)}).extendList(nil); err != nil {
			return err
		}
	}
	if err := writeNew(file, text.Bytes(), 0o644); err != nil {
		return err
	}
	flag := ""
	if file != conf.DefaultFile {
		flag = " -c " + printable(file)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Read it, and then:\n\n  sluice doctor%s\n  sluice run%[2]s\n", printable(file), flag)
	return nil
}

func missing(file config.Path) bool {
	_, err := os.Stat(string(file))
	return errors.Is(err, fs.ErrNotExist)
}

// certify issues the site's certificate, unless it has one.
func (s *starter) certify(cmd *cobra.Command, role, dir string) error {
	ca, caKey := tls.Files(dir, "ca")
	own, _ := tls.Files(dir, s.Site)
	flags, local := certFlags{dir: dir}, true
	var hosts []string
	for _, hub := range s.Hubs {
		host, _, _ := net.SplitHostPort(hub)
		hosts, local = append(hosts, host), local && (host == "localhost" || net.ParseIP(host).IsLoopback())
	}
	switch {
	case !missing(own) && !missing(ca):
		return nil
	case missing(ca) && missing(own) && (role == "hub" || local):
		if err := flags.makeCA(cmd); err != nil {
			return err
		}
	case missing(caKey):
		// A CA of the edge's own would give a config that passes every check, and that no hub admits.
		how := "site " + s.Site
		if role == "hub" {
			how = fmt.Sprintf("hub %s --host %s", s.Site, strings.Join(hosts, " --host "))
		}
		return fmt.Errorf("this %s needs a certificate from the hub's CA; run `sluice cert %s` where that is, "+
			"copy %s.pem, %[3]s-key.pem and ca.pem into %s, and run this again", role, how, s.Site, filepath.Clean(dir)+"/")
	}
	if role == "edge" {
		return flags.issue(cmd, s.Site, nil)
	} else if local {
		return flags.issue(cmd, s.Site, []string{"localhost", "127.0.0.1", "::1"})
	}
	return flags.issue(cmd, s.Site, hosts)
}
