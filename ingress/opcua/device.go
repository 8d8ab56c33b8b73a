package opcua

import (
	"context"
	"errors"

	"github.com/gopcua/opcua/ua"

	"sluice/ingress/source/writes"
)

// A device writes to nodes. It has a session of its own, so commands go on while the buffer is full.
type device struct {
	config *Config
	client *client // nil until the first command
}

func (d *device) Close() {
	if d.client != nil {
		d.client.leave()
		d.client = nil
	}
}

// Ready reads the node's type, which also shows that the connection works.
func (d *device) Ready(ctx context.Context, name string, value writes.Value) (write writes.Write, err error) {
	if d.client != nil {
		write, err = d.prepare(ctx, name, value)
		if err == nil || errors.As(err, new(writes.Refusal)) {
			return write, err
		}
		d.Close() // an idle session times out
	}
	d.client, err = connect(ctx, d.config)
	if err != nil {
		return nil, err
	}
	return d.prepare(ctx, name, value)
}

func (d *device) prepare(ctx context.Context, name string, value writes.Value) (writes.Write, error) {
	c := d.client
	node, err := c.named(ctx, name)
	if err != nil {
		return nil, err
	}
	if node.fault != nil {
		return nil, writes.Refusef("%w", node.fault)
	}
	kind, isArray, err := c.typeOf(ctx, node.id)
	if err != nil {
		return nil, err
	}
	variant, err := toVariant(value, kind, isArray)
	if err != nil {
		return nil, writes.Refusef("%w", err)
	}
	request := &ua.WriteRequest{NodesToWrite: []*ua.WriteValue{{
		NodeID: node.id, AttributeID: ua.AttributeIDValue, Value: &ua.DataValue{EncodingMask: ua.DataValueValue, Value: variant},
	}}}
	return func(ctx context.Context, expired func() bool) error {
		if expired() {
			return writes.ErrExpired
		}
		answer, err := call[*ua.WriteResponse](ctx, c.channel, request)
		switch {
		case err != nil:
		case len(answer.Results) != 1:
			err = errors.New("the server's answer has no result")
		case answer.Results[0]&^0xffff != ua.StatusOK:
			err = refusal{answer.Results[0] &^ 0xffff}
		}
		if isRefusal(err) && isAny(err, leftUnchanged...) {
			return writes.Refusef("%w", err)
		}
		return err
	}, nil
}

// leftUnchanged are the answers that rule a write out. After others, such as a timeout behind the server, it is in doubt.
var leftUnchanged = []ua.StatusCode{
	ua.StatusBadNotWritable, ua.StatusBadUserAccessDenied, ua.StatusBadTypeMismatch, ua.StatusBadOutOfRange, ua.StatusBadWriteNotSupported,
	ua.StatusBadNodeIDUnknown, ua.StatusBadNodeIDInvalid, ua.StatusBadAttributeIDInvalid, ua.StatusBadServiceUnsupported,
	ua.StatusBadSecurityModeInsufficient, ua.StatusBadSessionIDInvalid, ua.StatusBadInvalidArgument,
}

// typeOf goes by the node's value, which shows what a derived type is made of, or else by its declared type.
func (c *client) typeOf(ctx context.Context, node *ua.NodeID) (kind ua.TypeID, isArray bool, err error) {
	var got []*ua.DataValue
	for _, attribute := range []ua.AttributeID{ua.AttributeIDValue, ua.AttributeIDDataType, ua.AttributeIDValueRank} {
		values, err := c.read(ctx, attribute, node)
		if err != nil {
			return 0, false, err
		}
		got = append(got, values[0])
		if got[0].Value.Type() != ua.TypeIDNull {
			return got[0].Value.Type(), got[0].Value.Has(ua.VariantArrayValues), nil
		}
	}
	if isBad(got[1].Status) {
		return 0, false, writes.Refusef("%w", refusal{got[1].Status})
	}
	if declared, ok := got[1].Value.Value().(*ua.NodeID); ok && declared.Namespace() == 0 && declared.IntID() <= uint32(ua.TypeIDDateTime) {
		kind = ua.TypeID(declared.IntID())
	}
	rank, known := got[2].Value.Value().(int32)
	return kind, known && rank >= 0, nil
}
