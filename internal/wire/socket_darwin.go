package wire

import "net"

func adopt(conn net.Conn) socket { return conn }
