// Counters go on edges where the whole red zone, the carry and overflow flags and every scratch register are live,
// in a function that also makes calls on another path.
//
//@ arches: x86_64
//@ flags: $SRC/edges.s
//@ hot: spill classify hand_over

#include <limits.h>
#include <stdio.h>

long spill(long x), classify(long a, long b), hand_over(long x);

__attribute__((noipa)) long slow_path(long x) { return x * 1000; }

int main(void) {
    static const long edge[] = {LONG_MIN, -5, -1, 0, 1, 3, 7, LONG_MAX};
    unsigned long spills = 0, classes = 0, handed = 0;
    for (long i = 0; i < 640; i++) {
        spills = spills * 3 + spill(i);
        classes = classes * 7 + classify(edge[i & 7], edge[i >> 3 & 7]);
        handed = handed * 5 + hand_over(i);
    }
    printf("%lx %lx %lx\n", spills, classes, handed);
}
