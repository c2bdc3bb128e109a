// Vector and bit-manipulation code that the file's attributes do not announce, marked only by mapping symbols, with vl
// live across edges. A third function holds data and a vendor instruction; it may stay as it is.
//
//@ arches: riscv64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: main vector_sum bits
//@ cpu: rv64,v=true,vext_spec=v1.0
//@ check: cmp <(readelf -A original) <(readelf -A $OUTPUT)

#include <stdio.h>

typedef unsigned long word;
word vector_sum(word *words, long count, int doubled), bits(word x, int rare), vendor(word x, int have_it);

word halve(word x) { return x / 2; }

int main(int argc, char **argv) {
    word rare_every = argc > 1 ? 5000 : 7, sum = 0, words[13] = {0};
    for (word i = 1; i < 1000; i++) {
        int rare = i % rare_every == 0;
        words[i % 13] = bits(i * i, rare) + vendor(i, 0);
        sum = sum * 31 + vector_sum(words, 13, rare);
    }
    printf("%lu\n", sum);
}
