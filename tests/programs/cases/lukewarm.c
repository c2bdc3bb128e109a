// Hot functions that each have a long path which runs once, and a loop that is entered by a jump.
//
//@ flags: -fno-pie -no-pie
//@ hot: main first second third spin

#include <stdio.h>

#define OPAQUE __attribute__((noipa))
#define TIMES_8(code) code code code code code code code code
#define STAGE(name, next)                                                                                              \
    OPAQUE long name(long i) {                                                                                         \
        if (i == 77) {                                                                                                 \
            TIMES_8(TIMES_8(sink = sink * 3 + 1;))                                                                     \
            return 1;                                                                                                  \
        }                                                                                                              \
        return next + 1;                                                                                               \
    }

static volatile unsigned long sink;

STAGE(third, i * 3)
STAGE(second, third(i + 1))
STAGE(first, second(i + 1))

OPAQUE void spin(long count) {
    do
        sink += count * 7 + (sink >> 3);
    while (--count);
}

int main(void) {
    long sum = 0;
    for (long i = 0; i < 5000000; i++)
        sum += first(i);
    spin(1000);
    printf("%ld %lx\n", sum, sink);
}
