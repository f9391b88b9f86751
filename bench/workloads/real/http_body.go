// Streams exports to an overloaded collector, which closes each connection at once.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"
)

func shedLoad(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		connection.Close()
	}
}

// Ends when it has written every row, or when the other end of the pipe is closed.
func writeRows(pipe *io.PipeWriter) {
	defer pipe.Close()
	for row := 0; row < 100; row++ {
		if _, err := fmt.Fprintf(pipe, "%d,item,1.00\n", row); err != nil { // leaks here
			return
		}
	}
}

func export(ctx context.Context, client *http.Client, url string) {
	body, pipe := io.Pipe() // leaks here
	request, err := http.NewRequestWithContext(ctx, "POST", url, body)
	if err != nil {
		log.Fatal(err)
	}
	go writeRows(pipe)                  // leaks here
	response, err := client.Do(request) // leaks here
	if err == nil {
		response.Body.Close()
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go shedLoad(listener)
	// The leak needs the close to arrive before the request is written. This makes that usual.
	pause := func(httptrace.GotConnInfo) { time.Sleep(2 * time.Millisecond) }
	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{GotConn: pause})
	client, url := &http.Client{Transport: &http.Transport{}}, "http://"+listener.Addr().String()
	fmt.Println("ready")
	for range time.Tick(25 * time.Millisecond) {
		export(ctx, client, url)
	}
}
