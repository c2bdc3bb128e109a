// Two releases of one program. Its argument is how many milliseconds to work for, and a negative one crashes release 2.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noipa))

static int *volatile nowhere;
static volatile unsigned long sink;

KEPT unsigned long parse(unsigned long x) {
    for (int i = 0; i < 100; i++)
        x = x & 1 ? x * x + 3 : x / 7 + i;
    return x;
}

KEPT unsigned long serve(unsigned long x, int budget) {
#if RELEASE == 2
    if (budget < 0)
        x += *nowhere; // The crash.
#endif
    for (int i = 0; i < 100; i++)
        x = x % 1009 ? x * x + 1 : x + budget;
    return parse(x) + 1;
}

// Unless the compiler sets its call aside, samples cannot show that it never runs.
__attribute__((cold)) KEPT void idle(void) { puts("idle"); }

int main(int argc, char **argv) {
    int budget = argc > 1 ? atoi(argv[1]) : 0;
    do
        for (int i = 0; i < 1000; i++)
            sink += serve(i, budget);
    while (clock() < budget * (CLOCKS_PER_SEC / 1000));
    if (!budget)
        idle();
}
