package codec

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/sr"
)

// This file is what the formats with schemas share: a schema from a file or a registry, and
// Confluent's wire format, which is a zero byte and the schema's id in four before the value.

const frameSize = 5

// A schema is one that has been compiled.
type schema interface {
	// record is the full name of what it describes.
	record() string
	// decode reads data from an offset on, which is past the frame if there is one.
	decode(data []byte, offset int) ([]byte, error)
	// encode appends to b, which holds the frame if there is one.
	encode(b []byte, value gjson.Result, strict bool) ([]byte, error)
}

// A language is one kind of schema.
type language struct {
	kind        sr.SchemaType
	contentType string
	// load compiles a file, and returns it as a registry would have it.
	load func(s *Schemas, setup Setup) (schema, *schemaText, error)
	// compile is for what a registry gives.
	compile func(s *Schemas, text *schemaText) (schema, error)
}

func (l *language) format(name string, keys ...string) *format {
	keys = slices.Concat(registryKeys, keys)
	return &format{
		name: name, decodeKeys: keys, decoder: l.decoder,
		encodeKeys: slices.Concat(keys, []string{"subject", "register", "strict"}), encoder: l.encoder,
	}
}

// file returns nothing if the settings name no file, or after a fault.
func (l *language) file(s *Schemas, setup Setup) (schema, *schemaText) {
	if s.Schema == "" {
		if s.Registry == "" {
			setup.Faults.Addf("this format needs a schema; add schema: FILE, or registry: URL")
		}
		return nil, nil
	}
	compiled, text, err := l.load(s, setup)
	if err != nil {
		setup.Faults.At("schema").Addf("%s", strings.Join(strings.Fields(err.Error()), " "))
		return nil, nil
	}
	return compiled, text
}

func (l *language) fromRegistry(s *Schemas, text *schemaText) (schema, error) {
	if text.Type != l.kind {
		return nil, fmt.Errorf("schema %d is %v, not %v", text.ID, text.Type, l.kind)
	}
	compiled, err := l.compile(s, text)
	if err != nil {
		return nil, fmt.Errorf("schema %d cannot be used: %.300w", text.ID, err)
	}
	return compiled, nil
}

func (l *language) decoder(s *Decoding, setup Setup) *Decoder {
	own, _ := l.file(&s.Schemas, setup)
	reg, known := s.registry(setup.Faults), new(cache[int, schema])
	d := &Decoder{Binary: l.kind != sr.TypeJSON || reg != nil, Waits: reg != nil}
	if reg == nil {
		d.decode = single(func(data []byte) ([]byte, error) { return own.decode(data, 0) })
		return d
	}
	if s.Schema != "" {
		setup.Faults.At("schema").Addf("each payload names its own schema in the registry; remove schema, or registry")
	}
	d.decode = func(c call, data []byte) ([][]byte, error) {
		if len(data) < frameSize || data[0] != 0 {
			return nil, at(0, errors.New("the payload does not start with a zero byte and a schema's id, as Confluent's wire format does"))
		}
		id := int(binary.BigEndian.Uint32(data[1:]) & (1<<31 - 1))
		writer, err := known.get(id, func() (schema, error) {
			text, err := reg.byID(c, id)
			if err != nil {
				return nil, err
			}
			return l.fromRegistry(&s.Schemas, text)
		})
		if err != nil {
			return nil, err
		}
		json, err := writer.decode(data, frameSize)
		return [][]byte{json}, err
	}
	return d
}

// A schemaEncoder encodes for one destination.
type schemaEncoder struct {
	language *language
	settings *Encoding
	own      schema // nil if the subject's newest is to be used
	text     *schemaText
	registry *registry
	byTopic  cache[string, registered]
}

type registered struct {
	schema
	id int
}

func (l *language) encoder(s *Encoding, setup Setup) encodeFunc {
	e := &schemaEncoder{language: l, settings: s, registry: s.registry(setup.Faults)}
	e.own, e.text = l.file(&s.Schemas, setup)
	byRecord := s.Subject == "record" || s.Subject == "topic_record"
	switch {
	case e.registry == nil && (s.Register || s.Subject != ""):
		setup.Faults.Addf("register and subject need a registry; add its URL")
	case s.Schema == "" && (s.Register || byRecord):
		setup.Faults.Addf("to register a schema, or to name a subject after it, add schema: FILE")
	case byRecord && e.own != nil && e.own.record() == "":
		setup.Faults.At("subject").Addf("the schema has no name or title for the subject to have; add one")
	}
	return e.encode
}

func (e *schemaEncoder) subject(topic string) string {
	switch strategy := cmp.Or(e.settings.Subject, "topic"); strategy {
	case "topic":
		return topic + "-value"
	case "record":
		return e.own.record()
	case "topic_record":
		return topic + "-" + e.own.record()
	default:
		return strategy
	}
}

func (e *schemaEncoder) resolve(c call, topic string) (r registered, err error) {
	if e.own != nil {
		r.schema = e.own
		r.id, err = e.registry.identify(c, e.subject(topic), e.text, e.settings.Register)
		return r, err
	}
	text, err := e.registry.latest(c, e.subject(topic))
	if err != nil {
		return r, err
	}
	r.id = text.ID
	r.schema, err = e.language.fromRegistry(&e.settings.Schemas, text)
	if err != nil {
		return r, &Wait{err}
	}
	return r, nil
}

func (e *schemaEncoder) encode(c call, topic string) error {
	m := c.message
	value, err := parseJSON(m.Payload)
	if err != nil {
		return err
	}
	b, use := make([]byte, 0, len(m.Payload)/2+32), registered{schema: e.own}
	if e.registry != nil && (!c.Trial || e.own == nil) {
		use, err = e.byTopic.get(topic, func() (registered, error) { return e.resolve(c, topic) })
		if err != nil {
			return err
		}
	}
	if e.registry != nil {
		b = binary.BigEndian.AppendUint32(append(b, 0), uint32(use.id))
	}
	m.Payload, err = use.encode(b, value, e.settings.Strict)
	m.ContentType, m.Text = e.language.contentType, false
	if e.registry != nil {
		m.ContentType = "" // the frame is part of no media type
	}
	return err
}

// A cache holds what a registry has answered. It starts again when it is full, since publishers
// may choose its keys.
type cache[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

const maxCached = 4096

// get does not hold its lock while it fetches, so two callers may both ask.
func (c *cache[K, V]) get(key K, fetch func() (V, error)) (V, error) {
	c.mu.Lock()
	v, ok := c.values[key]
	c.mu.Unlock()
	if ok {
		return v, nil
	}
	v, err := fetch()
	if err != nil {
		return v, err
	}
	if text, borrowed := any(key).(string); borrowed {
		key = any(strings.Clone(text)).(K)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil || len(c.values) == maxCached {
		c.values = map[K]V{}
	}
	c.values[key] = v
	return v, nil
}
