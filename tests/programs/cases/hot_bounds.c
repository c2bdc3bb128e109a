// A program that looks for its hot code, as one that remaps it would. It reports on stderr what it finds.
//
//@ hot: main work

#include <stdio.h>

extern char __hot_start[] __attribute__((weak)), __hot_end[] __attribute__((weak));
char *volatile stored[] = {__hot_start, __hot_end};
static void *volatile inside;

__attribute__((noipa)) void mark(void) { inside = __builtin_return_address(0); }

__attribute__((noipa)) long work(long x) {
    mark();
    return x * x + 1;
}

__attribute__((noipa, section(".mover"))) long mover(long x) { return x ^ 5; }

__attribute__((noipa)) void report(void) {
    char *volatile start = __hot_start, *volatile end = __hot_end;
    const char *found = !start && !end ? "null" : start < (char *)inside && (char *)inside < end ? "enclosed" : "wrong";
    fprintf(stderr, "%s %s\n", found, stored[0] == start && stored[1] == end ? "consistent" : "inconsistent");
}

int main(void) {
    long sum = 0;
    for (long i = 0; i < 100; i++)
        sum += mover(work(i));
    report();
    printf("%ld\n", sum);
}
