// Package doctor checks a machine and all that a config names, for `sluice doctor`.
package doctor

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

	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/internal/diagnosis"
)

// Diagnose checks the machine, and all that the config names, without disturbing a gateway
// that is running on it. No peer gets longer than patience to answer.
func Diagnose(ctx context.Context, c *conf.Config, patience time.Duration) (findings []diagnosis.Finding) {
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
	running, unsure := findRunning(ctx, c, about("gateway"))
	var diagnosing sync.WaitGroup
	data := about("data")
	diagnosing.Go(func() { c.Buffer.Diagnose(c.BufferDir(), data) })
	diagnosis.Clock(about("clock"), time.Now())
	diagnosis.Descriptors(about("open files"))

	r := about("admin")
	diagnosePort(r, c.Admin.Listen, []string{"tcp"}, running)
	c.Admin.TLS.Diagnose(r)

	site := cmp.Or(c.Site, running.Site, conf.HostAsSite())
	for _, s := range c.Sections() {
		r := about(s.Side + " " + s.Name)
		r.Site, r.Name, r.Topics = site, s.Name, fixedTopics(c, s.Name)
		out, delivers := running.Egress[s.Name]
		r.Live = unsure || out.Connected || out.Paused
		network := s.Settings.Network()
		switch {
		case network.Listen == "":
		case s.Side == "egress" && delivers: // status does not tell an egress's port
			r.Skipf("%s is not tried while the gateway runs this egress", network.Listen)
		default:
			diagnosePort(r, network.Listen, network.Protocols(), running)
		}
		network.TLS.Diagnose(r)
		diagnosing.Go(func() { s.Settings.Diagnose(ctx, r) })
	}
	diagnosing.Wait()
	for _, r := range reports {
		findings = append(findings, r.Findings...)
	}
	return findings
}

// findRunning returns the status of this data folder's gateway, or an empty one. It is
// unsure if there may be a gateway that cannot be asked, which must then be spared too.
func findRunning(ctx context.Context, c *conf.Config, r *diagnosis.Report) (running *status.Status, unsure bool) {
	_, unread := os.ReadFile(c.AdminFile())
	if errors.Is(unread, fs.ErrNotExist) || errors.Is(unread, syscall.ENOTDIR) {
		r.Passf("none is running on %s", c.Data)
		return new(status.Status), false
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client, err := c.AdminClient("")
	if err == nil {
		running, err = client.Status(ctx)
	}
	if errors.Is(err, syscall.ECONNREFUSED) && unread == nil {
		r.Warnf("none is running on %s, and the last did not stop cleanly; see its log", c.Data)
		return new(status.Status), false
	} else if err != nil {
		r.Warnf("one may be running on %s and holding its ports, but cannot be asked: %v", c.Data, err)
		return new(status.Status), true
	}
	r.Passf("Sluice %s is running on %s", running.Version, c.Data)
	for _, f := range running.Attention {
		if f.Level == status.Fault {
			r.Failf("%s; see `sluice status`", f.What)
		}
	}
	return running, false
}

func diagnosePort(r *diagnosis.Report, address string, networks []string, running *status.Status) {
	held := adapter.Port(running.Admin) == adapter.Port(address)
	for _, in := range running.Ingress {
		held = held || adapter.Port(in.Listen) == adapter.Port(address)
	}
	if held {
		r.Passf("%s is held by the running gateway", address)
		return
	}
	for _, network := range networks {
		if !r.OK(adapter.ExplainBind(tryBind(network, address))) {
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

// fixedTopics returns the topics that routes send to an egress whatever the message.
func fixedTopics(c *conf.Config, egress string) (topics []string) {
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
