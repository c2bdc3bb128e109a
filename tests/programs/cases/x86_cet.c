// With indirect branch tracking, every indirect target must start with endbr64 and table jumps must keep notrack. The
// program inspects its own targets, since few machines enforce this.
//
//@ arches: x86_64
//@ flags: -fcf-protection=full -Wl,-z,ibtplt,-z,ibt,-z,shstk
//@ hot: main pick twice
//@ check: readelf -n $OUTPUT | grep IBT
//@ check: ${CROSS}objdump -d --disassemble=pick $OUTPUT | grep 'notrack jmp'

#include <setjmp.h>
#include <stdio.h>

volatile long bias = 3;

long twice(long x) { return x & 64 ? x : x * 2; }

long pick(long x) {
    switch (x % 7) {
    case 0: return x + bias;
    case 1: return x * bias;
    case 2: return x - bias * 2;
    case 3: bias ^= 1; return x;
    case 4: return x / bias;
    case 5: return x << bias;
    default: return -x;
    }
}

long (*volatile targets[])(long) = {twice, pick};

__attribute__((noipa)) int is_landing_pad(const void *address) {
    const volatile unsigned char *code = address;
    return code[0] == 0xf3 && code[1] == 0x0f && code[2] == 0x1e && code[3] == 0xfa;
}

/* longjmp comes back by an indirect jump, so the compiler marks the return site of such calls. */
__attribute__((noipa, returns_twice)) int returns_to_landing_pad(void) {
    return is_landing_pad(__builtin_return_address(0));
}

int main(int argc, char **argv) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += targets[i & 1](argc > 1 ? i * 7 + i % 3 : i);
    printf("%ld %d %d\n", sum, is_landing_pad(targets[0]), is_landing_pad(targets[1]));
    printf("%d\n", returns_to_landing_pad());
}
