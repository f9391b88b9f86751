// Leaks blocks of C's malloc, from Go.
package main

/*
#include <stdlib.h>
#include <string.h>
*/
import "C"

import (
	"fmt"
	"strings"
	"time"
)

var text = strings.Repeat("x", 2000)

//go:noinline
func measure() C.size_t {
	return C.strlen(C.CString(text)) // leaks here
}

func main() {
	fmt.Println("ready")
	for range time.Tick(5 * time.Millisecond) {
		measure()
	}
}
