// Instructions that are longer than they need to be, as assemblers and linkers leave them.
//@ arches: x86_64
//@ hot: main wasteful
#include <stdio.h>

__attribute__((noipa)) long callee(long x) { return x % 3 ? x * 7 : x / 3; }
long wasteful(const long *values);
__asm__(".text\n.type wasteful, @function\nwasteful: .cfi_startproc\n"
        "sub $8, %rsp\n.cfi_adjust_cfa_offset 8\n"
        "{disp32} mov 8(%rdi), %rdi\n"
        "movabs $0xf000, %rax\n"
        "add %rax, %rdi\n"
        ".byte 0x48, 0x81, 0xc7; .4byte 5\n" // add $5, %rdi
        ".byte 0x67; call callee\n" // addr32
        "add $8, %rsp\n.cfi_adjust_cfa_offset -8\n"
        "ret\n.cfi_endproc\n.size wasteful, . - wasteful");

int main(void) {
    long values[2] = {0, 0};
    for (int i = 0; i < 100; i++)
        values[1] = wasteful(values) % 100000;
    printf("%ld\n", values[1]);
}
