package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	mqttin "sluice/ingress/mqtt"
	"sluice/internal/config"
	"sluice/internal/wire/mqtt"
	"sluice/tls"
)

// brokerFlags are how pub and sub find a broker and log in.
type brokerFlags struct {
	address, ingress, clientID, username, version string
	secure                                        bool
	ca, cert, key                                 string
	qos                                           uint8
}

func (f *brokerFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Uint8VarP(&f.qos, "qos", "q", 1, "the MQTT quality of service: 0, 1 or 2")
	flags.StringVarP(&f.address, "address", "a", "", "any MQTT broker's `HOST:PORT` (default: the config's MQTT listener)")
	flags.StringVar(&f.ingress, "ingress", "", "the `NAME` of the listener, if the config has several")
	flags.StringVar(&f.clientID, "client-id", "", "the MQTT client `ID` (default: a random one)")
	flags.StringVarP(&f.username, "username", "u", "", "log in as `USER`, with the password in $SLUICE_PASSWORD")
	flags.StringVar(&f.version, "mqtt", "5", "the MQTT `VERSION`: 5 or 3.1.1")
	flags.BoolVar(&f.secure, "tls", false, "use TLS; implied by --ca, --cert and a listener that has it")
	flags.StringVar(&f.ca, "ca", "", "trust the authorities in this `FILE`")
	flags.StringVar(&f.cert, "cert", "", "a client certificate `FILE`")
	flags.StringVar(&f.key, "key", "", "its private key `FILE`")
	cmd.MarkFlagsMutuallyExclusive("address", "ingress")
	cmd.MarkFlagsRequiredTogether("cert", "key")
}

// findListener takes the address from the config, preferring a listener without TLS.
func (f *brokerFlags) findListener(cmd *cobra.Command) error {
	cfg, err := peekConfig(cmd, "ingress")
	if err != nil {
		return err
	}
	var chosen *mqttin.Config
	for _, s := range cfg.Sections() {
		c, ok := s.Settings.Config().(*mqttin.Config)
		if ok && (f.ingress == "" || f.ingress == s.Name) && (chosen == nil || chosen.TLS != nil && c.TLS == nil) {
			chosen = c
		}
	}
	switch {
	case chosen == nil && f.ingress != "":
		return fmt.Errorf("the config has no ingress of type mqtt named %q%s", f.ingress, config.Suggest(f.ingress, slices.Sorted(maps.Keys(cfg.Ingress))))
	case chosen == nil:
		return errors.New("the config has no ingress of type mqtt; add one, or name a broker with --address")
	case chosen.TLS != nil:
		f.ca = cmp.Or(f.ca, string(chosen.TLS.Cert)) // the very certificate that it should show
	}
	host, port, err := net.SplitHostPort(chosen.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	f.address = net.JoinHostPort(host, port)
	return err
}

func (f *brokerFlags) dial(cmd *cobra.Command, receive func(*mqtt.Client, *mqtt.Publish)) (*mqtt.Client, error) {
	version, known := mqtt.ParseVersion(f.version)
	switch {
	case !known:
		return nil, fmt.Errorf("there is no MQTT version %q here; use 5 or 3.1.1", f.version)
	case f.qos > 2:
		return nil, fmt.Errorf("there is no QoS %d; use 0, 1 or 2", f.qos)
	case f.address == "":
		if err := f.findListener(cmd); err != nil {
			return nil, err
		}
	}
	d := mqtt.Dialer{Address: f.address, Receive: receive, Connect: mqtt.Connect{
		Version: version, CleanStart: true, KeepAlive: 30, Username: f.username,
		ClientID: cmp.Or(f.clientID, "sluice"+cmd.Name()+rand.Text()[:12]),
	}}
	if password := os.Getenv("SLUICE_PASSWORD"); password != "" && f.username != "" {
		d.Connect.Password = []byte(password)
	}
	if f.secure || f.ca != "" || f.cert != "" {
		files := tls.Config{CA: config.Path(f.ca), Cert: config.Path(f.cert), Key: config.Path(f.key)}
		var err error
		d.TLS, err = files.Client()
		if err != nil {
			return nil, err
		}
	}
	c, err := d.Dial(cmd.Context())
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("nothing listens at %s; start `sluice run`, or name a broker with --address", f.address)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", f.address, err)
	}
	return c, nil
}
