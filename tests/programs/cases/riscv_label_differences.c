// A switch table holds label-minus-table words and a computed goto holds label-minus-label words. Each word has a pair
// of relocations, ADD32 and SUB32, and in the second table both labels move.
//
//@ arches: riscv64
//@ flags: -fpie -pie
//@ require: readelf -rW prog > relocations; grep -q SUB32 relocations
//@ hot: dispatch threaded

#include <stdio.h>

__attribute__((noipa)) long helper(long x) { return x * x % 1009; }

__attribute__((noipa)) long dispatch(long op, long x) {
    switch (op) {
    case 0: return x + 3;
    case 1: return helper(x) + 1;
    case 2: return x ^ x >> 3;
    case 3: return helper(x + 1) * 2;
    case 4: return x / 7;
    case 5: return -x;
    }
    return 1;
}

__attribute__((noipa)) long threaded(const char *ops, long x) {
    static const int distance[] = {&&add - &&flip, &&call - &&flip, 0, &&shift - &&flip, &&end - &&flip};
#define NEXT goto *(&&flip + distance[(int)*ops++])
    NEXT;
add: x += 7; NEXT;
call: x = helper(x); NEXT;
flip: x ^= 0x155; NEXT;
shift: x = x << 1 & 0xffff; NEXT;
end: return x;
}

int main(int argc, char **argv) {
    long kinds = argc > 1 ? 2 : 7, sum = 0;
    char ops[21] = {[20] = 4};
    for (long i = 0; i < 300; i++) {
        ops[i % 20] = i % kinds % 4;
        sum += dispatch(i % kinds, i) + threaded(ops, i);
    }
    printf("%ld\n", sum);
}
