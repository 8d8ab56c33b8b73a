package gateway

// Pause stops delivery to an egress, or with false lets it go on. A loop reads the choice
// from disk when it is made, so one that a reload has made meanwhile is told too.
func (g *Gateway) Pause(name string, on bool) error {
	for loop := g.Egress(name); loop != nil; {
		// It may wait for the disk, so it must not hold what Stop needs.
		if err := loop.Pause(g.life, on); err != nil {
			return err
		}
		done, err := g.beginChange()
		if err != nil {
			return err
		}
		told := loop
		loop = g.Egress(name)
		done()
		switch loop {
		case told:
			return nil
		case nil: // a reload has removed the egress, perhaps before it could see this pause
			return told.Pause(g.life, false)
		}
	}
	return nil
}
