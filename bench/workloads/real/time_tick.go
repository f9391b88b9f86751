// Hands jobs to a worker, and logs a reminder now and then while a job is not done.
package main

import (
	"fmt"
	"log"
	"time"
)

const jobsPerTick = 40

func work(jobs <-chan int, prices chan<- string) {
	for job := range jobs {
		prices <- fmt.Sprintf("%d.%02d", job/100, job%100)
	}
}

func await(job int, prices <-chan string) string {
	reminders := time.Tick(10 * time.Minute) // leaks here
	for {
		select {
		case price := <-prices:
			return price
		case <-reminders:
			log.Printf("job %d is not done", job)
		}
	}
}

func main() {
	jobs, prices := make(chan int), make(chan string)
	go work(jobs, prices)
	fmt.Println("ready")
	job := 0
	for range time.Tick(50 * time.Millisecond) {
		for last := job + jobsPerTick; job < last; job++ {
			jobs <- job
			await(job, prices)
		}
	}
}
