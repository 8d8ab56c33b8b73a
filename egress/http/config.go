package http

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"sluice/internal/config"
	"sluice/tls"
)

const maxBatch = 10_000

// Config is an egress of type http.
type Config struct {
	// URL is where messages are posted, and is required.
	URL config.Secret `yaml:"url"`
	// TLS applies to an https URL. The default trusts the system's authorities.
	TLS *tls.Config `yaml:"tls"`
	// Username and Password are for Basic authentication, and Token for Bearer. The default is neither.
	Username string        `yaml:"username"`
	Password config.Secret `yaml:"password"`
	Token    config.Secret `yaml:"token"`
	// SigningKey signs each request as Standard Webhooks does. The default is not to sign.
	SigningKey config.Secret `yaml:"signing_key"`
	// Headers are added to each request. The default is none.
	Headers map[string]config.Secret `yaml:"headers"`
	// Batch is the most messages in a request, as a JSON array. By default a request is one payload.
	Batch int `yaml:"batch"`
	// Timeout bounds a request. The default is 25s, and longer for a large one or after a timeout.
	Timeout time.Duration `yaml:"timeout"`
	// Refusals are the statuses that blame the message. The default is 400, 413 and 422,
	// and without batch also 415 and 431.
	Refusals []int `yaml:"refusals"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	switch u, err := url.Parse(c.URL.Reveal()); {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		f.At("url").Addf("write where to post, like https://api.example/readings")
	case u.User != nil:
		f.At("url").Addf("holds a login; move it to username and password")
	case u.Scheme == "http" && c.TLS != nil:
		f.At("tls").Addf("does not apply to an http:// URL; write https://")
	}
	c.TLS.CheckClient(f.At("tls"))
	if c.Password != "" && c.Username == "" {
		f.At("password").Addf("needs a username")
	}
	if c.Token != "" && c.Username != "" {
		f.At("token").Addf("a request has one login; remove this or username")
	}
	if !httpguts.ValidHeaderFieldValue(c.Token.Reveal()) {
		f.At("token").Addf("has a line break or another control character; remove it")
	}
	if _, err := c.signingKey(); err != nil {
		f.At("signing_key").Addf("must be base64, with or without whsec_ before it; `openssl rand -base64 32` makes one")
	}
	for name, value := range c.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value.Reveal()) {
			f.At("headers", name).Addf("HTTP cannot carry this header; leave out spaces from its name, and control characters from its value")
		}
	}
	if c.Batch < 0 || c.Batch > maxBatch {
		f.At("batch").Addf("must be from 1 to %d", maxBatch)
	}
	if c.Timeout < 0 {
		f.At("timeout").Addf("cannot be negative; write it like 30s")
	}
	for i, status := range c.Refusals {
		if status < 400 || status > 599 {
			f.At("refusals", i).Addf("must be a status from 400 to 599")
		}
	}
}

func (c *Config) signingKey() ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.TrimPrefix(c.SigningKey.Reveal(), "whsec_"))
}

// refusals are by default the statuses of RFC 9110 and 6585 that fault what a message
// puts in a request. A batch's type and headers are Sluice's, and not a message's.
func (c *Config) refusals() []int {
	if c.Refusals != nil {
		return c.Refusals
	}
	statuses := []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
	if c.Batch > 0 {
		return statuses
	}
	return append(statuses, http.StatusUnsupportedMediaType, http.StatusRequestHeaderFieldsTooLarge)
}
