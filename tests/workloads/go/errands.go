// Does what each line of input says, and then prints the runtime's own figures.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"time"
)

var kept [][]byte

//go:noinline
func load() {
	os.Open("/no/such/settings") // opens here
}

//go:noinline
func mix(value int) int {
	for round := 0; round < 10000; round++ {
		value = value*31 + round
	}
	return value
}

//go:noinline
func spin() {
	for began := time.Now(); time.Since(began) < time.Second; {
		mix(1)
	}
}

func main() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		switch lines.Text() {
		case "keep":
			kept = append(kept, make([]byte, 32<<20))
			runtime.GC()
		case "load":
			load()
		case "spin":
			spin()
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		fmt.Printf("collections=%d paused=%d live=%d\n", stats.NumGC, stats.PauseTotalNs, stats.HeapAlloc)
	}
}
