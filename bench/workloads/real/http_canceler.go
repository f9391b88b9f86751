// Relays uploads to a store that answers before it has read them. Each upload breaks off.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

const promisedBytes = 1 << 20

func store(reply http.ResponseWriter, request *http.Request) {
	reply.(http.Flusher).Flush()
	stored, _ := io.Copy(io.Discard, request.Body)
	fmt.Fprintln(reply, stored)
}

func relay(client *http.Client, url string) error {
	body, upload := io.Pipe()                         // leaks here
	request, err := http.NewRequest("PUT", url, body) // leaks here
	if err != nil {
		return err
	}
	request.ContentLength = promisedBytes
	response, err := client.Do(request) // leaks here
	if err != nil {
		return err
	}
	defer response.Body.Close()
	io.WriteString(upload, "the first part")
	upload.Close()
	// The leak needs the connection to close before the receipt is read. This makes that usual.
	time.Sleep(2 * time.Millisecond)
	io.Copy(io.Discard, response.Body)
	return nil
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go http.Serve(listener, http.HandlerFunc(store))
	client, url := &http.Client{Transport: &http.Transport{}}, "http://"+listener.Addr().String()
	fmt.Println("ready")
	for range time.Tick(50 * time.Millisecond) {
		if err := relay(client, url); err != nil {
			log.Fatal(err)
		}
	}
}
