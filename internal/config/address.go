package config

import (
	"net"
	"strconv"
	"strings"
)

// IsAddress reports whether text is a host and a port that could be dialed.
func IsAddress(text string) bool {
	host, port, _ := net.SplitHostPort(text)
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n != 0 && host != "" && !strings.ContainsAny(host, "/@ ")
}
