package main

import (
	"log"
	"os/exec"
	"syscall"
)

func init() {
	log.Fatal("the benchmark needs Linux, to account for whole process trees and their syncs")
}

func reap(*exec.Cmd) error                { return nil }
func withOwnNetwork(*syscall.SysProcAttr) {}
func raiseLoopback() error                { return nil }
func usageOf(int) usage                   { return usage{} }
func descendants(int) []int               { return nil }
func (*disk) start(*exec.Cmd) error       { return nil }
func (d *disk) count(int) (int64, error)  { return d.syncs.Load(), nil }
