// Four threads hammer the same direct and indirect call sites. No count may be lost.
//
//@ flags: -pthread
//@ hot: worker direct even odd
//@ calls: worker direct 1200000
//@ calls: worker even 600000
//@ calls: worker odd 600000

#include <pthread.h>
#include <stdio.h>

static pthread_barrier_t start;

__attribute__((noipa)) unsigned long direct(unsigned long x) { return x & 8 ? x + 3 : x * 5; }
unsigned long even(unsigned long x) { return x ^ x >> 9; }
unsigned long odd(unsigned long x) { return x * 11 + 1; }
unsigned long (*volatile steps[])(unsigned long) = {even, odd};

void *worker(void *seed) {
    unsigned long x = (unsigned long)seed;
    pthread_barrier_wait(&start);
    for (int i = 0; i < 300000; i++)
        x = steps[i & 1](direct(x));
    return (void *)x;
}

int main(void) {
    pthread_t threads[4];
    pthread_barrier_init(&start, NULL, 4);
    for (long i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, worker, (void *)(i + 1));
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(threads[i], &result);
        printf("%p\n", result);
    }
}
