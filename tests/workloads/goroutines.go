// For each line of input, keeps 16 MiB more, and prints a sum from goroutines whose stacks grow.
// Moving a stack is what makes a return probe fatal to Go.
package main

import (
	"bufio"
	"fmt"
	"os"
)

var kept [][]byte

//go:noinline
func remember() {
	block := make([]byte, 1<<20)
	for index := range block {
		block[index] = 1
	}
	kept = append(kept, block)
}

func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return len(fmt.Sprint(depth)) + descend(depth-1)
}

func main() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		sums, sum := make(chan int), 0
		for index := 0; index < 16; index++ {
			remember()
			go func(depth int) { sums <- descend(depth) }(1000 * index)
		}
		for index := 0; index < 16; index++ {
			sum += <-sums
		}
		fmt.Printf("sum=%d\n", sum)
	}
}
