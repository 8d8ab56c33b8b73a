//go:build !linux

package link

import "syscall"

func hasBBR() bool { return false }

func tune(_, _ string, _ syscall.RawConn) error { return nil }
