package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// goodbyeTimeout is how long pub and sub wait for the broker to hang up after them.
const goodbyeTimeout = 10 * time.Second

func pubCommand() *cobra.Command {
	var broker brokerFlags
	var m message.Message
	var file string
	var headers []string
	cmd := &cobra.Command{
		Use:   "pub TOPIC [PAYLOAD]",
		Short: "Publish over MQTT, and wait until it is acknowledged",
		Long: `Publish over MQTT, and wait until it is acknowledged.

With no PAYLOAD and no --file, each line of standard input that is not empty is a message.`,
		Example: `  sluice pub telemetry/pump-1 '{"rpm":1450}'
  sluice pub firmware/v2 --file image.bin --retain -H content-type=application/octet-stream
  seq 1000 | sluice pub counter`,
		Args: arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			m.Topic, m.QoS = args[0], broker.qos
			if err := message.CheckTopic(m.Topic); err != nil {
				return err
			}
			for _, h := range headers {
				name, value, ok := strings.Cut(h, "=")
				if !ok || name == "" {
					return fmt.Errorf("%q is not a header; write it as NAME=VALUE", h)
				}
				m.AddHeader(name, value)
			}
			if v, _ := mqtt.ParseVersion(broker.version); v == mqtt.V311 && (len(headers) > 0 || m.TTL != 0) {
				return errors.New("MQTT 3.1.1 has no headers and no expiry; leave them out, or use --mqtt 5")
			}
			source, err := payloadSource(cmd.Context(), cmd.InOrStdin(), args[1:], file)
			if err != nil {
				return err
			}
			c, err := broker.dial(cmd, nil)
			if err != nil {
				return err
			}
			return publishAll(cmd.Context(), c, m, source)
		},
	}
	broker.add(cmd)
	cmd.Flags().StringVarP(&file, "file", "f", "", "send this `FILE` as one message; - is all of standard input")
	cmd.Flags().BoolVarP(&m.Retain, "retain", "r", false, "have the broker keep it for later subscribers; an empty payload clears that")
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "add a header, as `NAME=VALUE`; may be repeated")
	cmd.Flags().DurationVar(&m.TTL, "expire", 0, "drop it if it is not delivered within this time")
	return cmd
}

// A payloads calls send with each payload in turn, until that fails.
type payloads func(send func([]byte) error) error

func payloadSource(ctx context.Context, stdin io.Reader, args []string, file string) (payloads, error) {
	var one []byte
	switch {
	case len(args) > 0 && file != "":
		return nil, errors.New("there is both a payload and --file; give one")
	case len(args) > 0:
		one = []byte(args[0])
	case file == "":
		return func(send func([]byte) error) error { return eachLine(stdin, send) }, nil
	default:
		if file != "-" {
			f, err := os.Open(file)
			if err != nil {
				return nil, err
			}
			defer f.Close()
			stdin = f
		}
		var err error
		one, err = io.ReadAll(io.LimitReader(interruptible(ctx, stdin), mqtt.MaxPacket))
		if err != nil { // so much is refused as too large
			return nil, err
		}
	}
	return func(send func([]byte) error) error { return send(one) }, nil
}

func eachLine(r io.Reader, send func([]byte) error) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, mqtt.MaxPacket)
	for first := true; lines.Scan(); first = false {
		line := lines.Bytes()
		if first {
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		if len(line) == 0 {
			continue
		}
		if err := send(line); err != nil {
			return err
		}
	}
	return lines.Err()
}

// publishAll sends from a goroutine of its own, so that a refusal or a signal
// ends the command while it waits for input.
func publishAll(ctx context.Context, c *mqtt.Client, m message.Message, source payloads) error {
	tickets := make(chan *mqtt.Ticket, 1024)
	var sendErr error
	go func() {
		defer close(tickets)
		sendErr = source(func(payload []byte) error {
			m.Payload = payload
			if err := c.Check(&m); err != nil {
				return err
			}
			t, err := c.Publish(ctx, &m)
			if err == nil {
				tickets <- t
			}
			return err
		})
	}()
	for sent := 0; ; sent++ {
		var err error
		select {
		case t, more := <-tickets:
			switch {
			case more:
				err = t.Wait(ctx)
			case sendErr != nil:
				err = sendErr
			default:
				return sayGoodbye(c)
			}
		case <-ctx.Done():
			err = errInterrupted
		}
		if err != nil {
			return fmt.Errorf("message %d: %w", sent+1, err)
		}
	}
}

func sayGoodbye(c *mqtt.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
	defer cancel()
	if err := c.Disconnect(ctx); err != nil {
		return fmt.Errorf("the broker may not have read all that was sent: %w", err)
	}
	return nil
}
