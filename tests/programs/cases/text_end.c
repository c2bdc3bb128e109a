// The program tells its own return addresses from a library's by comparing them with the end of its text.
//
//@ arches: x86_64
//@ pinned: work between two addresses
#include <stdio.h>

extern char etext[];

__attribute__((noipa)) int is_caller_ours(void) { return (char *)__builtin_return_address(0) < etext; }
__attribute__((noipa)) int work(int n) { return n % 3 ? 2 * is_caller_ours() + n : n; }

int main(void) { printf("%d\n", work(4)); }
