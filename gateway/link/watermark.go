package link

import "sluice/internal/message"

// RequestWatermark is the hub's: it asks how far a site's time has come, so that a window can
// close though the site sends nothing. The answer waits until the hub has stored all that
// the edge had before that time.
const RequestWatermark = "watermark"

// A WatermarkQuery is the body of RequestWatermark.
type WatermarkQuery struct {
	// Path is empty for the edge's own time. Otherwise it is a site behind the edge, and then
	// those between the two.
	Path []string     `json:"path,omitempty"`
	Lane message.Lane `json:"lane"`
}

// A Watermark answers RequestWatermark.
type Watermark struct {
	Time int64 `json:"time,string"` // in Unix nanoseconds, by that site's clock
	// Untold says that the site cannot tell its time, and has nothing left to send.
	Untold bool `json:"untold,omitempty"`
}
