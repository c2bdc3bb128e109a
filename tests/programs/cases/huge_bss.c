// New code goes above 200 MiB of .bss. The array must stay zero, and the file must not grow by the size of the gap.
//
//@ hot: main touch
//@ check: test $(stat -c %s $OUTPUT) -lt $((16 << 20))

#include <stdio.h>

unsigned char arena[200 << 20];

__attribute__((noipa)) long from_the_top(long offset) { return arena[sizeof arena - 1 - offset]++; }

__attribute__((noipa)) long touch(long i, int rare) {
    if (rare && i % 10 == 0)
        return from_the_top(i % 30) * 100;
    return arena[i % 100 << 21]++;
}

int main(int argc, char **argv) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += touch(i, argc == 1);
    printf("%ld\n", sum);
}
