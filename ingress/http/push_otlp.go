package http

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"sluice/ingress/http/telemetry"
	"sluice/internal/budget"
)

// OTLP's gRPC services have one unary method each. That is a POST over HTTP/2 whose body has a
// prefix and whose status is a trailer, so this listener serves them with its own logins and limits.

const (
	protobufType = "application/x-protobuf"
	grpcType     = "application/grpc"
	grpcPrefix   = 5 // a byte that says whether the message is compressed, and its length
)

type otlpReader func(body []byte, isJSON bool, sink telemetry.Sink) error

func mediaType(r *http.Request) string {
	name, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return name
}

func isJSON(r *http.Request) bool { return mediaType(r) == "application/json" }

// grpcCode returns gRPC's status for one of HTTP's. An exporter tries again only after UNAVAILABLE.
func grpcCode(status int) int {
	const invalidArgument, permissionDenied, resourceExhausted, unimplemented, unavailable, unauthenticated = 3, 7, 8, 12, 14, 16
	switch status {
	case http.StatusUnauthorized:
		return unauthenticated
	case http.StatusForbidden:
		return permissionDenied
	case http.StatusRequestEntityTooLarge:
		return resourceExhausted
	case http.StatusUnsupportedMediaType, http.StatusNotImplemented:
		return unimplemented
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return unavailable
	}
	return invalidArgument
}

func otlpOverHTTP(read otlpReader) *pushProtocol {
	return &pushProtocol{
		check: func(r *http.Request) error {
			if !isJSON(r) && mediaType(r) != protobufType {
				return refuse(http.StatusUnsupportedMediaType, "OTLP's Content-Type is %s or application/json", protobufType)
			}
			return nil
		},
		read: func(r *http.Request, body []byte, sink telemetry.Sink) error { return read(body, isJSON(r), sink) },
		accept: func(w http.ResponseWriter, r *http.Request) {
			if isJSON(r) {
				writeJSON(w, http.StatusOK, struct{}{})
				return
			}
			w.Header().Set("Content-Type", protobufType) // an empty message has no bytes
		},
		refuse: writeRPCStatus,
	}
}

// writeRPCStatus answers with a google.rpc.Status, in the request's encoding.
func writeRPCStatus(w http.ResponseWriter, r *http.Request, p *problem) {
	if isJSON(r) {
		writeJSON(w, p.Status, map[string]any{"code": grpcCode(p.Status), "message": p.Detail})
		return
	}
	status := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(grpcCode(p.Status)))
	status = protowire.AppendString(protowire.AppendTag(status, 2, protowire.BytesType), strings.ToValidUTF8(p.Detail, "?"))
	w.Header().Set("Content-Type", protobufType)
	w.WriteHeader(p.Status)
	_, _ = w.Write(status) // the client has gone
}

func isGRPC(r *http.Request) bool {
	return r.ProtoMajor == 2 && (mediaType(r) == grpcType || mediaType(r) == grpcType+"+proto")
}

func otlpOverGRPC(read otlpReader) *pushProtocol {
	return &pushProtocol{
		framed: true,
		check: func(r *http.Request) error {
			if !isGRPC(r) {
				return refuse(http.StatusUnsupportedMediaType, "this path is for gRPC over HTTP/2; POST to /v1/metrics or /v1/logs")
			}
			return nil
		},
		read: func(_ *http.Request, body []byte, sink telemetry.Sink) error { return read(body, false, sink) },
		accept: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", grpcType)
			w.Header().Set("Trailer", "Grpc-Status")
			w.Header()["Content-Length"] = nil
			_, _ = w.Write(make([]byte, grpcPrefix)) // an empty message; an error means that the client has gone
			w.Header().Set("Grpc-Status", "0")
		},
		refuse: func(w http.ResponseWriter, r *http.Request, p *problem) {
			if !isGRPC(r) {
				p.write(w)
				return
			}
			w.Header().Set("Content-Type", grpcType)
			w.Header().Set("Grpc-Accept-Encoding", "gzip,deflate,zstd")
			w.Header().Set("Grpc-Status", strconv.Itoa(grpcCode(p.Status)))
			w.Header().Set("Grpc-Message", url.PathEscape(p.Detail))
		},
	}
}

// unframe returns the one gRPC message that a body holds, decompressed.
func (b *body) unframe(r *http.Request, limit int64) ([]byte, error) {
	frame := b.bytes.Data()
	if len(frame) < grpcPrefix || int64(binary.BigEndian.Uint32(frame[1:])) != int64(len(frame)-grpcPrefix) {
		return nil, refuse(http.StatusBadRequest, "the call must have one whole message")
	}
	if frame[0] == 0 {
		return frame[grpcPrefix:], nil
	}
	coding := r.Header.Get("Grpc-Encoding")
	if decoders[coding] == nil {
		return nil, refuse(http.StatusUnsupportedMediaType, "the compression %.40q is not supported; use one of gzip, deflate and zstd", coding)
	}
	err := b.decompress(decoders[coding], grpcPrefix, int(limit))
	switch {
	case errors.Is(err, budget.ErrTooLarge):
		return nil, refuse(http.StatusRequestEntityTooLarge, "the message is larger than %d bytes; send less, or raise the listener's max_batch", limit)
	case err != nil:
		return nil, cmp.Or[error](context.Cause(r.Context()), refuse(http.StatusBadRequest, "the message is not what grpc-encoding says: %v", err))
	}
	return b.bytes.Data(), nil
}
