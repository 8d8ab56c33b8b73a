package gateway

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"sluice/gateway/admin"
	"sluice/gateway/link/hub"
	"sluice/ingress/mqtt"
	"sluice/internal/diagnosis"
	"sluice/internal/link"
)

// Diagnose checks the machine, and all that the config names, without disturbing a gateway
// that is running on it. No peer gets longer than patience to answer.
func (c *Config) Diagnose(ctx context.Context, patience time.Duration) (findings []diagnosis.Finding) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var reports []*diagnosis.Report
	about := func(subject string) *diagnosis.Report {
		reports = append(reports, &diagnosis.Report{Subject: subject})
		return reports[len(reports)-1]
	}
	for _, warning := range c.Warnings {
		about("config").Warnf("%v", strings.Replace(warning.String(), "warning: ", "", 1))
	}
	running, unsure := c.findRunning(ctx, about("gateway"))
	var diagnosing sync.WaitGroup
	data := about("data")
	diagnosing.Go(func() { c.Buffer.Diagnose(c.bufferDir(), data) })
	diagnosis.Clock(about("clock"), time.Now())
	diagnosis.Descriptors(about("open files"))

	r := about("admin")
	diagnosePort(r, c.Admin.Listen, []string{"tcp"}, running)
	c.Admin.TLS.Diagnose(r)

	site := cmp.Or(c.Site, running.Site, hostAsSite())
	for _, s := range c.sections() {
		r := about(s.side + " " + s.name)
		r.Site, r.Name, r.Topics = site, s.name, c.fixedTopics(s.name)
		out, delivers := running.Egress[s.name]
		r.Live = unsure || out.Connected || out.Paused
		switch listen := s.listen(); {
		case listen == "":
		case s.side == "egress" && delivers: // status does not tell an egress's port
			r.Skipf("%s is not tried while the gateway runs this egress", listen)
		default:
			diagnosePort(r, listen, s.networks(), running)
		}
		s.files().Diagnose(r)
		if diagnoser, ok := s.settings.(diagnosis.Diagnoser); ok {
			diagnosing.Go(func() { diagnoser.Diagnose(ctx, r) })
		}
	}
	diagnosing.Wait()
	for _, r := range reports {
		findings = append(findings, r.Findings...)
	}
	return findings
}

// findRunning returns the status of this data folder's gateway, or an empty one. It is
// unsure if there may be a gateway that cannot be asked, which must then be spared too.
func (c *Config) findRunning(ctx context.Context, r *diagnosis.Report) (status *admin.Status, unsure bool) {
	_, unread := os.ReadFile(c.adminFile())
	if errors.Is(unread, fs.ErrNotExist) || errors.Is(unread, syscall.ENOTDIR) {
		r.Passf("none is running on %s", c.Data)
		return new(admin.Status), false
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client, err := c.AdminClient()
	if err == nil {
		status, err = client.Status(ctx)
	}
	if errors.Is(err, syscall.ECONNREFUSED) && unread == nil {
		r.Warnf("none is running on %s, and the last did not stop cleanly; see its log", c.Data)
		return new(admin.Status), false
	} else if err != nil {
		r.Warnf("one may be running on %s and holding its ports, but cannot be asked: %v", c.Data, err)
		return new(admin.Status), true
	}
	r.Passf("Sluice %s is running on %s", status.Version, c.Data)
	for _, f := range status.Attention {
		if f.Level == admin.Fault {
			r.Failf("%s; see `sluice status`", f.What)
		}
	}
	return status, false
}

func diagnosePort(r *diagnosis.Report, address string, networks []string, running *admin.Status) {
	held := port(running.Admin) == port(address)
	for _, in := range running.Ingress {
		held = held || port(in.Listen) == port(address)
	}
	if held {
		r.Passf("%s is held by the running gateway", address)
		return
	}
	for _, network := range networks {
		if !r.OK(explainBind(tryBind(network, address))) {
			return
		}
	}
	r.Passf("%s is free for %s", address, strings.ToUpper(strings.Join(networks, "/")))
}

func tryBind(network, address string) error {
	if network == "udp" {
		socket, err := net.ListenPacket(network, address)
		if err != nil {
			return err
		}
		return socket.Close()
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	return listener.Close()
}

// networks returns those that a listening section binds.
func (s section) networks() []string {
	sites, _ := s.settings.(*hub.Config)
	switch devices, _ := s.settings.(*mqtt.Config); {
	case s.typ == "snmp":
		return []string{"udp"}
	case sites != nil && sites.Transport != link.TCP, s.typ == "syslog" && s.files() == nil, devices != nil && devices.QUIC:
		return []string{"tcp", "udp"}
	}
	return []string{"tcp"}
}

// fixedTopics returns the topics that routes send to an egress whatever the message.
func (c *Config) fixedTopics(egress string) (topics []string) {
	for _, route := range c.RoutesTo(egress) {
		for _, to := range route.To {
			if topic := cmp.Or(to.Topic, route.Match); !strings.ContainsAny(topic, "{+#") {
				topics = append(topics, topic)
			}
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}
