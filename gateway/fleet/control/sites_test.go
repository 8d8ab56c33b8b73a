package control

import (
	"context"
	"testing"

	"sluice/gateway/status"
)

func TestAHubThatHasJustStartedCallsNoSiteOffline(t *testing.T) {
	h := &Hub{share: newShare()}
	h.members = map[string]member{"plant": {Key: "key"}}
	h.opts.Connect = func(context.Context) (Topic, error) { return nil, errDown }
	if got := h.Status().Sites["plant"].State; got != status.SiteUnknown {
		t.Errorf("before it has read the topic, the site is %s", got)
	}
	h.share.cause = errDown
	if got := h.Status().Sites["plant"].State; got != status.SiteOffline {
		t.Errorf("once it says that it cannot read the topic, the site is %s", got)
	}
}
