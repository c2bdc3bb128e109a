// One routine starts its unwind information after its first instruction. Another holds a trap with an operand.
//@ arches: x86_64
//@ hot: checked late
#include <execinfo.h>
#include <stdio.h>

int late(int (*callback)(void));
int checked(int value);

__asm__(".text\n.globl late\n.type late, @function\nlate:\n"
        "  endbr64\n  .cfi_startproc\n  push %rbx\n  .cfi_def_cfa_offset 16\n  call *%rdi\n"
        "  pop %rbx\n  .cfi_def_cfa_offset 8\n  ret\n  .cfi_endproc\n.size late, .-late\n"
        ".globl checked\n.type checked, @function\nchecked:\n  .cfi_startproc\n"
        "  test %edi, %edi\n  js 1f\n  lea 1(%rdi), %eax\n  ret\n"
        "1:.byte 0x67, 0x0f, 0xb9, 0x40, 0x01\n  .cfi_endproc\n.size checked, .-checked\n");

static int depth(void) {
  void *frames[16];
  return backtrace(frames, 16);
}

int main(void) { printf("%d %d\n", late(depth), checked(4)); }
