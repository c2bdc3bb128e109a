// A fixed-address executable with position-independent objects linked in. RISC-V linkers do not relax general-dynamic
// TLS, so R_RISCV_TLS_GD_HI20 remains beside initial-exec and local-exec accesses.
//
//@ arches: riscv64
//@ build: $CC -O2 -fPIC -shared $SRC/other.c -o libother.so
//@ build: $CC -O2 -fPIC -c $SRC/dynamic.c
//@ build: $CC -O2 -fno-pie -no-pie -pthread $MAIN dynamic.o -o prog -L. -lother -Wl,-rpath,'$ORIGIN',--emit-relocs
//@ hot: work general_dynamic initial_exec local_exec
//@ instrument: --conservative-instrumentation
//@ calls: work general_dynamic 3000

#include <pthread.h>
#include <stdio.h>

extern __thread long also_in_library;
__thread long close_by = 3;
__thread long far_off[1024]; // Past the reach of a 12-bit offset from the thread pointer.

long general_dynamic(long);

__attribute__((noipa)) long initial_exec(long x) { return x % 3 ? also_in_library += x : also_in_library--; }

__attribute__((noipa)) long local_exec(long x) {
    if (x % 5)
        far_off[1000] += close_by;
    else
        close_by += far_off[x % 1024] + 1;
    return far_off[1000];
}

__attribute__((noipa)) void *work(void *seed) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += general_dynamic(i + (long)seed) + initial_exec(i) + local_exec(i);
    return (void *)sum;
}

int main(void) {
    pthread_t threads[2];
    for (long i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    printf("%ld\n", (long)work(NULL));
    for (int i = 0; i < 2; i++) {
        void *sum;
        pthread_join(threads[i], &sum);
        printf("%ld\n", (long)sum);
    }
}
