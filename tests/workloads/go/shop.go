// A service that keeps 200 KB/s of orders, beside a line that makes and drops fifty times as many.
//
// The argument says what keeps them: a map ("map"), a map with a limit ("bounded"), a map beside a full
// cache ("cached"), or goroutines that wait for ever ("goroutines") or for a while ("workers").
package main

import (
	"container/list"
	"fmt"
	"os"
	"time"
)

const (
	ticksPerSecond = 100
	keptPerTick    = 8
	draftsForEach  = 50
	limit          = 2 * ticksPerSecond * keptPerTick
)

type order struct {
	id       int
	customer *string
	items    [30]int64
}

var (
	orders = map[int]*order{}
	recent = list.New()
	draft  *order
)

// The compiler inlines it.
func newOrder(id int) *order {
	return &order{id: id} // made here
}

//go:noinline
func place(id int) {
	orders[id] = newOrder(id) // kept here
}

//go:noinline
func quote(id int) {
	draft = &order{id: id}
}

//go:noinline
func remember(id int) {
	recent.PushBack(&order{id: id})
	if recent.Len() > 2*limit {
		recent.Remove(recent.Front())
	}
}

func confirm(pending *order, reply <-chan time.Time) {
	<-reply // waits here
	draft = pending
}

//go:noinline
func notify(id int, reply <-chan time.Time) {
	go confirm(&order{id: id}, reply) // started here
}

func serve(mode string, id int) {
	switch {
	case mode == "goroutines" && id%keptPerTick == 0:
		notify(id, make(chan time.Time))
	case mode == "workers" && id%keptPerTick == 0:
		notify(id, time.After(2*time.Second))
	case mode == "bounded":
		place(id)
		delete(orders, id-limit)
	case mode == "cached":
		place(id)
		remember(id)
		remember(id)
	case mode == "map":
		place(id)
	}
	for count := 0; count < draftsForEach; count++ {
		quote(id)
	}
}

func main() {
	id := 0
	for ; id < 2*limit; id++ {
		remember(id)
	}
	fmt.Println("ready")
	for began := time.Now(); ; time.Sleep(time.Second / ticksPerSecond) {
		// It catches up after a delay, so that its rate does not depend on the host's load.
		for due := 2*limit + int(time.Since(began).Seconds()*ticksPerSecond*keptPerTick); id < due; id++ {
			serve(os.Args[1], id)
		}
	}
}
