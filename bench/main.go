// Bench compares clientmanager with a bare go-sdk session and with mcp-go, and
// prints the tables of docs/performance.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var (
	rounds  = flag.Int("rounds", 61, "turns for each contender; the median counts")
	turn    = flag.Duration("turn", 50*time.Millisecond, "the length of a turn")
	only    = flag.String("only", "", "run only the rows that match this regular expression")
	profile = flag.String("cpuprofile", "", "profile clientmanager alone into this file")
)

var ctx = context.Background()

func main() {
	if len(os.Args) > 2 && os.Args[1] == "serve" {
		serve(os.Args[2])
		return
	}
	flag.Parse()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s %s/%s, %d cores, median of %d turns of %v\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *rounds, *turn)
	throughput()
	if wanted("typed") {
		typed()
	}
	if wanted("scale") {
		scale()
	}
}

func wanted(row string) bool { return regexp.MustCompile(*only).MatchString(row) }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// race returns each contender's median rate in calls a second. They take turns,
// and a different one starts each round, so that drift favours none.
func race(callers int, contenders ...func()) []float64 {
	rates := make([][]float64, len(contenders))
	for round := -1; round < *rounds; round++ { // the first is a warm-up
		for n := range contenders {
			i := (n + round + 1) % len(contenders)
			if rate := rateOf(callers, contenders[i]); round >= 0 {
				rates[i] = append(rates[i], rate)
			}
		}
	}
	medians := make([]float64, len(rates))
	for i, r := range rates {
		slices.Sort(r)
		medians[i] = r[len(r)/2]
	}
	return medians
}

func rateOf(callers int, call func()) float64 {
	runtime.GC()
	var calls atomic.Int64
	var over atomic.Bool
	var wg sync.WaitGroup
	start := time.Now()
	time.AfterFunc(*turn, func() { over.Store(true) })
	for range callers {
		wg.Go(func() {
			for more := true; more; more = !over.Load() {
				call()
				calls.Add(1)
			}
		})
	}
	wg.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds()
}
