// An auipc and its %pcrel_lo users need not be neighbours. Here pairs interleave, sit in different blocks, come in
// reverse address order and share one auipc, for data, GOT and TLS references.
//
//@ arches: riscv64
//@ build: $CC -O2 $MAIN $SRC/pairs.s -o prog -Wl,--emit-relocs
//@ hot: shared_hi interleaved lo_before_hi tls_across_blocks

#include <stdio.h>

long counter = 1, scale = 3, bias = 10, weights[] = {2, 3, 5, 7, 11};
__thread long per_thread = 40;

long shared_hi(long), interleaved(long), lo_before_hi(long), tls_across_blocks(long);

long finish(long x) { return x - 1; }

int main(int argc, char **argv) {
    long sums[4] = {0};
    for (long i = 0; i < 300; i += argc) {
        sums[0] += shared_hi(i);
        sums[1] += interleaved(i);
        sums[2] += lo_before_hi(i);
        sums[3] += tls_across_blocks(i);
    }
    printf("%ld %ld %ld %ld %ld %ld\n", sums[0], sums[1], sums[2], sums[3], counter, per_thread);
}
