package ingress

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/pires/go-proxyproto"
)

// A Network is an IP address, or a range of them such as 10.0.0.0/24.
type Network struct{ prefix netip.Prefix }

// UnmarshalText reads an address or a range.
func (n *Network) UnmarshalText(text []byte) (err error) {
	word := strings.TrimSpace(string(text))
	if addr, err := netip.ParseAddr(word); err == nil {
		n.prefix = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
		return nil
	}
	n.prefix, err = netip.ParsePrefix(word)
	if err != nil {
		return fmt.Errorf("%q is not an IP address or a range; write it like 10.0.0.7 or 10.0.0.0/24", text)
	}
	return nil
}

// BehindProxies requires a PROXY header of the load balancers, and looks for none
// from anyone else, who so cannot claim an address. The header is read by the
// connection's first Read or RemoteAddr, so the accept loop must call neither.
func BehindProxies(l net.Listener, proxies []Network) net.Listener {
	if len(proxies) == 0 {
		return l
	}
	return &proxyproto.Listener{Listener: l, ConnPolicy: func(conn proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) {
		from, _ := conn.Upstream.(*net.TCPAddr)
		addr := from.AddrPort().Addr().Unmap().WithZone("")
		if slices.ContainsFunc(proxies, func(n Network) bool { return n.prefix.Contains(addr) }) {
			return proxyproto.REQUIRE, nil
		}
		return proxyproto.SKIP, nil
	}}
}
