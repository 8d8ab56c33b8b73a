package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"text/template"

	"github.com/spf13/cobra"

	"sluice/gateway/conf"
	"sluice/gateway/fleet"
	"sluice/internal/config"
	"sluice/tls"
)

func joinCommand() *cobra.Command {
	var run bool
	cmd := &cobra.Command{
		Use:   "join TOKEN",
		Short: "Make this machine a site of a hub's fleet",
		Long: `Redeem a token from sluice fleet invite. It makes a key here, has a hub certify it, and
writes the config that -c names, with the key and the certificates beside it. The hubs
can then configure this site.

Where that config is already this site's, it is kept, and only the key and the
certificates are replaced. A TOKEN of - is read from standard input.`,
		Example: `  sluice join sluice1_eyJzaXRl... -c /var/lib/sluice/sluice.yaml
  ssh hub sluice fleet invite plant-7 | sluice join - --run`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			text := args[0]
			if text == "-" {
				read, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 64<<10))
				if err != nil {
					return err
				}
				text = string(config.Decode(read))
			}
			token, err := fleet.ParseToken(text)
			if err != nil {
				return err
			}
			if err := join(cmd, token, cmp.Or(configFlag(cmd), conf.DefaultFile)); err != nil {
				return err
			}
			if run {
				return runGateway(cmd, nil)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&run, "run", false, "then run the gateway")
	return cmd
}

// joinFiles returns where the site's key and certificates go, and whether its config is there already.
func joinFiles(site, file string) (files *tls.Config, rejoins bool, err error) {
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) {
		files = new(tls.Config)
		files.Cert, files.Key = tls.Files(filepath.Dir(file), site)
		files.CA, _ = tls.Files(filepath.Dir(file), site+".ca")
		for _, name := range []config.Path{files.Cert, files.Key, files.CA} {
			if _, err := os.Lstat(string(name)); err == nil {
				return nil, false, fmt.Errorf("%s is already there; move it aside, or join in another folder", name)
			}
		}
		return files, false, nil
	}
	cfg, err := conf.Peek(file, "site")
	if err == nil && cfg.Site == site && cfg.Fleet.Managed && cfg.Egress[fleet.Link].Settings != nil {
		files = cfg.Egress[fleet.Link].Settings.Network().TLS
	}
	if files == nil || files.Cert == "" || files.Key == "" || files.CA == "" {
		return nil, false, fmt.Errorf("%s is already there, and is not that of a managed site named %s; move it aside, or name another file with -c", file, site)
	}
	return files, true, nil
}

func join(cmd *cobra.Command, token *fleet.Token, file string) error {
	files, rejoins, err := joinFiles(token.Site, file)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := template.Must(template.ParseFS(starters, "starters/joined.tmpl")).Execute(&text, token); err != nil {
		return err
	}
	// A folder that cannot be written must not cost the token.
	probe := filepath.Join(filepath.Dir(string(files.Key)), ".sluice-join")
	if err := errors.Join(fleet.ReplaceFile(probe, nil, 0o600), os.Remove(probe)); err != nil {
		return fmt.Errorf("cannot write beside %s: %w", file, err)
	}
	identity, err := token.Redeem(cmd.Context())
	if err != nil {
		return err
	}
	err = errors.Join(
		fleet.ReplaceFile(string(files.Key), identity.Key, 0o600),
		fleet.ReplaceFile(string(files.Cert), identity.Cert, 0o644),
		fleet.ReplaceFile(string(files.CA), identity.CA, 0o644),
	)
	if err == nil && !rejoins {
		err = writeNew(file, text.Bytes(), 0o644)
	}
	if err != nil {
		return fmt.Errorf("%w; the token is spent, so mend that and invite the site again", err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Joined as site %s, with the key %s. To run it:\n\n  sluice run -c %s\n",
		token.Site, printable(string(files.Key)), printable(file))
	return nil
}
