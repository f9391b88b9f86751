// Linking a reader of profiles turns the runtime's own sampling on.
package main

import _ "net/http/pprof"
