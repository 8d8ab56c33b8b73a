package egress

import (
	"context"

	"sluice/internal/diagnosis"
	"sluice/internal/message"
)

// Reach examines a destination whose sessions can be opened beside a gateway's and do
// nothing until they are sent to. It records what an open session proves.
func Reach(ctx context.Context, d Destination, r *diagnosis.Report, proved string) bool {
	session, err := d.Open(ctx, message.Normal)
	if err != nil {
		r.Failf("%v; check the destination, this egress's settings and the network", err)
		return false
	}
	session.Close()
	r.Passf("%s", proved)
	return true
}
