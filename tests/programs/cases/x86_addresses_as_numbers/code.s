        .text
        .globl base, read_near_base, wait_for_signal, wait_begin, wait_end, wait_cancel, probe, recovery

        .p2align 4
        .type base, @function
base:   mov $1, %eax
        ret
        .size base, . - base

        .p2align 4
        .type read_near_base, @function
read_near_base:
        lea base(%rip), %rdx
        test %edi, %edi
        jns 1f
        ret
1:      mov .Lanswer - base(%rdx), %eax
        ret
        .size read_near_base, . - read_near_base

        .type probe, @function
probe:  mov $-1, %eax
.Lload: mov (%rdi), %eax
.Lgo_on:
        and $1, %esi
        lea .Ltable(%rip), %rdx
        movslq (%rdx, %rsi, 4), %rsi
        add %rdx, %rsi
        jmp *%rsi
.Lodd:  add $8, %eax
.Leven: ret
        .size probe, . - probe

# kill(getpid(), SIGUSR1), with no size and with global labels, as musl writes its cancellation points.
        .type wait_for_signal, @function
wait_for_signal:
wait_begin:
        mov $39, %eax
        syscall
        mov %eax, %edi
        mov $10, %esi
        mov $62, %eax
        syscall
        add $1, %eax
wait_end:
        ret
wait_cancel:
        mov $-125, %eax
        ret

        .section .rodata
.Lanswer:
        .long 42
.Ltable:
        .long .Leven - .Ltable, .Lodd - .Ltable

        .section .data.rel.ro, "aw"
        .balign 8
recovery:
        .quad .Lload, .Lgo_on

        .section .note.GNU-stack, "", @progbits
