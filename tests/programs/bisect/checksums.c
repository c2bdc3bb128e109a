// Ordinary compiled functions whose bytes are checksummed through a pointer, which no static rule can see.
// Each argument turns one checksum on. fillers.h defines the other functions, and `run_fillers` to call them all.

#include <stdio.h>
#include <string.h>

#include "fillers.h"

// Each function that is checksummed is longer than this, and has a call within it or no call at all.
enum { CHECKED_BYTES = 48 };

long step(long x) { return x & 1 ? x * 3 : x / 2; }

unsigned long checksum(long (*function)(long)) {
    const unsigned char *bytes = (const unsigned char *)function;
    unsigned long sum = 0;
    for (int i = 0; i < CHECKED_BYTES; i++)
        sum = sum * 31 + bytes[i];
    return sum;
}

long first(long x) { return checksum(first) + step(x) * step(x + 1) - step(x + 2); }

static long second(long x) { return checksum(second) - step(x) * step(x + 3) + step(x + 4); }

// This never runs, so it is in no profile. It changes only if its calls are pointed at the new `step`.
long dormant(long x) { return step(x) + step(x + 5) * step(x + 6) - step(x + 7); }

// This never runs and calls nothing, so only instrumenting changes it.
long idle(long x) {
    for (long i = 0; i < 9; i++)
        x = x * x + i * (x >> 3) - (x & 5 ? i : 7);
    return x;
}

long tally(long x) { return x + 1; }

int main(int argc, char **argv) {
    long sum = run_fillers(0);
    for (int i = 0; i < 100; i++)
        sum += step(tally(i));
    printf("%ld\n", sum);
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "first"))
            printf("%ld\n", first(i));
        if (!strcmp(argv[i], "second"))
            printf("%ld\n", second(i));
        if (!strcmp(argv[i], "dormant"))
            printf("%lu\n", checksum(dormant));
        if (!strcmp(argv[i], "idle"))
            printf("%lu\n", checksum(idle));
    }
}
