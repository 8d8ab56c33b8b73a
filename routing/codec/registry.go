package codec

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"sluice/internal/config"
	"sluice/tls"
)

// Schemas says where a format's schemas are.
type Schemas struct {
	// Schema is a file: .avsc, .proto, a Protobuf descriptor set or a JSON Schema.
	Schema config.Path `yaml:"schema"`
	// Message is the full name of a Protobuf message. The default is the file's first.
	Message string `yaml:"message"`
	// Imports lists the folders that a .proto file imports from. The default is its own.
	Imports []config.Path `yaml:"imports"`
	// Registry is the URL of a schema registry with Confluent's API, or several with commas between.
	// It may have a user and a password. With it, payloads are in Confluent's wire format.
	Registry config.Secret `yaml:"registry"`
	// RegistryToken is a bearer token for the registry. The default is none.
	RegistryToken config.Secret `yaml:"registry_token"`
	// RegistryTLS is for a registry with a private authority, or one that asks for a certificate.
	RegistryTLS *tls.Config `yaml:"registry_tls"`
}

var registryKeys = []string{"schema", "registry", "registry_token", "registry_tls"}

const (
	registryTimeout = 5 * time.Second
	maxReferences   = 256     // of one schema, with theirs
	maxAnswer       = 4 << 20 // bytes
)

// A schemaText is a schema and those that it refers to, as a registry has them.
type schemaText struct {
	Name       string        `json:"name,omitempty"` // by which another refers to it
	ID         int           `json:"id,omitempty"`
	Type       sr.SchemaType `json:"type"`
	Text       string        `json:"text"`
	References []*schemaText `json:"references,omitempty"`
}

// flatten returns s and all that it refers to, each once and after those that it needs.
func (s *schemaText) flatten(all []*schemaText) []*schemaText {
	for _, ref := range s.References {
		if !slices.ContainsFunc(all, func(other *schemaText) bool { return other.Name == ref.Name }) {
			all = ref.flatten(all)
		}
	}
	return append(all, s)
}

// A registry is asked once in a run for each answer, and the answer is kept on disk. The disk
// serves only while the registry does not, so that one which was rebuilt is believed after a restart.
type registry struct {
	client *sr.Client // nil if its URL or token is not known
	name   string     // its URLs, without their passwords
}

// registry returns nil if there is none.
func (s *Schemas) registry(f config.Faults) *registry {
	if s.Registry == "" {
		if s.RegistryToken != "" || s.RegistryTLS != nil {
			f.Addf("registry_token and registry_tls need a registry; add its URL")
		}
		return nil
	}
	if s.Registry.Unread() || s.RegistryToken.Unread() {
		return new(registry)
	}
	var urls []string
	var user *url.Userinfo
	for text := range strings.SplitSeq(s.Registry.Reveal(), ",") {
		u, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			f.At("registry").Addf("write the registry's URL like https://registry.example:8081, and escape any , / or @ in its password")
			return new(registry)
		}
		if u.User != nil {
			user, u.User = u.User, nil
		}
		urls = append(urls, u.String())
	}
	s.RegistryTLS.CheckClient(f.At("registry_tls"))
	options := []sr.ClientOpt{
		sr.URLs(urls...), sr.UserAgent("sluice"),
		sr.HTTPClient(&http.Client{Timeout: registryTimeout, Transport: registryTransport{s.RegistryTLS}}),
	}
	if user != nil {
		password, _ := user.Password()
		options = append(options, sr.BasicAuth(user.Username(), password))
	}
	if s.RegistryToken != "" {
		options = append(options, sr.BearerToken(s.RegistryToken.Reveal()))
	}
	client, _ := sr.NewClient(options...) // which has its URLs
	return &registry{client, strings.Join(urls, ",")}
}

// A registryTransport connects for each request. They are rare, and each then has today's certificates.
type registryTransport struct{ tls *tls.Config }

func (t registryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	client, err := t.tls.Client()
	if err != nil {
		return nil, err
	}
	answer, err := (&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: client, DisableKeepAlives: true}).RoundTrip(r)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, maxAnswer)
	}
	return answer, err
}

// lacks reports whether a registry has said that it has no such thing. A 404 with none of its
// codes comes from a wrong URL.
func lacks(err error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.ErrorCode >= sr.ErrSubjectNotFound.Code && answer.ErrorCode <= sr.ErrSchemaNotFound.Code
}

