// Exported functions with hot and cold paths, an alias, and one name in two versions.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

// Prints the name that dladdr gives to the caller.
__attribute__((noipa)) static int report(int value) {
  Dl_info info;
  dladdr(__builtin_return_address(0), &info);
  printf("%s\n", info.dli_sname ? info.dli_sname : "no name");
  return value;
}

#define FUNCTION(name, result)                                                                                         \
  __attribute__((noipa)) int name(int is_training) {                                                                   \
    int sum = report(1);                                                                                               \
    if (!is_training)                                                                                                  \
      for (int i = 0; i < report(2); i++)                                                                              \
        sum += report(3) * report(i);                                                                                  \
    return sum + result;                                                                                               \
  }

FUNCTION(exported_first, 10)
FUNCTION(exported_second, 20)
extern int exported_alias(int) __attribute__((weak, alias("exported_second")));

// No program uses this, so a linker must neither print the warning nor take the function from an archive.
FUNCTION(exported_unused, 50)
__asm__(".section .gnu.warning.exported_unused; .string \"exported_unused is used\"; .previous");

#ifdef VERSIONED
FUNCTION(changed_old, 30)
FUNCTION(changed_new, 40)
__asm__(".symver changed_old, exported_changed@V1");
__asm__(".symver changed_new, exported_changed@@V2");
#else
FUNCTION(exported_changed, 40)
#endif
