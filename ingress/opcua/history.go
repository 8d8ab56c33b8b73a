package opcua

import (
	"context"
	"errors"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"sluice/internal/reading"
)

// perPage is how many values of a history are asked for at once.
const perPage = 1000

// A fill reads one node's history between two times, both left out, a page at a time.
type fill struct {
	client       *client
	node         *ua.NodeID
	after, until time.Time

	page         []reading.Reading
	continuation []byte
	emptyPages   int // in a row
	ended        bool
}

// next returns the next value, oldest first, if there is one.
func (f *fill) next(ctx context.Context) (r reading.Reading, more bool, err error) {
	for len(f.page) == 0 && !f.ended {
		if err := f.turnPage(ctx); err != nil {
			return r, false, err
		}
	}
	if len(f.page) == 0 {
		return r, false, nil
	}
	r, f.page = f.page[0], f.page[1:]
	return r, true, nil
}

func (f *fill) turnPage(ctx context.Context) error {
	details := &ua.ExtensionObject{
		TypeID: ua.NewFourByteExpandedNodeID(0, id.ReadRawModifiedDetails_Encoding_DefaultBinary), EncodingMask: ua.ExtensionObjectBinary,
		Value: &ua.ReadRawModifiedDetails{StartTime: f.after, EndTime: f.until, NumValuesPerNode: perPage},
	}
	answer, err := call[*ua.HistoryReadResponse](ctx, f.client.channel, &ua.HistoryReadRequest{
		HistoryReadDetails: details, TimestampsToReturn: ua.TimestampsToReturnSource,
		NodesToRead: []*ua.HistoryReadValueID{{NodeID: f.node, DataEncoding: new(ua.QualifiedName), ContinuationPoint: f.continuation}},
	})
	if err != nil {
		return err
	}
	if len(answer.Results) != 1 {
		return refusal{ua.StatusBadUnknownResponse}
	}
	result := answer.Results[0]
	if isBad(result.StatusCode) && !errors.Is(result.StatusCode, ua.StatusBadNoData) {
		return refusal{result.StatusCode}
	}
	var values []*ua.DataValue
	if data, ok := result.HistoryData.Value.(*ua.HistoryData); ok {
		values = data.DataValues
	}
	for _, value := range values {
		if r := toReading(value); r.Time.After(f.after) && r.Time.Before(f.until) {
			f.page = append(f.page, r)
		}
	}
	f.continuation, f.emptyPages = result.ContinuationPoint, f.emptyPages+1
	if len(f.page) > 0 {
		f.emptyPages = 0
	}
	switch {
	case f.emptyPages > perRequest:
		return refusal{ua.StatusBadContinuationPointInvalid}
	case len(f.continuation) > 0:
	case len(values) >= perPage && len(f.page) > 0: // some servers cut the list short and do not say so
		f.after = f.page[len(f.page)-1].Time
	default:
		f.ended = true
	}
	return nil
}
