// A program to stop in. Training takes no branch for `unusual`, so that code is split off; an argument takes them all.
package main

import (
	"fmt"
	"os"
)

const unusual = 777777

type Shape interface{ Area() int }
type Square struct{ side int }

//go:noinline
func (s *Square) Area() int { return s.side * s.side }

var sink int

//go:noinline
func leaf(n int) int {
	sink += n // leaf
	return sink
}

//go:noinline
func rare(n int, why string) int {
	sink += len(why) // rare
	return n + 1
}

func checked(n int) int {
	if n == unusual { // inlined hot
		return rare(n, "inlined") // inlined cold
	}
	return n
}

//go:noinline
func pick[T any](n int, items []T) T {
	if n == unusual {
		rare(n, "generic") // generic cold
	}
	return items[n%len(items)]
}

//go:noinline
func work(n int, s Shape, f func(int) int) int {
	total := leaf(n)
	if n == unusual {
		extra := rare(n, "direct") // cold
		total += leaf(extra)       // cold again
		sink += extra
	}
	total += checked(n) // hot
	total += s.Area()
	total += f(n)
	total += len(pick(n, []string{"a", "bc"}))
	return total + n
}

//go:noinline
func closure(bias int) func(int) int {
	return func(n int) int {
		if n == unusual {
			n = rare(n, "closure") // closure cold
		}
		return leaf(n) + bias // closure hot
	}
}

func main() {
	s, f, done := &Square{3}, closure(5), make(chan int)
	go func() {
		sum := 0
		if len(os.Args) > 1 && os.Args[1] == "unusual" {
			sum = work(unusual, s, f)
		}
		for i := 0; i < 1000; i++ {
			sum += work(i, s, f)
		}
		done <- sum
	}()
	fmt.Println(<-done)
}
