// Go calls C, which calls back into Go, where the stack grows and is collected.
package main

/*
#include <stdint.h>
int mix(int rounds);
uintptr_t address_in_c(void);
*/
import "C"

import (
	"fmt"
	"runtime"
)

//go:noinline
func depth(n int) int {
	var pad [50]int
	if n == 0 {
		runtime.GC()
		return pad[0]
	}
	pad[n%50] = n
	return depth(n-1) + pad[n%50]
}

//export fromC
func fromC(n C.int) C.int { return C.int(depth(int(n))) }

func main() {
	fmt.Println(C.mix(2000), runtime.FuncForPC(uintptr(C.address_in_c())) == nil)
}
