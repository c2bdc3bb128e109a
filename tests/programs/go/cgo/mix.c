#include "_cgo_export.h"

__attribute__((noinline)) uintptr_t here(void) { return (uintptr_t)__builtin_return_address(0); }

// An address of C code as it runs, which Go's runtime must not take for its own.
uintptr_t address_in_c(void) { return here() + 1; }

int mix(int rounds) {
    int sum = 0;
    for (int i = 0; i < rounds; i++) sum += i % 500 == 499 ? fromC(i) % 1000 : i % 7;
    return sum;
}
