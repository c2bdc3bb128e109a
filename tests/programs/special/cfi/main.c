// Calls into a library under clang's cross-library CFI. With the argument `wrong`, one call has the wrong type.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef int Function(int);
void *pick(int);

int main(int argc, char **argv) {
  int count = argc > 1 && !strcmp(argv[1], "wrong") ? 4 : 3;
  for (int i = 0; i < count; i++)
    printf("%d\n", ((Function *)pick(i))(4));
  const char *names[] = {"twice", "thrice", "square"};
  for (int i = 0; i < 3; i++)
    printf("%d\n", ((Function *)dlsym(RTLD_DEFAULT, names[i]))(5));
}
