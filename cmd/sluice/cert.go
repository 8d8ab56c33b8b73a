package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/gateway/conf"
	"sluice/internal/config"
	"sluice/tls"
)

// certFlags are what the three kinds of certificate share.
type certFlags struct {
	dir   string
	days  int
	force bool
}

func certCommand() *cobra.Command {
	var flags certFlags
	ca := &cobra.Command{
		Use:     "ca",
		Short:   "Make the authority that every site and hub trusts",
		Example: "  sluice cert ca --dir pki                               # ca.pem, ca-key.pem",
		Args:    arguments(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return flags.makeCA(cmd) },
	}
	site := &cobra.Command{
		Use:     "site NAME",
		Short:   "Issue an edge's certificate; NAME is its `site`",
		Example: "  sluice cert site plant-7 --dir pki                     # plant-7.pem, plant-7-key.pem",
		Args:    arguments(1, 1),
		RunE:    func(cmd *cobra.Command, args []string) error { return flags.issue(cmd, args[0], nil) },
	}
	var hosts []string
	hub := &cobra.Command{
		Use:     "hub NAME --host HOST...",
		Short:   "Issue a hub's certificate, which also serves for its own link to another hub",
		Example: "  sluice cert hub hub --host hub.example --dir pki       # hub.pem, hub-key.pem",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(hosts) == 0 {
				return errors.New("a hub needs the names or addresses that edges dial; add --host hub.example")
			}
			return flags.issue(cmd, args[0], hosts)
		},
	}
	hub.Flags().StringSliceVar(&hosts, "host", nil, "a name or IP address that edges dial; may be repeated")
	for _, issuer := range []*cobra.Command{site, hub} {
		issuer.Flags().BoolVar(&flags.force, "force", false, "replace the files, to renew them")
	}
	revoke := &cobra.Command{
		Use:     "revoke [FILE...]",
		Short:   "Add certificates to the CA's revocation list, crl.pem; with none, start an empty list",
		Example: "  sluice cert revoke pki/plant-7.pem --dir pki           # crl.pem",
		RunE:    flags.revoke,
	}
	intermediate := &cobra.Command{
		Use:     "intermediate NAME",
		Short:   "Issue an authority with which hubs sign for the sites that join, so that the CA's key can stay offline",
		Example: "  sluice cert intermediate fleet --dir pki               # fleet.pem, fleet-key.pem",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.sign(cmd, args[0], 3650, func(ca *tls.Authority, expires time.Time) (tls.Pair, error) { return ca.Delegate(args[0], expires) })
		},
	}
	cmd := group("cert", "Make a CA, and the certificates that join sites to a hub", ca, site, hub, intermediate, revoke)
	cmd.PersistentFlags().StringVar(&flags.dir, "dir", ".", "the `FOLDER` that holds the CA and gets the new files")
	cmd.PersistentFlags().IntVar(&flags.days, "days", 0, "how long it is valid (default 7300 for a CA, 3650 for an intermediate, otherwise 1825)")
	return cmd
}

func (f *certFlags) expiry(defaultDays int) (time.Time, error) {
	if f.days < 0 || f.days > 36500 {
		return time.Time{}, errors.New("--days must be from 1 to 36500")
	} else if f.days > 0 {
		defaultDays = f.days
	}
	return time.Now().AddDate(0, 0, defaultDays), nil
}

func (f *certFlags) makeCA(cmd *cobra.Command) error {
	expires, err := f.expiry(7300)
	if err != nil {
		return err
	}
	pair, err := tls.NewCA("Sluice CA "+time.Now().UTC().Format(time.DateTime), expires)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	return f.write(cmd, "ca", pair, expires, "a new CA would lock out every site; use another --dir")
}

var hostName = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)

func (f *certFlags) issue(cmd *cobra.Command, name string, hosts []string) error {
	for _, host := range hosts {
		if net.ParseIP(host) == nil && !hostName.MatchString(host) {
			return fmt.Errorf("%q is not a host name or an IP address; leave out any port", host)
		}
	}
	return f.sign(cmd, name, 1825, func(ca *tls.Authority, expires time.Time) (tls.Pair, error) { return ca.Issue(name, hosts, expires) })
}

// sign writes the pair that the CA makes.
func (f *certFlags) sign(cmd *cobra.Command, name string, days int, issue func(*tls.Authority, time.Time) (tls.Pair, error)) error {
	if err := conf.CheckName(name); err != nil {
		return err
	}
	if lower := strings.ToLower(name); lower == "ca" || lower == "crl" || strings.HasSuffix(lower, "-key") {
		return fmt.Errorf("the files of %q could be taken for a CA's, its list or a key; choose another name", name)
	}
	expires, err := f.expiry(days)
	if err != nil {
		return err
	}
	authority, err := tls.LoadAuthority(tls.Files(f.dir, "ca"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; run `sluice cert ca` first, or name the CA's folder with --dir", err)
	} else if err != nil {
		return err
	}
	if authority.Expires().Before(time.Now()) {
		return errors.New("the CA has expired; make a new one with `sluice cert ca --dir FOLDER`")
	} else if authority.Expires().Before(expires) {
		expires = authority.Expires()
	}
	pair, err := issue(authority, expires)
	if err != nil {
		return err
	}
	return f.write(cmd, name, pair, expires, "add --force to renew it")
}

func (f *certFlags) write(cmd *cobra.Command, name string, pair tls.Pair, expires time.Time, ifThere string) error {
	cert, key := tls.Files(f.dir, name)
	for _, file := range []string{string(cert), string(key)} {
		if _, err := os.Lstat(file); err == nil && !f.force {
			return fmt.Errorf("%s is already there; %s", file, ifThere)
		}
	}
	if err := pair.Write(cert, key); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s and its secret key %s, valid until %s.\n", printable(string(cert)), printable(string(key)), expires.Format(time.DateOnly))
	return nil
}

func (f *certFlags) revoke(cmd *cobra.Command, files []string) error {
	path, err := f.extendList(files)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Copy it over the tls.crl of each gateway that should refuse what it lists.\n", printable(path))
	return nil
}

const crlFile = "crl.pem"

// extendList adds certificates to the CA's revocation list, and returns where that is.
func (f *certFlags) extendList(files []string) (path string, err error) {
	authority, err := tls.LoadAuthority(tls.Files(f.dir, "ca"))
	if err != nil {
		return "", fmt.Errorf("%w; name the CA's folder with --dir", err)
	}
	var certs []config.Path
	for _, file := range files {
		certs = append(certs, config.Path(file))
	}
	path = filepath.Join(f.dir, crlFile)
	list, err := authority.Revoke(config.Path(path), certs...)
	if err != nil {
		return "", err
	}
	return path, os.WriteFile(path, list, 0o644) //nolint:gosec // a revocation list is public
}
