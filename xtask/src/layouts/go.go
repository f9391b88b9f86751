// Prints the layout of the runtime that it is built with, from its own debug information.
package main

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"log"
	"runtime"
	"strings"
)

// A path gives an offset, and a type alone its size.
var fields = map[string]string{
	"module_text":      "moduledata.text",
	"module_data":      "moduledata.data",
	"module_bss":       "moduledata.bss",
	"module_functions": "moduledata.gofunc",
	"stats":            "mstats.heapStats",
	"collections":      "mstats.numgc",
	"pauses":           "mstats.pause_total_ns",
	"stats_bytes":      "heapStatsDelta",
	"stats_heap":       "heapStatsDelta.inHeap",
	"stats_stacks":     "heapStatsDelta.inStacks",
	"stats_large":      "heapStatsDelta.largeAlloc",
	"stats_small":      "heapStatsDelta.smallAllocCount",
	"marked":           "gcControllerState.heapMarked",
	"arena_spans":      "heapArena.spans",
	"span_start":       "mspan.startAddr",
	"span_pages":       "mspan.npages",
	"span_next_slot":   "mspan.freeindex",
	"span_slots":       "mspan.nelems",
	"span_cache":       "mspan.allocCache",
	"span_bits":        "mspan.allocBits",
	"span_generation":  "mspan.sweepgen",
	"span_class":       "mspan.spanclass",
	"span_state":       "mspan.state",
	"span_slot_bytes":  "mspan.elemsize",
	"g_bytes":          "g",
	"g_thread":         "g.m",
	"g_sp":             "g.sched.sp",
	"g_pc":             "g.sched.pc",
	"g_bp":             "g.sched.bp",
	"g_status":         "g.atomicstatus",
	"g_id":             "g.goid",
	"g_started_at":     "g.gopc",
	"m_goroutine":      "m.curg",
}

func structOf(it dwarf.Type) *dwarf.StructType {
	if named, ok := it.(*dwarf.TypedefType); ok {
		return structOf(named.Type)
	}
	return it.(*dwarf.StructType)
}

func offset(within dwarf.Type, path []string) int64 {
	if len(path) == 0 {
		return 0
	}
	for _, field := range structOf(within).Field {
		if field.Name == path[0] {
			return field.ByteOffset + offset(field.Type, path[1:])
		}
	}
	log.Fatalf("%s has no field %s", within, path[0])
	return 0
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	data := must(must(elf.Open("/proc/self/exe")).DWARF())
	types, entries := map[string]dwarf.Offset{}, data.Reader()
	for entry := must(entries.Next()); entry != nil; entry = must(entries.Next()) {
		if name, ok := entry.Val(dwarf.AttrName).(string); ok && entry.Tag == dwarf.TagStructType {
			types[name] = entry.Offset
		}
	}
	fmt.Println(strings.Join(strings.Split(runtime.Version()[2:], ".")[:2], "."))
	for name, text := range fields {
		path := strings.Split(text, ".")
		within := must(data.Type(types["runtime."+path[0]]))
		if len(path) == 1 {
			fmt.Println(name, within.Size())
		} else {
			fmt.Println(name, offset(within, path[1:]))
		}
	}
}
