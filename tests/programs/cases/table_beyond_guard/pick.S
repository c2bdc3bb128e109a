#if defined __x86_64__
#define DISPATCH lea .Ltable(%rip), %rdx; movslq (%rdx, %rdi, 4), %rdi; add %rdx, %rdi; jmp *%rdi
#define RETURN_PLUS(n) lea n(%rsi), %rax; ret
#define RETURN_MIDDLE lea .Lmiddle(%rip), %rax; ret
#elif defined __aarch64__
#define DISPATCH adrp x2, .Ltable; add x2, x2, :lo12:.Ltable; ldrsw x0, [x2, x0, lsl 2]; add x0, x2, x0; br x0
#define RETURN_PLUS(n) add x0, x1, n; ret
#define RETURN_MIDDLE adrp x0, .Lmiddle; add x0, x0, :lo12:.Lmiddle; ret
#else
#define DISPATCH lla a2, .Ltable; slli a0, a0, 2; add a0, a0, a2; lw a0, 0(a0); add a0, a0, a2; jr a0
#define RETURN_PLUS(n) addi a0, a1, n; ret
#define RETURN_MIDDLE lla a0, .Lmiddle; ret
#endif

        .text
        .globl pick, middle
        .type pick, %function
pick:   .cfi_startproc
        DISPATCH
.L0:    RETURN_PLUS(3)
.L1:    RETURN_PLUS(50)
.L2:    RETURN_PLUS(700)
.L3:    RETURN_PLUS(1100)
        .cfi_endproc
        .size pick, . - pick

        .type middle, %function
middle: .cfi_startproc
        RETURN_MIDDLE
        .cfi_endproc
        .size middle, . - middle

        .section .rodata
        .balign 4
.Ltable:
        .4byte .L0 - .Ltable, .L1 - .Ltable
.Lmiddle:
        .4byte .L2 - .Ltable, .L3 - .Ltable

        .section .note.GNU-stack, "", %progbits
