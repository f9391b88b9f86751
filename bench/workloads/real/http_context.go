// Delivers webhooks, each to another customer's host. A request's context carries its event.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"
)

type eventKey struct{}

// Stands for every customer's host, and closes each connection after one request.
func startReceiver() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	server.SetKeepAlivesEnabled(false)
	go server.Serve(listener)
	return listener.Addr().String()
}

func deliver(client *http.Client, customer int) error {
	event := bytes.Repeat([]byte(`{"item":1,"price":"1.00"}`), 600+customer%400) // leaks here
	ctx := context.WithValue(context.Background(), eventKey{}, event)            // leaks here
	url := fmt.Sprintf("http://customer-%d.test/orders", customer)
	request, err := http.NewRequestWithContext(ctx, "POST", url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request) // leaks here
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func main() {
	receiver := startReceiver()
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, receiver)
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial}}
	fmt.Println("ready")
	customer := 0
	for range time.Tick(100 * time.Millisecond) {
		customer++
		if err := deliver(client, customer); err != nil {
			log.Fatal(err)
		}
	}
}
