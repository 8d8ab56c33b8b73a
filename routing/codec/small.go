//go:build small

package codec

// The small build knows the heavy formats by name only, so that it can say what it leaves out.
var (
	avroFormat     = &format{name: "avro"}
	protobufFormat = &format{name: "protobuf"}
)
