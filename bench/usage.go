package main

import "time"

// usage is what a process has used, and the bytes that it holds.
type usage struct {
	cpu, reapedCPU time.Duration // its own, and that of the children it has waited for
	// pss divides each shared page among its users, so unlike rss it can be summed.
	rss, pss, peakRSS int64
}

func (u usage) plus(v usage) usage {
	return usage{u.cpu + v.cpu, u.reapedCPU + v.reapedCPU, u.rss + v.rss, u.pss + v.pss, u.peakRSS + v.peakRSS}
}
