// An unrelaxed call is two instructions, auipc and jalr. Instrumentation tends to name it by the first and branch
// sampling by the second. Both names must be accepted and must mean the same.
//
//@ arches: riscv64
//@ build: $CXX -O2 -mno-relax $MAIN -o prog -Wl,--no-relax,--emit-relocs
//@ hot: main fill forward is_temporary
//@ calls: main fill 200
//@ calls: fill is_temporary 200
//@ calls: fill forward 150
//@ calls: forward reserve 150

#include <cstdio>

#define STAYS extern "C" __attribute__((noipa))

static long unlatched;

struct Latch {
    ~Latch() { unlatched++; }
};

STAYS bool is_temporary(long space) { return space % 4 == 0; }

STAYS long reserve(long pages) {
    if (pages % 50 == 1)
        throw pages;
    return pages * 8;
}

// A tail call: auipc t1, then jalr with no link register.
STAYS long forward(long space) { return reserve(space + 2); }

// Both calls have a landing pad.
STAYS long fill(long space) {
    Latch latch;
    if (is_temporary(space))
        return 1;
    return forward(space) + 3;
}

int main() {
    long sum = 0;
    for (long space = 0; space < 200; space++) {
        try {
            sum += fill(space);
        } catch (long pages) {
            sum -= pages;
        }
    }
    std::printf("%ld %ld\n", sum, unlatched);
}
