package ingress

import "slices"

// AddConsumers adds to a list those that it lacks of the buffer's consumers by which the
// last staged message will leave this site: stages, and the egresses of its routes.
func (p *Publisher) AddConsumers(names []string) []string {
	add := func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, address := range p.to {
		add(address.Consumer())
	}
	for _, route := range p.routes {
		for _, egress := range route.Egresses {
			add(egress)
		}
	}
	return names
}
