// Return addresses are signed, and the unwinder learns that from a CFI opcode that toggles. Exceptions leave from cold
// blocks, some before the frame is signed and some after, so each fragment must start in the right state.
//
//@ arches: aarch64
//@ flags: -mbranch-protection=pac-ret
//@ hot: main inner middle

#include <cstdio>
#include <cstdlib>

static long cleaned;
struct Guard {
    long weight;
    ~Guard() { cleaned += weight; }
};

extern "C" {
__attribute__((noipa)) long leaf(long x, long rare_every) {
    if (x % (rare_every * 3) == 0)
        throw int(x);
    return x * 5;
}

// Shrink-wrapped: the first exit never signs.
__attribute__((noipa)) long inner(long x, long rare_every) {
    if (x & 1)
        return x + 2;
    long y = leaf(x, rare_every);
    if (x % rare_every == 0)
        throw y;
    return x & 2 ? y - 1 : leaf(y + 1, 1 << 20);
}

__attribute__((noipa)) long middle(long x, long rare_every) {
    Guard guard{x};
    try {
        return inner(x, rare_every) + 1;
    } catch (long y) {
        if (y & 4)
            throw;
        return -y;
    }
}
}

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 37, sum = 0;
    for (long i = 1; i < 1000; i++) {
        try {
            sum += middle(i, rare_every);
        } catch (int x) {
            sum ^= x;
        } catch (long y) {
            sum -= 3 * y;
        }
    }
    printf("%ld %ld\n", sum, cleaned);
}
