// With linker relaxation, a ULEB128 label difference is a pair of R_RISCV_SET_ULEB128 and R_RISCV_SUB_ULEB128
// relocations. Recent GCC writes exception tables that way, as guarded.s does.
//
//@ arches: riscv64
//@ build: $CLANGXX -O2 -g -mrelax $MAIN $SRC/guarded.s -o prog -fuse-ld=lld -Wl,--emit-relocs
//@ require: readelf -rW prog | grep -E 'SET_ULEB128|unrecognized: 3c'
//@ hot: main guarded fetch
//@ instrument: -riscv-uleb128-reloc=false --conservative-instrumentation

#include <cstdio>
#include <cstdlib>

static long released, period;

extern "C" {
long guarded(long row);

void release(long weight) { released += weight; }

long fetch(long row) {
    if (row % period == period - 1)
        throw row;
    return row * 2;
}
}

int main(int argc, char **argv) {
    period = argc > 1 ? 1000 : 13;
    long sum = 0;
    for (long row = 0; row < 100; row++) {
        try {
            sum += guarded(row);
        } catch (long failed) {
            sum ^= failed;
        }
    }
    std::printf("%ld %ld\n", sum, released);
}
