// Package rocketmq speaks the part of RocketMQ's remoting protocol that a producer needs.
// It contacts only the addresses that it is given, verifies TLS certificates, retries
// nothing and shares nothing between connections, none of which rocketmq-client-go does.
//
// A command, in either direction, is
//
//	size of the rest (4) | 0 for JSON (1) | size of the header (3) | header | body
package rocketmq

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
)

// Request codes.
const (
	SendMessage = 10
	GetRoute    = 105
	GetCluster  = 106
)

// Response codes.
const (
	Success        = 0
	SystemError    = 1
	NotSupported   = 3
	MessageIllegal = 13
	NoPermission   = 16
	TopicNotExist  = 17
)

const (
	// version is that of RocketMQ 4.9.4, the first whose clients get standard JSON.
	version     = 401
	flagReply   = 1
	maxResponse = 4 << 20
)

// A Command is a request or a response.
type Command struct {
	Code   int               `json:"code"`
	Remark string            `json:"remark,omitempty"`
	Fields map[string]string `json:"extFields,omitempty"`
	Body   []byte            `json:"-"`

	Language string `json:"language"`
	Version  int    `json:"version"`
	Opaque   int32  `json:"opaque"`
	Flag     int    `json:"flag"`
}

// Sign adds a login to a request that has its fields and its body.
func (c *Command) Sign(accessKey, secretKey string) {
	c.Fields["AccessKey"] = accessKey
	mac := hmac.New(sha1.New, []byte(secretKey))
	for _, name := range slices.Sorted(maps.Keys(c.Fields)) {
		mac.Write([]byte(c.Fields[name]))
	}
	mac.Write(c.Body)
	c.Fields["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (c *Command) encode() ([]byte, error) {
	header, err := json.Marshal(c)
	b := binary.BigEndian.AppendUint32(make([]byte, 0, 8+len(header)+len(c.Body)), uint32(4+len(header)+len(c.Body)))
	b = binary.BigEndian.AppendUint32(b, uint32(len(header)))
	return append(append(b, header...), c.Body...), err
}

func readCommand(r io.Reader) (*Command, error) {
	var sizes [8]byte
	if _, err := io.ReadFull(r, sizes[:]); err != nil {
		return nil, err
	}
	size, header := binary.BigEndian.Uint32(sizes[:]), binary.BigEndian.Uint32(sizes[4:])
	if size < 4 || size > maxResponse || header > size-4 {
		return nil, fmt.Errorf("its answer begins %q, which is not RocketMQ's; check the port, and whether it wants tls", sizes)
	}
	rest := make([]byte, size-4)
	if _, err := io.ReadFull(r, rest); err != nil {
		return nil, err
	}
	c := &Command{Body: rest[header:]}
	return c, json.Unmarshal(rest[:header], c)
}

// MaxRequest is the most bytes in a command. A server hangs up on more, and says nothing.
const MaxRequest = 16 << 20

// MaxProperties is the most bytes that a message's properties may have.
const MaxProperties = 1<<15 - 1

// AppendProperty appends a name and a value, neither of which has the bytes 1 or 2.
func AppendProperty(b []byte, name, value string) []byte {
	return append(append(append(append(b, name...), 1), value...), 2)
}

// BatchedSize is what AppendBatched adds.
func BatchedSize(payload, properties []byte) int { return 22 + len(payload) + len(properties) }

// AppendBatched appends one message of a batch's body. The three fields after its size are
// a magic number and a checksum, which the broker fills in, and a flag.
func AppendBatched(b, payload, properties []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(BatchedSize(payload, properties)))
	b = binary.BigEndian.AppendUint32(append(b, make([]byte, 12)...), uint32(len(payload)))
	return append(binary.BigEndian.AppendUint16(append(b, payload...), uint16(len(properties))), properties...)
}
