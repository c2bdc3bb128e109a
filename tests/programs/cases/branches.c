// Jumps to jumps, a branch to a tail call, a branch that decides nothing, and an indirect tail call.
//@ hot: tangle
#include <stdio.h>

int tangle(int value, int (*next)(int));
__attribute__((noipa)) int negative(int value) { return -value; }
__attribute__((noipa)) int positive(int value) { return value + 1; }

#if defined __x86_64__
#define IF_NEGATIVE "test %edi, %edi\n js "
#define IF_ZERO "test %edi, %edi\n jz "
#define JUMP "jmp "
#define TAIL_CALL "jmp *%rsi"
#elif defined __aarch64__
#define IF_NEGATIVE "cmp w0, 0\n b.lt "
#define IF_ZERO "cbz w0, "
#define JUMP "b "
#define TAIL_CALL "br x1"
#else
#define IF_NEGATIVE "bltz a0, "
#define IF_ZERO "beqz a0, "
#define JUMP "j "
#define TAIL_CALL "jr a1"
#endif

__asm__(".text\n.globl tangle\n.type tangle, @function\ntangle:\n.cfi_startproc\n"
        IF_NEGATIVE "1f\n" IF_ZERO "2f\n" JUMP "3f\n"
        "1:" JUMP "negative\n"
        "2:" JUMP "3f\n"
        "3:" TAIL_CALL "\n.cfi_endproc\n.size tangle, .-tangle\n");

int main(void) {
  for (int value = -2; value < 3; value++) printf("%d\n", tangle(value, positive));
}
