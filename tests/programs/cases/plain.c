// Nothing unusual: a loop, a call, and a path that training never takes.
//
//@ hot: main step
//@ calls: main step 1000

#include <stdio.h>

__attribute__((noinline, noipa)) long rare(long x) { return x * x - 3; }

__attribute__((noinline, noipa)) long step(long x, long rare_every) {
    if (x % rare_every == rare_every - 1)
        return rare(x) ^ 0x55;
    return x & 1 ? x * 3 : x / 2;
}

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += step(i, rare_every);
    printf("%ld\n", sum);
}
