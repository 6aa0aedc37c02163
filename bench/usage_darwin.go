package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"time"
)

func usageOf(pid int) (usage, error) {
	line, err := exec.Command("ps", "-o", "time=,rss=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return usage{}, err
	}
	var minutes, kibibytes int64
	var seconds float64
	_, err = fmt.Sscanf(string(line), "%d:%f %d", &minutes, &seconds, &kibibytes)
	return usage{time.Duration((float64(minutes)*60 + seconds) * float64(time.Second)), kibibytes << 10}, err
}
