// Writes a CPU profile and a heap profile of itself.
package main

import (
	"os"
	"runtime/pprof"
)

//go:noinline
func heavy(x uint64) uint64 {
	for range 3000 {
		x = x*x + 1
	}
	return x
}

//go:noinline
func light(x uint64) uint64 {
	for range 1000 {
		x = x*x + 3
	}
	return x
}

func main() {
	cpu, _ := os.Create("go-cpu.pprof")
	pprof.StartCPUProfile(cpu)
	for i := range uint64(200000) {
		light(heavy(i))
	}
	pprof.StopCPUProfile()
	heap, _ := os.Create("go-heap.pprof")
	pprof.WriteHeapProfile(heap)
}
