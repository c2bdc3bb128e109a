// A branch skips the lock prefix while there is one thread, as glibc's atomics do, so two instructions overlap.
// Nothing may come between the prefix and the rest.
//
//@ arches: x86_64
//@ flags: -pthread
//@ hot: main bump

#include <pthread.h>
#include <stdio.h>

static int threaded;
static long counter;

__attribute__((noipa)) void bump(long by) {
    __asm__ volatile("cmpl $0, %2\n"
                     "je 1f\n"
                     "lock\n"
                     "1: addq %1, %0"
                     : "+m"(counter) : "r"(by), "m"(threaded) : "cc");
}

static void *count(void *by) {
    for (int i = 0; i < 200000; i++)
        bump((long)by);
    return NULL;
}

int main(int argc, char **argv) {
    count((void *)1);
    if (argc == 1) {
        pthread_t other;
        threaded = 1;
        pthread_create(&other, NULL, count, (void *)1000);
        count((void *)3);
        pthread_join(other, NULL);
    }
    printf("%ld\n", counter);
}
