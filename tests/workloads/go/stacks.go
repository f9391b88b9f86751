// For each line of input, prints a sum from goroutines that allocate while their stacks grow and move.
// Moving a stack is what makes a return probe fatal to Go.
package main

import (
	"bufio"
	"fmt"
	"os"
)

var last []byte

func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	block := make([]byte, 100+depth%500*70)
	if depth == 1 {
		last = block
	}
	return len(block) + len(fmt.Sprint(depth)) + descend(depth-1)
}

func main() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		sums, sum := make(chan int), 0
		for index := 0; index < 8; index++ {
			go func(depth int) { sums <- descend(depth) }(70 * index)
		}
		for index := 0; index < 8; index++ {
			sum += <-sums
		}
		fmt.Printf("sum=%d\n", sum)
	}
}
