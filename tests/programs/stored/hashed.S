// A loop with a call, in fixed instructions, so that its hashes depend on no compiler.
    .text
    .globl entry, leaf
    .type entry, %function
    .type leaf, %function
entry:
#if defined __x86_64__
    mov $9, %ebx
1:  call leaf
    add 8(%rsp), %rax
    dec %ebx
    jnz 1b
#elif defined __aarch64__
    mov x19, 9
1:  bl leaf
    ldr x0, [sp, 8]
    subs x19, x19, 1
    b.ne 1b
#else
    li s1, 9
1:  jal leaf
    ld a0, 8(sp)
    addi s1, s1, -1
    bnez s1, 1b
#endif
    ret
    .size entry, . - entry
leaf:
    ret
    .size leaf, . - leaf
