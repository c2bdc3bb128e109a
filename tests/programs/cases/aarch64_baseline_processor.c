// The input runs on an Armv8.0 processor, so the output must. Counters that two threads share may not assume the
// atomic instructions of Armv8.1, and must not lose counts without them.
//
//@ arches: aarch64
//@ flags: -march=armv8-a -pthread
//@ hot: work step
//@ cpu: cortex-a72
//@ calls: work step 200000

#include <pthread.h>
#include <stdio.h>

__attribute__((noipa)) long step(long x) { return x & 1 ? x * 3 : x / 2; }

__attribute__((noipa)) void *work(void *sum) {
    for (long i = 0; i < 100000; i++)
        *(long *)sum += step(i);
    return 0;
}

int main(void) {
    long here = 0, there = 1;
    pthread_t other;
    pthread_create(&other, 0, work, &there);
    work(&here);
    pthread_join(other, 0);
    printf("%ld %ld\n", here, there);
}
