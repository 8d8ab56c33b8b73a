package snmppoll

import (
	"cmp"
	"slices"
	"time"

	"sluice/internal/config"
	"sluice/internal/mib"
	"sluice/internal/wire/snmp"
)

const (
	defaultEvery       = time.Minute
	leastEvery         = 100 * time.Millisecond
	defaultTimeout     = 2 * time.Second
	defaultRetries     = 2
	defaultRepetitions = 40
)

// Config is an ingress of type snmp_poll.
type Config struct {
	// Targets are the agents, each a host and a port. The default port is 161.
	Targets []string `yaml:"targets"`
	// Community is that of version 2c. It or a user is required.
	Community config.Secret `yaml:"community"`
	// User is that of version 3.
	User *User `yaml:"user"`
	// Every is how often each target is polled. The default is 1m.
	Every time.Duration `yaml:"every"`
	// Get lists single variables, by name or by OID.
	Get []string `yaml:"get"`
	// Tables lists tables, columns or other subtrees to walk, by name or by OID.
	Tables []string `yaml:"tables"`
	// MIBs are files, or folders of them, that give names to OIDs.
	MIBs []config.Path `yaml:"mibs"`
	// Timeout is how long an answer is waited for. The default is 2s.
	Timeout time.Duration `yaml:"timeout"`
	// Retries is how often an unanswered request is sent again. The default is 2.
	Retries *int `yaml:"retries"`
	// MaxRepetitions is how many values a walk asks for at once. The default is 40.
	MaxRepetitions int `yaml:"max_repetitions"`

	mibsDigest string
}

// FilesRead has a reload reopen the ingress if its MIBs have changed.
func (c *Config) FilesRead() (key, digest string) { return "mibs", c.mibsDigest }

// A User is one of version 3.
type User struct {
	Name          string `yaml:"name"`
	snmp.Security `yaml:",inline"`

	// Context is the agent's context to read, such as a VLAN's. The default is none.
	Context string `yaml:"context"`
}

func address(target string) string { return config.WithPort(target, "161") }

// Check records what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	if len(c.Targets) == 0 {
		f.Addf(`needs targets, such as targets: ["sw1.example:161"]`)
	}
	seen := map[string]bool{}
	for i, target := range c.Targets {
		if !config.IsAddress(address(target)) {
			f.At("targets", i).Addf(`%q is not a host and a port, such as "sw1.example:161"`, target)
		} else if seen[address(target)] {
			f.At("targets", i).Addf("%s is listed twice; remove one", target)
		}
		seen[address(target)] = true
	}
	c.checkLogin(f)
	if c.Every != 0 && c.Every < leastEvery {
		f.At("every").Addf("must be at least %v", leastEvery)
	}
	if c.Timeout < 0 || c.Timeout > time.Minute {
		f.At("timeout").Addf("must be above zero, and at most 1m")
	}
	if c.Retries != nil && (*c.Retries < 0 || *c.Retries > 10) {
		f.At("retries").Addf("must be from 0 to 10")
	}
	if c.MaxRepetitions < 0 || c.MaxRepetitions > 1000 {
		f.At("max_repetitions").Addf("must be from 1 to 1000")
	}
	if len(c.Get)+len(c.Tables) == 0 {
		f.Warnf("reads nothing until it has get or tables; `sluice browse` lists what a target offers")
	}
	mibs := mib.Check(c.MIBs, f.At("mibs"))
	c.mibsDigest = mibs.Digest
	c.resolve(mibs, f)
}

func (c *Config) checkLogin(f config.Faults) {
	switch {
	case c.User == nil && c.Community == "":
		f.Addf("needs a community for version 2c, or a user for version 3")
	case c.User == nil:
	case c.Community != "":
		f.At("community").Addf("is for version 2c, and user is for version 3; keep one, and give the other's targets an ingress of their own")
	case c.User.Name == "":
		f.At("user").Addf("needs a name")
	default:
		c.User.Check(f.At("user"))
	}
}

// A plan is what all the targets of an ingress share. It never changes.
type plan struct {
	cfg          *Config
	mibs         *mib.Tree
	user         *snmp.User
	gets, tables []snmp.OID
}

// plan is for settings that have passed Check.
func (c *Config) plan() *plan {
	mibs, _ := mib.Load(c.MIBs) // Check has warned of its faults
	p := c.resolve(mibs, config.NewFaults())
	if c.User != nil {
		p.user = c.User.User(c.User.Name)
	}
	return p
}

func (c *Config) resolve(mibs *mib.Tree, f config.Faults) *plan {
	p := &plan{cfg: c, mibs: mibs}
	for i, text := range c.Get {
		oid, err := mibs.Parse(text)
		switch o := mibs.Object(oid); {
		case err != nil:
			f.At("get", i).Addf("%v", err)
		case o == nil || o.Kind == mib.Branch && o.OID[len(o.OID)-1] == 0: // such as sysUpTimeInstance
			p.gets = append(p.gets, oid)
		case o.Kind == mib.Scalar:
			p.gets = append(p.gets, oid.Child(0))
		default:
			f.At("get", i).Addf("%s is not one variable; list it under tables, or name a column with its row, like ifDescr.3", o.Name)
		}
	}
	for i, text := range c.Tables {
		oid, err := mibs.Parse(text)
		if err != nil {
			f.At("tables", i).Addf("%v", err)
		} else if o, instance := mibs.Variable(oid); o != nil && o.Kind == mib.Scalar && len(instance) > 0 {
			f.At("tables", i).Addf("%s is one variable, with nothing under it; list it under get", text)
		} else {
			p.tables = append(p.tables, oid)
		}
	}
	// What lies inside another table is read with that one.
	slices.SortFunc(p.tables, slices.Compare)
	var outer []snmp.OID
	for _, oid := range p.tables {
		if len(outer) == 0 || !oid.Under(outer[len(outer)-1]) {
			outer = append(outer, oid)
		}
	}
	p.tables = outer
	return p
}

func (p *plan) target(name string) *target {
	c := p.cfg
	t := &target{plan: p, name: name, client: snmp.Client{
		Address: address(name), Community: c.Community.Reveal(), User: p.user, Timeout: cmp.Or(c.Timeout, defaultTimeout), Retries: defaultRetries,
	}}
	if c.Retries != nil {
		t.client.Retries = *c.Retries
	}
	if c.User != nil {
		t.client.Context = c.User.Context
	}
	return t
}
