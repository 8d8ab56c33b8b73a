//go:build !linux

package main

func releaseCode() error { return nil }
