// Makes 1000 calls, and then ends in the way that its argument names.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned state;

__attribute__((noipa)) unsigned step(unsigned x) { return x % 3 ? x * 7 + 1 : x / 3; }

__attribute__((noipa)) void work(void) {
    for (int i = 0; i < 1000; i++)
        state = step(state + i);
}

static void wait_for_file(const char *name) {
    while (access(name, F_OK))
        usleep(10000);
}

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "return";
    work();
    printf("%u, children: %s, next descriptor: %d\n", state, waitpid(-1, NULL, WNOHANG) < 0 ? "none" : "some", dup(0));
    fflush(stdout);
    if (!strcmp(how, "_exit"))
        _exit(0);
    if (!strcmp(how, "quick_exit"))
        quick_exit(0);
    if (!strcmp(how, "exec"))
        execl("/bin/true", "true", NULL);
    if (!strcmp(how, "failed-exec") && execl("/nowhere", "nowhere", NULL))
        work();
    if (!strcmp(how, "kill"))
        raise(SIGKILL);
    if (!strcmp(how, "deleted"))
        return unlink(argv[0]);
    if (!strcmp(how, "pause")) {
        wait_for_file("go");
        work();
    }
    if (!strcmp(how, "daemon") && fork() == 0) {
        close(1);
        close(2);
        wait_for_file("go");
        work();
        raise(SIGKILL);
    }
    return 0;
}
