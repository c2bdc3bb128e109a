// What the runtimes that find frames by address leave in a file, and other signs that only a table or a name gives.
//
//@ arches: x86_64
//@ flags: -fno-toplevel-reorder -fno-reorder-functions
//@ hot: main
//@ pinned: go_function language runtime
//@ pinned: ocaml_function language runtime
//@ pinned: Main_main_info language runtime
//@ pinned: mapped language runtime
//@ pinned: fips_function checks its own bytes
//@ pinned: restartable reference to one of its instructions
//@ pinned: split_stack __morestack
//@ pinned: in_section bounds of its section
#include <stdio.h>

#define FUNCTION(name)                                                                                                 \
  __attribute__((noipa)) long name(long x) { return x % 5 ? x * 3 + __LINE__ : x / 5; }
#define LABEL(name) __asm__(".text\n" name ": nop\n.balign 16");

// Go's table of functions opens with a magic number. The module's description points to it, and bounds the text.
LABEL(".Lgo_text")
FUNCTION(go_function)
LABEL(".Lgo_etext")
__asm__(".section .rodata\n.balign 8\n.Lgo_table: .long 0xfffffff1\n.byte 0, 0, 1, 8\n"
        ".data\n.balign 8\n.quad .Lgo_table\n.fill 19, 8, 0\n.quad .Lgo_text, .Lgo_etext, .Lgo_text, .Lgo_etext\n.text");

LABEL("camlMain.code_begin")
FUNCTION(ocaml_function)
LABEL("camlMain.code_end")

FUNCTION(stg_ap_0_info)
FUNCTION(Main_main_info)

LABEL("BORINGSSL_bcm_text_start")
FUNCTION(fips_function)
LABEL("BORINGSSL_bcm_text_end")

FUNCTION(mapped)
__asm__(".section .llvm_stackmaps, \"aw\"\n.quad 3, 1, mapped, 8, 0\n.text");

// The kernel restarts a sequence only if the program counter lies in the range that its descriptor gives.
__attribute__((noipa)) long restartable(long *counter) {
  __asm__ goto("incq (%0)\n1: incq (%0)\n2:\n.pushsection __rseq_cs, \"aw\"\n.balign 32\n.quad 0, 1b, 2b - 1b, %l[aborted]\n"
               ".popsection" : : "r"(counter) : "memory" : aborted);
  return *counter;
aborted:
  return -1;
}

__attribute__((noipa)) void __morestack(void) {}
__attribute__((noipa)) long split_stack(long x) { return __morestack(), x + 1; }

__attribute__((section("plugins"))) FUNCTION(in_section)

int main(void) {
  long x = 7;
  x = go_function(ocaml_function(stg_ap_0_info(Main_main_info(fips_function(mapped(restartable(&x)))))));
  printf("%ld\n", split_stack(in_section(x)));
}
