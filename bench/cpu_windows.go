package main

import (
	"syscall"
	"time"
)

// cpuTime returns how much this process has used.
func cpuTime() (total time.Duration) {
	var created, exited, kernel, user syscall.Filetime
	check(syscall.GetProcessTimes(must(syscall.GetCurrentProcess()), &created, &exited, &kernel, &user))
	for _, t := range []syscall.Filetime{kernel, user} {
		total += 100 * (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime))
	}
	return total
}
