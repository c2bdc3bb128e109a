// A tracer finds a no-op by a 64-bit distance in a registry, as XRay does, and patches it.
//@ arches: x86_64
//@ hot: main
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

extern const int64_t __start_sleds[];

__attribute__((noipa)) int traced(int value) {
  __asm__ volatile("add $2, %0\n1: .byte 0x66, 0x90\n"
                   ".pushsection sleds, \"a\"\n.balign 8\n.quad 1b - .\n.popsection"
                   : "+a"(value));
  return value;
}

int main(void) {
  unsigned char *sled = (unsigned char *)((intptr_t)__start_sleds + __start_sleds[0]);
  printf("%d\n", traced(1));
  if (mprotect((void *)((intptr_t)sled & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC)) return 1;
  sled[0] = 0xff, sled[1] = 0xc0;  // inc %eax
  printf("%d\n", traced(1));
}
