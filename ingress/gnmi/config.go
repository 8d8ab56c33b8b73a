package gnmi

import (
	"cmp"
	"slices"
	"strings"
	"time"

	pb "github.com/openconfig/gnmi/proto/gnmi"

	"sluice/internal/config"
	"sluice/tls"
)

// Config is an ingress of type gnmi.
type Config struct {
	// Targets are hosts, each with a port or else at 9339.
	Targets []string `yaml:"targets"`
	// Paths are what is subscribed to, at every target.
	Paths []Path `yaml:"paths"`
	// Encoding is proto, the default, json_ietf, json or ascii.
	Encoding string `yaml:"encoding"`
	// Timeout is how long an answer is waited for, and how long a target may be silent before it is asked for one. The default is 10s.
	Timeout time.Duration `yaml:"timeout"`
	// Username and Password are sent with each request, and need tls. The default is no login.
	Username string        `yaml:"username"`
	Password config.Secret `yaml:"password"`
	// PlainPassword lets the login go without tls. The default is false.
	PlainPassword bool `yaml:"plain_password"`
	// TLS verifies the targets. The default is none.
	TLS *tls.Config `yaml:"tls"`

	Schedule `yaml:",inline"`
}

// A Schedule is what an ingress sets for all its paths, and a path for itself.
type Schedule struct {
	// Mode is sample, the default, on_change or target_defined.
	Mode string `yaml:"mode"`
	// Every is how often a sample is sent. The default is 10s.
	Every time.Duration `yaml:"every"`
}

// A Path is one subtree or leaf. The path alone may stand for it.
type Path struct {
	// Path is like /interfaces/interface[name=eth0]/state, or with an origin, openconfig:/system.
	Path string `yaml:"path"`

	Schedule `yaml:",inline"`
}

// DefaultKey is the key that a lone value is for.
func (Path) DefaultKey() string { return "path" }

func address(target string) string { return config.WithPort(target, "9339") }

func (c *Config) timeout() time.Duration { return cmp.Or(c.Timeout, 10*time.Second) }

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if len(c.Targets) == 0 {
		f.At("targets").Addf(`list the devices, like ["r1.example:9339"]`)
	}
	for i, target := range c.Targets {
		if !config.IsAddress(address(target)) {
			f.At("targets", i).Addf(`write a host and a port, like "r1.example:9339"`)
		} else if slices.ContainsFunc(c.Targets[:i], func(other string) bool { return address(other) == address(target) }) {
			f.At("targets", i).Addf("is listed twice; remove one")
		}
	}
	if len(c.Paths) == 0 {
		f.Warnf("reads nothing until it has paths; `sluice browse` lists them")
	}
	for i, p := range c.Paths {
		if _, err := parsePath(p.Path); err != nil {
			f.At("paths", i).Addf("%v", err)
		}
		p.check(f.At("paths", i))
		if p.Every != 0 && cmp.Or(p.Mode, c.Mode, "sample") != "sample" {
			f.At("paths", i, "every").Addf("is for the mode sample; remove it")
		}
	}
	c.check(f)
	f.At("encoding").OneOf(cmp.Or(c.Encoding, "proto"), "proto", "json_ietf", "json", "ascii")
	if c.Timeout < 0 || c.Timeout > time.Minute {
		f.At("timeout").Addf("must be above zero, and at most 1m")
	}
	switch {
	case c.Password != "" && c.Username == "":
		f.At("password").Addf("needs a username")
	case c.Password != "" && c.TLS == nil && !c.PlainPassword:
		f.At("password").Addf("would be sent in the clear; add tls, or plain_password: true")
	case strings.ContainsFunc(c.Username+c.Password.Reveal(), func(r rune) bool { return r < ' ' || r > '~' }):
		f.At("username").Addf("gRPC can carry only printable ASCII in a username and a password")
	}
	c.TLS.CheckClient(f.At("tls"))
}

func (s *Schedule) check(f config.Faults) {
	f.At("mode").OneOf(cmp.Or(s.Mode, "sample"), "sample", "on_change", "target_defined")
	if s.Every != 0 && s.Every < time.Millisecond {
		f.At("every").Addf("must be at least 1ms")
	}
}

// request is for paths that have passed Check.
func (c *Config) request(mode pb.SubscriptionList_Mode, paths []Path) *pb.SubscribeRequest {
	list := &pb.SubscriptionList{Mode: mode, Encoding: pb.Encoding(pb.Encoding_value[strings.ToUpper(cmp.Or(c.Encoding, "proto"))])}
	for _, p := range paths {
		s := new(pb.Subscription)
		s.Path, _ = parsePath(p.Path)
		if mode == pb.SubscriptionList_STREAM {
			s.Mode = pb.SubscriptionMode(pb.SubscriptionMode_value[strings.ToUpper(cmp.Or(p.Mode, c.Mode, "sample"))])
		}
		if s.Mode == pb.SubscriptionMode_SAMPLE {
			s.SampleInterval = uint64(cmp.Or(p.Every, c.Every, 10*time.Second))
		}
		list.Subscription = append(list.Subscription, s)
	}
	return &pb.SubscribeRequest{Request: &pb.SubscribeRequest_Subscribe{Subscribe: list}}
}
