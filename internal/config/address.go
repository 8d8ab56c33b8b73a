package config

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
)

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

// IsHost reports whether text is one host's name or IP address.
func IsHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || hostName.MatchString(text) && !digitsAndDots.MatchString(text)
}

// digitsAndDots is an IP address that has been mistyped, since no name is like it.
var digitsAndDots = regexp.MustCompile(`^\d+(\.\d*)+$`)

// IsAddress reports whether text is a host and a port that could be dialed.
func IsAddress(text string) bool {
	host, port, _ := net.SplitHostPort(text)
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n != 0 && IsHost(host)
}

// WithPort adds a port to a host that has none. It returns any other text as it is.
func WithPort(text, port string) string {
	host, _, err := net.SplitHostPort(text + ":") // which takes the brackets off an IPv6 address
	if err != nil {
		host = text
	}
	if !IsHost(host) {
		return text
	}
	return net.JoinHostPort(host, port)
}
