// Leaves that only jump and return. A copy of one could be empty, and then nothing would stand for the call.
//
//@ hot: main
//@ optimize: -inline-all

#include <stdio.h>

#if defined(__x86_64__)
#define JUMP "jmp "
#define WORK "mov $7, %eax\n"
#elif defined(__aarch64__)
#define JUMP "b "
#define WORK "mov w0, 7\n"
#else
#define JUMP "j "
#define WORK "li a0, 7\n"
#endif

#define LEAF(name, body)                                                                                               \
    int name(void);                                                                                                    \
    __asm__(".text\n.p2align 2\n.globl " #name "\n.type " #name ", %function\n" #name ":\n" body ".size " #name        \
            ", .-" #name "\n")

LEAF(one_jump, JUMP "1f\n1: ret\n");
LEAF(dead_work, JUMP "1f\n" WORK "1:" JUMP "2f\n2: ret\n");
LEAF(endless, "1:" JUMP "1b\n ret\n");
LEAF(jump_then_work, JUMP "1f\n1:" WORK "ret\n");

int main(int argc, char **argv) {
    one_jump();
    dead_work();
    if (argc > 5)
        endless();
    printf("%d\n", jump_then_work());
}