// recall asks the registry a question. If that fails and stale allows, it returns the last answer.
func (r *registry) recall(c call, question string, ask func() (*schemaText, error), stale func(error) bool) (*schemaText, error) {
	if r.client == nil {
		return nil, errors.New("this needs the registry, whose URL or token cannot be read here; set its variable, or run this as the gateway's user")
	}
	key := fmt.Sprintf("schemas/1/%x", sha256.Sum256([]byte(r.name+" "+question)))
	var stored []byte
	if c.Load != nil {
		stored, _, _ = c.Load(key) // what cannot be read is asked for
	}
	answer, err := ask()
	if err != nil {
		answer = new(schemaText)
		if stale(err) && json.Unmarshal(stored, answer) == nil {
			return answer, nil
		}
		if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
			return nil, fmt.Errorf("the registry %s answers %d: %.300w", r.name, refusal.StatusCode, err)
		}
		return nil, fmt.Errorf("the registry %s cannot be reached: %w", r.name, err)
	}
	value, err := json.Marshal(answer)
	if err == nil && c.Save != nil && !slices.Equal(value, stored) {
		err = c.Save(c.ctx, key, value)
	}
	return answer, err
}

// byID returns a Wait, unless the registry has no such id. That is the payload's fault.
func (r *registry) byID(c call, id int) (*schemaText, error) {
	unknown := false
	s, err := r.recall(c, fmt.Sprint("id ", id), func() (*schemaText, error) {
		found, err := r.client.SchemaByID(c.ctx, id)
		if err != nil {
			unknown = lacks(err)
			return nil, err
		}
		return r.withReferences(c.ctx, id, found, new(0))
	}, func(error) bool { return true })
	switch {
	case err == nil:
		return s, nil
	case unknown:
		return nil, at(1, fmt.Errorf("the registry %s has no schema with the id %d", r.name, id))
	}
	return nil, &Wait{fmt.Errorf("schema %d: %w", id, err)}
}

func (r *registry) withReferences(ctx context.Context, id int, s sr.Schema, fetched *int) (*schemaText, error) {
	whole := &schemaText{ID: id, Type: s.Type, Text: s.Schema}
	for _, ref := range s.References {
		*fetched++
		if *fetched > maxReferences {
			return nil, fmt.Errorf("the schema refers to more than %d others", maxReferences)
		}
		found, err := r.client.SchemaByVersion(ctx, ref.Subject, ref.Version)
		if err != nil {
			return nil, err
		}
		inner, err := r.withReferences(ctx, found.ID, found.Schema, fetched)
		if err != nil {
			return nil, err
		}
		inner.Name = ref.Name
		whole.References = append(whole.References, inner)
	}
	return whole, nil
}

func unanswered(err error) bool { return !lacks(err) }

// latest returns a subject's newest schema, or a Wait.
func (r *registry) latest(c call, subject string) (*schemaText, error) {
	s, err := r.recall(c, "latest "+subject, func() (*schemaText, error) {
		found, err := r.client.SchemaByVersion(c.ctx, subject, -1)
		if err != nil {
			return nil, err
		}
		return r.withReferences(c.ctx, found.ID, found.Schema, new(0))
	}, unanswered)
	if err != nil {
		return nil, &Wait{fmt.Errorf("subject %q: %w", subject, err)}
	}
	return s, nil
}

// identify returns the id that a schema has under a subject, or a Wait. A registry that lacks the
// schema or refuses it is for an operator to mend, and the messages keep their order meanwhile.
func (r *registry) identify(c call, subject string, s *schemaText, register bool) (int, error) {
	whole, _ := json.Marshal(s) // texts and numbers
	answer, err := r.recall(c, fmt.Sprintf("subject %q %s", subject, whole), func() (*schemaText, error) {
		found, err := r.find(c.ctx, subject, s, register)
		return &schemaText{ID: found.ID}, err
	}, unanswered)
	switch {
	case err == nil:
		return answer.ID, nil
	case lacks(err) && !register:
		err = fmt.Errorf("%w; register the schema there, or set register: true", err)
	}
	return 0, &Wait{fmt.Errorf("subject %q: %w", subject, err)}
}

// find looks before it registers, so that a schema which is there needs no right to write. The
// subject of a reference is its name, as Confluent's serializers have it.
func (r *registry) find(ctx context.Context, subject string, s *schemaText, register bool) (sr.SubjectSchema, error) {
	schema := sr.Schema{Schema: s.Text, Type: s.Type}
	for _, ref := range s.References {
		found, err := r.find(ctx, ref.Name, ref, register)
		if err != nil {
			return found, fmt.Errorf("%s: %w", ref.Name, err)
		}
		schema.References = append(schema.References, sr.SchemaReference{Name: ref.Name, Subject: ref.Name, Version: found.Version})
	}
	found, err := r.client.LookupSchema(ctx, subject, schema)
	if !register || !lacks(err) {
		return found, err
	}
	id, err := r.client.RegisterSchema(ctx, subject, schema, -1, -1)
	if err != nil || s.Name == "" {
		return sr.SubjectSchema{ID: id}, err
	}
	return r.client.LookupSchema(ctx, subject, schema) // for its version
}
