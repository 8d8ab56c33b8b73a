package rocketmq

import (
	"bytes"
	"testing"
)

func FuzzReadCommand(f *testing.F) {
	frame, _ := (&Command{Code: TopicNotExist, Remark: "no route", Flag: flagReply, Body: []byte("{}")}).encode()
	for _, seed := range [][]byte{frame, frame[:12], []byte("HTTP/1.1 400 Bad Request"), {0, 0, 0, 4, 0, 0, 0, 1}, {0, 0, 0, 0, 0, 0, 0, 0}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := readCommand(bytes.NewReader(data))
		if err != nil {
			return
		}
		encoded, _ := c.encode()
		again, err := readCommand(bytes.NewReader(encoded))
		if err != nil || again.Code != c.Code || again.Opaque != c.Opaque || !bytes.Equal(again.Body, c.Body) {
			t.Errorf("%+v came back as %+v: %v", c, again, err)
		}
	})
}
