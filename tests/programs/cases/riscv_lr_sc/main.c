// An lr/sc loop is only promised to finish if it spans at most 16 instructions, runs forward from lr to sc, and
// neither it nor its retry path touches memory. qemu does not show that, so a test in targets.rs reads the code.
//
//@ arches: riscv64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -pthread -Wl,--emit-relocs
//@ hot: raise_to bounded_add

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

long bounded_add(long *cell, long limit);
static long tickets, limit;
static atomic_long granted, highest;

__attribute__((noipa)) void raise_to(long value) {
    long seen = 0;
    while (seen < value && !atomic_compare_exchange_strong(&highest, &seen, value))
        ;
}

static void *work(void *offset) {
    for (long i = 0; i < 1000; i++) {
        granted += bounded_add(&tickets, limit);
        raise_to(i + (long)offset);
    }
    return 0;
}

int main(int argc, char **argv) {
    limit = argc > 1 ? 100000 : 900;
    pthread_t other;
    pthread_create(&other, 0, work, (void *)5);
    work(0);
    pthread_join(other, 0);
    printf("%ld %ld %ld\n", tickets, (long)granted, (long)highest);
}
