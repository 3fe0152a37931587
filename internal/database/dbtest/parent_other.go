//go:build !linux

package dbtest

import "syscall"

func endWithParent(*syscall.SysProcAttr, syscall.Signal) {}
