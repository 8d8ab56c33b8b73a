package mosquitto

import (
	"fmt"
	"slices"
	"strings"
)

// A harm is how much a difference matters. The worst is the least.
type harm int

const (
	shutsOut harm = iota
	stops
	opens
	differs
	notice
)

var headings = [...]string{
	shutsOut: "Devices cannot connect:",
	stops:    "Messages are lost, or something stops working:",
	opens:    "More is allowed than before:",
	differs:  "Devices may notice:",
	notice:   "Worth knowing:",
}

// A finding is what the user should know of a line.
type finding struct {
	harm harm
	text string
}

// report leaves out a finding that the option has, as when several listeners share it.
func (o *option) report(h harm, text string) {
	if f := (finding{h, text}); !slices.Contains(o.findings, f) {
		o.findings = append(o.findings, f)
	}
}

// reportDefault is for what Mosquitto does with no line that says so.
func (c *source) reportDefault(name string, h harm, text string) {
	c.all = append(c.all, &option{place: "by default", name: name, used: true, findings: []finding{{h, text}}})
}

// report lists the findings under their headings, and last the options that have no effect.
func (c *source) report() (lines []string) {
	var byHarm [len(headings)][]string
	var idle []string
	for _, o := range c.all {
		lack, matters := lacks[o.name]
		switch {
		case o.used:
		case matters && !strings.EqualFold(o.value, lack.same):
			o.report(lack.harm, "not carried over: "+lack.text)
		case !slices.Contains(idle, o.name):
			idle = append(idle, o.name)
		}
		for _, f := range o.findings {
			byHarm[f.harm] = append(byHarm[f.harm], fmt.Sprintf("  %s: %s: %s", o.place, o.name, f.text))
		}
	}
	for h, found := range byHarm {
		if len(found) > 0 {
			lines = append(append(lines, headings[h]), found...)
		}
	}
	if len(idle) > 0 {
		lines = append(lines, "Left out, with no effect on devices: "+strings.Join(idle, ", "))
	}
	return lines
}
