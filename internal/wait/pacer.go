package wait

import (
	"math/rand/v2"
	"time"
)

const (
	firstPause   = 125 * time.Millisecond
	longestPause = 5 * time.Second
	workingTime  = time.Second // a stream that lasted this long was working, whatever ended it
)

// Backoff returns the nth pause in a row between attempts, counted from one. The pauses
// double from about 100 ms to longest. retryAfter is the pause that the server asked
// for, or zero, and counts up to a minute or longest.
func Backoff(n int, longest, retryAfter time.Duration) time.Duration {
	pause := min(firstPause<<min(n-1, 30), longest)
	pause -= rand.N(pause/5 + 1)
	return max(pause, min(retryAfter, max(longest, time.Minute)))
}

// A Pacer spaces the attempts to keep something open, such as a stream, by
// a [Backoff] of up to 5 s. The zero value is ready to use.
type Pacer struct {
	opened time.Time
	pauses int // so far
}

// Opened records that an attempt has just succeeded. If it lasts for a second,
// the pauses start again from the shortest.
func (p *Pacer) Opened() { p.opened = time.Now() }

// Next returns how long to wait before the next attempt. retryAfter is the pause
// that the server asked for, or zero.
func (p *Pacer) Next(retryAfter time.Duration) time.Duration {
	if !p.opened.IsZero() && time.Since(p.opened) >= workingTime {
		p.pauses = 0
	}
	p.opened = time.Time{}
	p.pauses++
	return Backoff(p.pauses, longestPause, retryAfter)
}
