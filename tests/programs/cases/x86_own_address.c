// A function reads its own address with `call` and `pop`, and finds data by it. Moving it would lose the data.
//
//@ arches: x86_64
//@ hot: main

#include <stdio.h>

long own_address(long index);

__asm__(".pushsection .text\n"
        ".globl own_address\n"
        ".type own_address, @function\n"
        "own_address:\n"
        "    call 1f\n"
        "1:  pop %rax\n"
        "    movzbl primes - 1b(%rax, %rdi), %eax\n"
        "    ret\n"
        ".size own_address, . - own_address\n"
        ".type primes, @object\n"
        "primes: .byte 2, 3, 5, 7, 11, 13, 17, 19\n"
        ".size primes, . - primes\n"
        ".popsection");

int main(void) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += own_address(i % 8) * i;
    printf("%ld\n", sum);
}
