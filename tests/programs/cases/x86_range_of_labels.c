// Two labels in padding enclose whole functions, and only a copy of that range is run, as Valgrind's guests do.
//
//@ arches: x86_64
//@ pinned: * between two addresses
#include <stdio.h>
#include <sys/mman.h>

__asm__(".text\nstart: .fill 64, 2, 0x0b0f\n"
        ".type outer, @function\nouter: .cfi_startproc\nmovl $2, %eax\njmp inner\n.cfi_endproc\n.size outer, . - outer\n"
        ".type inner, @function\ninner: .cfi_startproc\nimulq %rdi, %rax\naddq $1000, %rax\nret\n.cfi_endproc\n"
        ".size inner, . - inner\n.fill 64, 2, 0x0b0f\nend: ud2");
extern char start[] __attribute__((visibility("hidden"))), end[] __attribute__((visibility("hidden")));
long outer(long);
char *volatile range[] = {start, end};

int main(void) {
  char *guest = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (long i = 0; i < range[1] - range[0]; i++)
    guest[i] = range[0][i];
  printf("%ld %ld\n", outer(3), ((long (*)(long))(guest + 128))(4));
}
