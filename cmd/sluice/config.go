package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/internal/config"
	"sluice/tls"
)

func configFlag(cmd *cobra.Command) string { return cmd.Flag("config").Value.String() }

// loadInForce loads the whole config, with what a hub has added to it at a managed site.
func loadInForce(cmd *cobra.Command) (*conf.Config, error) {
	cfg, err := conf.Load(configFlag(cmd))
	if err != nil {
		return nil, err
	}
	return cfg.InForce()
}

// peekConfig loads the config for a command that needs only these top-level keys.
func peekConfig(cmd *cobra.Command, keys ...string) (*conf.Config, error) {
	return conf.Peek(configFlag(cmd), keys...)
}

// addAdminFlag is for commands that call adminClient.
func addAdminFlag(cmd *cobra.Command) {
	addGatewayFlags(cmd)
	cmd.PersistentFlags().String("site", "", "at a hub, act on the managed site of this `NAME`")
}

// adminClient returns a client of the gateway or, through it, of the site that --site names.
func adminClient(cmd *cobra.Command) (*admin.Client, error) {
	site := cmd.Flag("site")
	if site.Changed { // An empty variable must not turn a command on the hub itself.
		if err := conf.CheckName(site.Value.String()); err != nil {
			return nil, fmt.Errorf("--site: %w", err)
		}
	}
	client, err := gatewayClient(cmd)
	if err != nil {
		return nil, err
	}
	return client.At(site.Value.String()), nil
}

// addGatewayFlags is for commands that call gatewayClient.
func addGatewayFlags(cmd *cobra.Command) {
	cmd.PersistentFlags().String("admin", "", "ask the gateway at this `[https://]HOST:PORT`, not the one that the config names; its token is $SLUICE_ADMIN_TOKEN")
	cmd.PersistentFlags().String("admin-ca", "", "trust the authorities in this `FILE` for --admin, not the system's")
}

func gatewayClient(cmd *cobra.Command) (*admin.Client, error) {
	token := config.Secret(strings.TrimSpace(os.Getenv("SLUICE_ADMIN_TOKEN")))
	address := cmd.Flag("admin").Value.String()
	cfg, err := peekConfig(cmd, "admin", "data")
	switch {
	case err == nil && (address == "" || address == cfg.NotedAdmin()):
		return cfg.AdminClient(token)
	case address == "":
		return nil, err
	}
	// The tokens of the config and its data folder are for their own gateway, and go to no other.
	var files *tls.Config
	if ca := cmd.Flag("admin-ca").Value.String(); ca != "" {
		files = &tls.Config{CA: config.Path(ca)}
	}
	secure, err := files.Client()
	return admin.NewClient(address, token, secure), err
}
