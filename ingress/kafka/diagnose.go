package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/diagnosis"
	wire "sluice/internal/wire/kafka"
)

func (c *Config) group(site, name string) string { return cmp.Or(c.Group, "sluice."+site+"."+name) }

// Diagnose checks the login, and the rights to the topics and the group. It reads no record
// and commits no offset.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	client, err := c.Connect(ctx)
	if !r.OK(err) {
		return
	}
	defer client.Close()
	r.Passf("a broker answers, and takes the login")
	for _, name := range c.Topics {
		if topic := wire.DiagnoseTopic(ctx, client, r, name, kmsg.ACLOperationRead); topic != nil && len(topic.Partitions) == 0 {
			r.Warnf("topic %s does not exist; create it", name)
		}
	}

	group, authorized := c.group(r.Site, r.Name), int32(math.MinInt32)
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups, req.IncludeAuthorizedOperations = []string{group}, true
	resp, err := req.RequestWith(ctx, client)
	if err == nil && len(resp.Groups) == 1 {
		authorized, err = resp.Groups[0].AuthorizedOperations, kerr.ErrorForCode(resp.Groups[0].ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		wire.DiagnoseRights(r, "group "+group, 0, kmsg.ACLOperationRead, kmsg.ACLOperationDescribe)
	case err != nil && !errors.Is(err, kerr.GroupIDNotFound):
		r.Failf("group %s: %v; check that the cluster has as many brokers up as its offsets.topic.replication.factor", group, err)
	default:
		wire.DiagnoseRights(r, "group "+group, authorized, kmsg.ACLOperationRead)
	}
}
