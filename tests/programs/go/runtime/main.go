// Prints what a program can see of Go's runtime. With an argument it takes only the usual paths, so that the others are
// cold code in a build that was trained on it.
package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"
)

var isTraining = len(os.Args) > 1

type node struct {
	left, right *node
	value       int
}

type shape interface{ Area() int }
type square struct{ side int }
type registry map[string]int
type action func() int

//go:noinline
func (s square) Area() int { return s.side*s.side + entryOf(square.Area) }

//go:noinline
func (r registry) Area() int { return len(r) + entryOf(registry.Area) }

//go:noinline
func (a action) Area() int { return a() + entryOf(action.Area) }

// entryOf gives 0 if the entry that the runtime knows for its caller is the address of `function`.
//
//go:noinline
func entryOf(function any) int {
	pc, _, _, _ := runtime.Caller(1)
	pointer := reflect.ValueOf(function).Pointer()
	if runtime.FuncForPC(pc).Entry() != pointer || runtime.FuncForPC(pointer).Entry() != pointer {
		return 1000
	}
	return 0
}

// frames describes its callers, inlined ones too.
//
//go:noinline
func frames() string {
	pcs := make([]uintptr, 8)
	all, text := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs)]), ""
	for more := true; more; {
		var frame runtime.Frame
		if frame, more = all.Next(); strings.HasPrefix(frame.Function, "main.") {
			text += fmt.Sprintf(" %s@%s:%d", frame.Function, filepath.Base(frame.File), frame.Line)
		}
	}
	return text
}

func inner() string { return frames() }
func outer() string { return inner() }

//go:noinline
func step(i int) int {
	if i < 0 {
		fmt.Println("cold:", outer(), entryOf(step))
		return -1
	}
	switch i % 11 {
	case 0:
		return i * 3
	case 1:
		return i + 7
	case 2:
		return i ^ 0x55
	case 3:
		return i >> 1
	case 4:
		return i * i % 1009
	case 5:
		return -i
	case 6:
		return i / 3
	case 7:
		return i &^ 9
	case 8:
		return 12
	}
	return 1
}

// Each comparison leaves its flags live across a branch.
//
//go:noinline
func order(a, b float64) int {
	switch {
	case a == b:
		return 0
	case a < b:
		return -1
	case a != b && a > b:
		return 1
	}
	return 2
}

// grow keeps a pointer into its frame while the stack is moved, and one to the heap while that is collected.
//
//go:noinline
func grow(depth int, total *int) *node {
	var local [40]int
	local[depth%40] = depth
	kept := &node{value: depth}
	if depth > 0 {
		kept.left = grow(depth-1, &local[0])
	} else if !isTraining {
		runtime.GC()
		kept.right = &node{value: len(frames())}
	}
	*total += local[0]%1000 + kept.value
	return kept
}

//go:noinline
func guarded(what int, list []int, pointer *node) (result string) {
	kept := &node{value: what}
	defer func() {
		if cause := recover(); cause != nil {
			runtime.GC()
			result = fmt.Sprint(cause, " ", kept.value, frames())
		}
	}()
	switch what {
	case 1:
		return fmt.Sprint(list[len(list)+what])
	case 2:
		return fmt.Sprint(pointer.value)
	case 3:
		return fmt.Sprint(what / len(list[:0]))
	}
	return "calm"
}

// Calls that are deferred in a loop go through the runtime's list.
//
//go:noinline
func listed(count int) (sum int) {
	for i := range count {
		defer func() { sum += i; recover() }()
	}
	if !isTraining {
		panic("listed")
	}
	return 0
}

var stop atomic.Bool

//go:noinline
func spin() {
	for !stop.Load() {
	}
}

//go:noinline
func spinForever() {
	for {
	}
}

// The collector can stop these loops only by a signal.
func preempt() {
	go spin()
	go spinForever()
	time.Sleep(5 * time.Millisecond)
	runtime.GC()
	stop.Store(true)
}

func goroutines() string {
	started, parked := make(chan bool), make(chan bool)
	go func() { started <- true; <-parked }()
	<-started
	var text bytes.Buffer
	pprof.Lookup("goroutine").WriteTo(&text, 1)
	return fmt.Sprint(strings.Contains(text.String(), "main.goroutines.func1+"), strings.Contains(text.String(), "?"))
}

// sample profiles a quarter of a second of work.
func sample(path string) {
	file, _ := os.Create(path)
	pprof.StartCPUProfile(file)
	for start := time.Now(); time.Since(start) < time.Second/4; {
		for i := range 100000 {
			step(i)
			guarded(0, nil, nil)
		}
	}
	pprof.StopCPUProfile()
}

func main() {
	if path := os.Getenv("CPU_PROFILE"); path != "" {
		sample(path)
	}
	sum := 0
	for i := range 20000 {
		sum += step(i) + order(float64(i%3), 1)
	}
	tree := grow(3000, &sum)
	fmt.Println(sum, tree.left.value, guarded(0, nil, nil), listed(4))

	for _, it := range []any{square{3}, &square{4}, registry{"a": 1}, action(func() int { return 5 })} {
		method := reflect.ValueOf(it).MethodByName("Area")
		fmt.Println(it.(shape).Area(), method.Call(nil)[0].Int(), method.Interface().(func() int)())
	}
	var closure func() int
	closure = func() int { return entryOf(closure) }
	fmt.Println(closure(), runtime.FuncForPC(reflect.ValueOf(&isTraining).Pointer()) == nil)
	if isTraining {
		return
	}

	step(-1)
	for what := range 4 {
		fmt.Println(guarded(what, []int{1}, nil))
	}
	fmt.Println(strings.Count(string(debug.Stack()), "main.go:"), goroutines())
	preempt()
	os.Exit(0)
}
