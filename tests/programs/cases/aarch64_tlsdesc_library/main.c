// A shared library reaches thread-local data through descriptors. The blr there is no ordinary call: the compiler
// keeps integer and vector values in caller-saved registers across it, and indirect-call profiling must too.
//
//@ arches: aarch64
//@ build: $CC -O2 -fPIC -shared -mtls-dialect=desc $SRC/tally.c -o libtally.so -Wl,--emit-relocs
//@ build: $CC -O2 $MAIN -o prog -pthread -L. -ltally -Wl,-rpath,'$ORIGIN'
//@ target: libtally.so
//@ hot: tally

#include <pthread.h>
#include <stdio.h>

double tally(long, long, long, long, long, long rare, double, double);
static long rare_every;

static void *work(void *out) {
    for (long i = 1; i < 1000; i++)
        *(double *)out += tally(i, i + 1, i * 3, 7, i / 2, i % rare_every == 0, i * 0.5, 0.25);
    return 0;
}

int main(int argc, char **argv) {
    rare_every = argc > 1 ? 5000 : 7;
    double here = 0, there = 1;
    pthread_t other;
    pthread_create(&other, 0, work, &there);
    work(&here);
    pthread_join(other, 0);
    printf("%.2f %.2f\n", here, there);
}
