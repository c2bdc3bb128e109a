// With --no-relax lld still deletes alignment padding, but emits the relocations at their old offsets. After the first
// R_RISCV_ALIGN they describe other instructions, or other functions. The instructions are right.
//
//@ arches: riscv64
//@ build: $CLANG -O2 -fPIC -falign-functions=32 -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs,--no-relax
//@ hot: main push pop

#include <stdio.h>

long depth;
static long stack[64];

__attribute__((noinline)) void push(long x) { stack[depth++ & 63] = x; }
__attribute__((noinline)) long pop(void) { return stack[--depth & 63]; }
__attribute__((noinline)) void fold(void) { push(pop() * 3 - pop()); }
__attribute__((noinline)) void twice(void (*f)(void)) { f(), f(); }

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 1; i < 1000; i++) {
        push(i), push(i ^ 21), push(sum & 255);
        if (i % rare_every == 0)
            twice(fold);
        sum += pop();
    }
    printf("%ld %ld\n", sum, depth);
}
