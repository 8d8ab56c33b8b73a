package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/seal"
)

const maxDecryptLine = 512 << 20 // holds the largest MQTT payload, sealed

func decryptCommand() *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:   "decrypt --key KEY [FILE]",
		Short: "Decrypt the payloads that a destination's encrypt_for has encrypted",
		Long: `Copy lines from FILE or standard input, with each encrypted payload decrypted in
its place. A line that is JSON with a "payload" stays JSON. A payload that cannot
be decrypted is copied as it is, and the command ends with an error.`,
		Example: `  sluice tail --format json | sluice decrypt --key analytics-key.pem
  kcat -C -b kafka:9092 -t readings -e | sluice decrypt --key new-key.pem --key old-key.pem`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(files) == 0 {
				return errors.New("name the recipient's private key with --key")
			}
			keys := seal.Keys{}
			for _, file := range files {
				if err := keys.Read(config.Path(file)); err != nil {
					return err
				}
			}
			in := cmd.InOrStdin()
			if len(args) == 1 && args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				in = file
			}
			return decryptLines(keys, interruptible(cmd.Context(), in), cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringArrayVarP(&files, "key", "k", nil, "a private key's `FILE`; repeat it for each key")
	return cmd
}

// decryptLines writes each line as it comes, since its input may be followed live.
func decryptLines(keys seal.Keys, in io.Reader, out io.Writer) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxDecryptLine)
	terminal := isTerminal(out)
	var first error
	number, failed, opened := 0, 0, 0
	open := func(sealed []byte) []byte {
		payload, err := keys.Open(sealed)
		if err == nil {
			opened++
			return payload
		}
		failed++
		if first == nil {
			first = fmt.Errorf("on line %d, %w", number, err)
		}
		return sealed
	}
	for lines.Scan() {
		line := lines.Bytes()
		number++
		if number == 1 {
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		line = decryptLine(line, open)
		if terminal {
			line = []byte(printable(string(line)))
		}
		if _, err := fmt.Fprintf(out, "%s\n", line); err != nil {
			return err
		}
	}
	switch {
	case lines.Err() != nil:
		return fmt.Errorf("line %d: %w", number+1, lines.Err())
	case failed > 0:
		return fmt.Errorf("could not decrypt %s; %w", count(failed, "payload"), first)
	case number > 0 && opened == 0:
		return errors.New("the input holds no encrypted payload; each is one word that begins with sluice1 or sluice2")
	}
	return nil
}

func decryptLine(line []byte, open func([]byte) []byte) []byte {
	field := gjson.GetBytes(line, "payload")
	if field.Type != gjson.String || !json.Valid(line) {
		return seal.Pattern.ReplaceAllFunc(line, open)
	}
	if field.Str == "" || seal.Pattern.FindString(field.Str) != field.Str {
		return line
	}
	text, encoding := egress.BytesAsText(open([]byte(field.Str)))
	value, _ := json.Marshal(text) // a string always can be
	if encoding != "" {
		value = fmt.Appendf(value, `,"payload_encoding":%q`, encoding)
	}
	return fmt.Appendf(nil, "%s%s%s", line[:field.Index], value, line[field.Index+len(field.Raw):])
}
