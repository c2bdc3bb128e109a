// Assembly in the style of ISA-L inside a fixed-address executable: version records in .text under untyped and
// function symbols, jump tables in .text, dispatchers that store their choice in a data pointer, functions shorter
// than a jump, and a GCC .cold fragment.
//
//@ arches: x86_64
//@ build: nasm -f elf64 $SRC/kernels.asm -o kernels.o
//@ build: $CC -O2 -fno-pie -no-pie $MAIN kernels.o -o prog -Wl,--emit-relocs
//@ require: nm prog | grep encode.cold
//@ hot: main encode sum_words_wide

#include <stdint.h>
#include <stdio.h>

uint64_t sum_words(const uint64_t *, size_t), sum_words_base(const uint64_t *, size_t);
uint64_t fold_tail(uint64_t, size_t), apply(uint64_t, size_t);
uint64_t zero(uint64_t), same(uint64_t), low_byte(uint64_t);
void nothing(void);

extern const uint32_t sum_words_version __attribute__((aligned(1)));
extern const uint32_t sum_words_wide_version __attribute__((aligned(1)));
extern const uint32_t fold_tail_version __attribute__((aligned(1)));
extern const uint32_t low_byte_version __attribute__((aligned(1)));

uint64_t (*volatile tiny[])(uint64_t) = {zero, same, low_byte};
static uint64_t words[32], repairs;

__attribute__((cold, noipa)) void repair(size_t at) { repairs += at; }

__attribute__((noipa)) uint64_t encode(uint64_t state, size_t round, size_t fault_every) {
    words[round % 32] = state;
    if (round % fault_every == fault_every - 1) {
        repair(round);
        state ^= sum_words_base(words, 32);
    }
    nothing();
    state += sum_words(words, round % 33) + tiny[round % 3](state);
    return apply(fold_tail(state, round % 4), round % 3);
}

int main(int argc, char **argv) {
    size_t fault_every = argc > 1 ? 1000000 : 37;
    uint64_t state = 1;
    for (size_t round = 0; round < 1000; round++)
        state = encode(state, round, fault_every);
    printf("%016lx %lu\n", state, repairs);
    printf("%08x %08x %08x %08x\n", sum_words_version, sum_words_wide_version, fold_tail_version, low_byte_version);
}
