package embedded

import (
	"net/netip"
	"syscall"
)

// reservation is sockets that are bound and do not listen. So connections to a stopped broker
// are refused, and yet its ports are not free for the system to hand out.
type reservation []int

// reserve does what it can. Restart reports a port that was lost.
func reserve(addresses map[string]string) (r reservation) {
	for _, address := range addresses {
		at, err := netip.ParseAddrPort(address)
		if err != nil {
			continue
		}
		family, name := syscall.AF_INET6, syscall.Sockaddr(&syscall.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())})
		if at.Addr().Is4() {
			family, name = syscall.AF_INET, &syscall.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
		}
		syscall.ForkLock.RLock()
		if socket, err := syscall.Socket(family, syscall.SOCK_STREAM, 0); err == nil {
			syscall.CloseOnExec(socket)
			_ = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) // the old connections linger
			_ = syscall.Bind(socket, name)
			r = append(r, socket)
		}
		syscall.ForkLock.RUnlock()
	}
	return r
}

func (r reservation) release() {
	for _, socket := range r {
		_ = syscall.Close(socket) // nothing was written
	}
}
