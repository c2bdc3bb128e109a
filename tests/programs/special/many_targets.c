// Each of 256 indirect calls reaches each of 128 functions: once in a forked child, and once in its parent.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMES_4(m, n) m(n##0) m(n##1) m(n##2) m(n##3)
#define TIMES_16(m, n) TIMES_4(m, n##0) TIMES_4(m, n##1) TIMES_4(m, n##2) TIMES_4(m, n##3)
#define TIMES_64(m, n) TIMES_16(m, n##0) TIMES_16(m, n##1) TIMES_16(m, n##2) TIMES_16(m, n##3)
#define TIMES_256(m) TIMES_64(m, 0) TIMES_64(m, 1) TIMES_64(m, 2) TIMES_64(m, 3)

#define DEFINE(n) int target##n(int x) { return x * 1##n + 1; }
#define LIST(n) target##n,
#define CALL(n) x = targets[i](x);

TIMES_64(DEFINE, 0)
TIMES_64(DEFINE, 1)

int (*volatile targets[])(int) = {TIMES_64(LIST, 0) TIMES_64(LIST, 1)};

__attribute__((noipa)) void call_all(void) {
    for (int i = 0, x = 0; i < 128; i++) {
        TIMES_256(CALL)
    }
}

int main(int argc, char **argv) {
    // With an argument, it leaves the folder that a relative path started from.
    if (argc > 1 && chdir(argv[1]))
        return 1;
    int is_child = fork() == 0;
    call_all();
    if (!is_child)
        printf("the child was reaped: %d\n", wait(NULL) > 0);
    return 0;
}
