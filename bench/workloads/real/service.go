// The ordinary requests of the services in Go, which keep the collector running.
//
// This file is built with each service. Neither names the other, so each passes `go vet` alone.
package main

import (
	"math/rand"
	"strconv"
	"strings"
	"time"
)

const pagesPerTick = 8

var recentPages [64]string

func renderPage() string {
	var page strings.Builder
	for row := rand.Intn(40); row > 0; row-- {
		page.WriteString("<li>" + strconv.Itoa(row) + strings.Repeat(" item", 40) + "</li>")
	}
	return page.String()
}

func serveOrdinaryRequests() {
	for range time.Tick(50 * time.Millisecond) {
		for page := 0; page < pagesPerTick; page++ {
			recentPages[rand.Intn(len(recentPages))] = renderPage()
		}
	}
}

func init() {
	go serveOrdinaryRequests()
}
