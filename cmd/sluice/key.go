package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"sluice/buffer"
	"sluice/internal/seal"
)

func keyCommand() *cobra.Command {
	return group("key", "Make keys that encrypt the buffer, or payloads", &cobra.Command{
		Use:     "buffer FILE",
		Short:   "Make a key that encrypts the buffer and the embedded logs",
		Example: "  sluice key buffer /etc/sluice/buffer.key",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, id, err := buffer.NewKey()
			if err != nil {
				return err
			}
			if err := writeKey(args[0], []byte(key.Reveal()+"\n"), 0o600); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote key %s. Keep a copy: nothing else can read what it encrypts. In the config:\n\n"+
				"  buffer:\n    encryption: {key: {file: %q}}\n", id, args[0])
			return nil
		},
	}, &cobra.Command{
		Use:     "recipient NAME",
		Short:   "Make a pair of keys that encrypt payloads from end to end",
		Example: "  sluice key recipient analytics   # writes analytics.pem and analytics-key.pem",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			public, private, id, err := seal.NewKey()
			if err != nil {
				return err
			}
			publicFile, privateFile := args[0]+".pem", args[0]+"-key.pem"
			if err := writeKey(privateFile, private, 0o600); err != nil {
				return err
			}
			if err := writeKey(publicFile, public, 0o644); err != nil {
				return errors.Join(err, os.Remove(privateFile))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote key %s.\nGateways get %q, as a destination's encrypt_for.\n"+
				"Only the reader gets %q, for `sluice decrypt --key`.\n", id, publicFile, privateFile)
			return nil
		},
	})
}

func writeKey(path string, data []byte, mode fs.FileMode) error {
	err := writeNew(path, data, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and what it has encrypted needs it; choose another name", path)
	}
	return err
}

// writeNew never replaces a file, and syncs it: messages will soon depend on it.
func writeNew(path string, data []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
