// Work done before a fork must count once, not once for each child. A vfork child borrows the parent's memory on
// the way.
//
//@ hot: main prepare serve
//@ calls: main prepare 1000
//@ calls: main serve 900

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) unsigned prepare(unsigned x) { return x & 1 ? x * 3 + 1 : x / 2 + 7; }
__attribute__((noipa)) unsigned serve(unsigned x) { return x % 5 ? x + 11 : x / 5; }

int main(void) {
    unsigned x = 27;
    int status;
    for (int i = 0; i < 1000; i++)
        x = prepare(x);
    for (int child = 0; child < 3; child++) {
        if (fork() == 0) {
            for (int i = 0; i < 300; i++)
                x = serve(x + child);
            exit(x % 100);
        }
        wait(&status);
        printf("child %d: %d\n", child, status);
        fflush(stdout);
    }
    if (vfork() == 0)
        _exit(9);
    wait(&status);
    printf("%u %d, no other children: %d\n", x, status, wait(NULL) < 0);
}
