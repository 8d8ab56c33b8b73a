package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/internal/config"
)

func browseCommand() *cobra.Command {
	var b adapter.Browsing
	cmd := &cobra.Command{
		Use:   "browse INGRESS",
		Short: "List what the server of an ingress offers, as config to paste",
		Long: `List what the server of an ingress offers, with current values, as config to paste under
that ingress. It only reads, and is safe beside a running gateway.`,
		Example: `  sluice browse polls
  sluice browse polls --target sw2.example:161 --under ifXTable`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := conf.Load(configFlag(cmd))
			if err != nil {
				return err
			}
			var names []string
			for _, s := range cfg.Sections() {
				if s.Side != "ingress" {
					continue
				}
				if s.Name != args[0] {
					names = append(names, s.Name)
					continue
				}
				offers, err := s.Settings.Browse(cmd.Context(), b)
				printOffers(cmd.OutOrStdout(), offers)
				if err != nil {
					return fmt.Errorf("%v: %w", s, err)
				}
				return nil
			}
			return fmt.Errorf("there is no ingress %q; the config has %s%s", args[0], strings.Join(names, ", "), config.Suggest(args[0], names))
		},
	}
	cmd.Flags().StringVar(&b.Target, "target", "", "which of its targets to ask, as `HOST:PORT` (default the first)")
	cmd.Flags().StringVar(&b.Under, "under", "", "list only what is under this `NAME`, such as an OID or a path")
	return cmd
}

func printOffers(w io.Writer, offers []adapter.Offer) {
	slices.SortStableFunc(offers, func(a, b adapter.Offer) int { return strings.Compare(a.Key, b.Key) })
	for i, o := range offers {
		if i == 0 || o.Key != offers[i-1].Key {
			fmt.Fprintf(w, "%s:\n", o.Key)
		}
		entry := "- " + o.Setting
		if o.Name != "" {
			entry = o.Name + ": " + o.Setting
		}
		fmt.Fprintf(w, "  %-32s # %s\n", printable(entry), printable(o.Comment))
	}
}
