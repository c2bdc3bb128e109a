// Calls the functions of library.c by every kind of lookup. With `-` as its argument, it reads lines of `nm -S` instead,
// and checks that dladdr names every byte of each.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef int Function(int);
Function exported_first, exported_second, exported_alias, exported_changed;

static int check_every_byte(void) {
  Dl_info info;
  dladdr(dlsym(RTLD_DEFAULT, "exported_first"), &info);
  char *base = info.dli_fbase, name[100];
  unsigned long start, size;
  while (scanf("%lx %lx %*c %99s", &start, &size, name) == 3) {
    for (unsigned long pc = start; pc < start + size; pc++)
      if (!dladdr(base + pc, &info) || !info.dli_sname || strncmp(name, info.dli_sname, strcspn(name, ".")))
        return printf("%#lx is not named as part of %s\n", pc, name);
    printf("%s\n", name);
  }
  return 0;
}

int main(int argc, char **argv) {
  int is_training = argc > 1;
  if (is_training && !strcmp(argv[1], "-"))
    return check_every_byte() != 0;
  const char *names[] = {"exported_first", "exported_second", "exported_alias", "exported_changed"};
  Function *volatile functions[] = {exported_first, exported_second, exported_alias, exported_changed};
  for (int i = 0; i < 4; i++) {
    Function *found = dlsym(RTLD_DEFAULT, names[i]);
    printf("%s: %d, same address: %d\n", names[i], found(is_training), found == functions[i]);
  }
#ifdef VERSIONED
  for (int i = 0; i < 2; i++) {
    Function *found = dlvsym(RTLD_DEFAULT, "exported_changed", i ? "V2" : "V1");
    printf("version %d: %d\n", i + 1, found(is_training));
  }
#endif
}
