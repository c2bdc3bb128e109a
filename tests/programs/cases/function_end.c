// The program takes a label at a function's end, and nothing else of that function. It also finds one function's page,
// copies another as a template, and tests return addresses against a range that starts just before a third.
//
//@ flags: -fasynchronous-unwind-tables -fno-toplevel-reorder -fno-reorder-functions
//@ hot: main
//@ pinned: ended the address of its end
//@ pinned: paged computes with its address
//@ pinned: template read as data
#include <stdint.h>
#include <stdio.h>
#include <string.h>

extern char ended_end[] __attribute__((visibility("hidden")));
long ended(void), paged(void), template(long);
static volatile unsigned long template_size = 8;

__attribute__((noipa)) uintptr_t caller(void) { return (uintptr_t)__builtin_return_address(0); }
__attribute__((noipa)) char *end(void) { return ended_end; }
__attribute__((noipa)) int is_on_page(uintptr_t pc) { return pc >> 12 == (uintptr_t)paged >> 12; }
__attribute__((noipa)) void copy(void *to) { memcpy(to, template, template_size); }

int main(void) {
  char bytes[8];
  copy(bytes);
  printf("%d %d %ld\n", (uintptr_t)end() - ended() < 64, is_on_page(paged()), template(27));
  for (int i = 0; i < 8; i++)
    printf("%02x", bytes[i] & 0xff);
  puts("");
}

__attribute__((noipa)) long ended(void) { return caller() + 1; }
__asm__(".text\nended_end: nop\nnop\nnop\nnop\n.balign 16");
__attribute__((noipa, aligned(128))) long paged(void) { return caller() + 1; }
__attribute__((noipa)) long template(long x) { return x % 7 ? x * 5 : x / 7 + 11; }
