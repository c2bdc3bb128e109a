// lld rewrites adrp+add and GOT loads to nop+adr or adrp+add and keeps the old relocation types on them. A function's
// address must be the same whether it came from such a pair, from the GOT or from data.
//
//@ arches: aarch64
//@ build: $CLANG -O2 -fPIC -ffunction-sections -fuse-ld=lld $MAIN $SRC/other.c -o prog -Wl,--emit-relocs
//@ require: ${CROSS}objdump -dr --disassemble=through_got prog > code; grep -qw adr code; grep -q LD64_GOT code
//@ hot: main through_got halve distant_cell

#include <stdio.h>

typedef long step(long);
extern step halve, negate, *const steps[], *direct(void);
extern long distant[];

/* Weak, so that the compiler does not fold the calls. */
__attribute__((weak)) step *through_got(void) { return halve; }
__attribute__((weak)) step *seldom_through_got(void) { return negate; }
__attribute__((weak)) long *distant_cell(void) { return distant; }

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0, same = 0;
    for (long i = 1; i < 1000; i++) {
        sum += through_got()(i) + distant_cell()[i % 4]++;
        if (i % rare_every == 0) {
            sum += seldom_through_got()(i) + direct()(i);
            same += (through_got() == steps[0]) + (seldom_through_got() == steps[1]) + (direct() == steps[2]);
        }
    }
    printf("%ld %ld\n", sum, same);
}
