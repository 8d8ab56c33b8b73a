package routing

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing/codec"
)

// A format that makes one message of one by itself is an edit. One that makes several, or that may
// have to wait, is a step, so that what it made is stored once and no egress waits for it.
var decodeRule = eitherKind("decode", "decode makes JSON of a payload in another format.", compileDecode)

const jsonType = "application/json"

// A decoding is a compiled decode rule.
type decoding struct {
	forgetful
	decoder *codec.Decoder
	format  string
	field   *field // nil for the payload
	hex     bool
	into    []string // with none and a field, the result is merged into the payload
	merges  bool
}

func compileDecode(settings *codec.Decoding, c *compilation) (edit, *Step) {
	d := &decoding{format: settings.Format, decoder: codec.NewDecoder(settings, codec.Setup{Faults: c.faults, ReadFile: c.readFile})}
	if settings.Field != "" && settings.Field != "payload" {
		d.field, d.merges = new(parsePayloadField(settings.Field, c.faults.At("field"))), settings.Into == ""
	}
	if settings.Into != "" && settings.Into != "payload" {
		d.into = parsePath(settings.Into, c.faults.At("into"))
	}
	c.faults.At("encoding").OneOf(cmp.Or(settings.Encoding, "base64"), "base64", "hex")
	d.hex = settings.Encoding == "hex"
	if d.decoder != nil {
		c.decoding = d
	}
	switch {
	case d.decoder != nil && d.decoder.Sessions:
		return nil, &Step{holds: true, Identity: "sparkplug", Logic: &sparkplugHost{asks: settings.Rebirth == nil || *settings.Rebirth}}
	case d.decoder != nil && (d.decoder.Many || d.decoder.Waits):
		return nil, &Step{stateless: true, Logic: d}
	}
	return func(m *message.Message) error {
		payloads, err := d.payloads(context.Background(), nil, m)
		if err == nil {
			setJSON(m, payloads[0])
		}
		return err
	}, nil
}

func setJSON(m *message.Message, payload []byte) {
	m.Payload, m.ContentType, m.Text = payload, jsonType, true
}

// input returns the bytes that are to be decoded.
func (d *decoding) input(m *message.Message) ([]byte, error) {
	if m.Clears() {
		return nil, errors.New("the message has no payload")
	}
	if d.field == nil {
		return m.Payload, nil
	}
	text, err := d.field.text(m)
	switch {
	case err != nil:
		return nil, d.field.blame(err)
	case !d.decoder.Binary:
		return []byte(text), nil
	}
	var data []byte
	if d.hex {
		data, err = hex.DecodeString(strings.NewReplacer(" ", "", ":", "").Replace(strings.TrimPrefix(text, "0x")))
	} else {
		data, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(text, "=")))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %s, which is not in the rule's encoding, base64 or hex", d.field.name, describe(text))
	}
	return data, nil
}

// payloads returns that of each message that the rule makes of m.
func (d *decoding) payloads(ctx context.Context, env *codec.Env, m *message.Message) ([][]byte, error) {
	data, err := d.input(m)
	if err != nil {
		return nil, err
	}
	payloads, err := d.decoder.Decode(ctx, env, m, data)
	if err != nil && d.field != nil {
		return nil, fmt.Errorf("%s: %w", d.field.name, err)
	}
	if err != nil || d.into == nil && !d.merges {
		return payloads, err
	}
	size := 0
	for i, decoded := range payloads {
		object := new(value)
		if d.field != nil {
			object, err = parseObject(m)
		}
		if err == nil {
			err = object.put(d.into, string(decoded))
		}
		if err != nil {
			return nil, err
		}
		payloads[i] = object.append(nil)
		size += len(payloads[i])
		if size > maxResult {
			return nil, fmt.Errorf("the result is over %v", config.Size(maxResult))
		}
	}
	return payloads, nil
}

// put sets a field of an object that has been taken apart, or with no path all the fields that raw has.
func (v *value) put(path []string, raw string) error {
	if path != nil {
		return v.assign(path, &value{raw: raw})
	}
	added := &value{raw: raw}
	if !added.open() {
		return fmt.Errorf("the result is %s, and has no fields to add to the payload; name one for it with into", excerpt(raw))
	}
	replaced := make(map[string]bool, len(added.members))
	for _, m := range added.members {
		replaced[m.name] = true
	}
	v.members = append(slices.DeleteFunc(v.members, func(m member) bool { return replaced[m.name] }), added.members...)
	return nil
}

func (*decoding) Decode(*message.Fields) State { return nil }

func (d *decoding) Take(t Turn, m *message.Message) error {
	ctx, env := t.Codecs()
	payloads, err := d.payloads(ctx, env, m)
	switch {
	case err != nil:
		return err
	case len(payloads) == 0:
		t.Drop()
		return nil
	case !d.decoder.Many:
		setJSON(m, payloads[0])
		t.Pass(m)
		return nil
	}
	if err := t.Spend(sizeOfEach(m, payloads)); err != nil {
		return err
	}
	nameItems(m, d.format, len(payloads))
	deriveEach(t, m, payloads, t.Pass)
	return nil
}

// sizeOfEach is that of the messages that deriveEach makes: each has its own copy of the headers.
func sizeOfEach(m *message.Message, payloads [][]byte) int {
	bare := *m
	bare.Payload = nil
	size := int64(len(bare.Append(nil))) * int64(len(payloads))
	for _, payload := range payloads {
		size += int64(len(payload))
	}
	return int(min(size, 1<<30))
}

// deriveEach sends a message like m for each of the payloads, which are JSON, with an id of its own.
func deriveEach(t Turn, m *message.Message, payloads [][]byte, send func(*message.Message)) {
	parent := m.ID
	for some := range slices.Chunk(payloads, MaxItems) {
		id := t.Derive(parent)
		for i, payload := range some {
			item := *m
			setJSON(&item, payload)
			item.ID = id
			item.ID.Seq += uint64(i)
			send(&item)
		}
		parent.Run = id.Run // which gives the next ones a run of their own
	}
}

// Decoded returns a payload as the first route that decodes its topic would have it, for people to
// read: JSON, or a list of it for a format that makes several messages. It is nil if there is none.
func (t *Table) Decoded(ctx context.Context, env *codec.Env, m *message.Message) []byte {
	for _, r := range t.routes {
		if r.decoding == nil || r.faulty || !message.Match(r.filter, m.Topic) || m.Ingress != "" && !r.listensTo(m) {
			continue
		}
		payloads, err := r.decoding.payloads(ctx, env, m)
		switch {
		case err != nil || len(payloads) == 0:
		case !r.decoding.decoder.Many:
			return payloads[0]
		default:
			return slices.Concat([]byte{'['}, bytes.Join(payloads, []byte{','}), []byte{']'})
		}
	}
	return nil
}
