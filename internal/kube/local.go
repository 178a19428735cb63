package kube

import (
	"net"
	"slices"
)

// LocalAddress returns the address to dial for host:port if that is on this host. It
// looks up no name, so that no answer from DNS can lead elsewhere.
func LocalAddress(address string) (string, bool) {
	host, port, err := net.SplitHostPort(address)
	ip := net.ParseIP(host)
	switch {
	case err != nil:
		return "", false
	case host == "", host == "localhost", ip.IsUnspecified():
		return net.JoinHostPort("127.0.0.1", port), true
	case ip.IsLoopback():
		return address, true
	}
	own, _ := net.InterfaceAddrs() // If they cannot be listed, none is known to be ours.
	return address, slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
