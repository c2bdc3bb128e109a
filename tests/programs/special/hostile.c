// Makes 1000 calls, and then makes it hard to write the profile, in the way that its argument names. It exits with 7.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned state;
static volatile sig_atomic_t deliveries;

__attribute__((noipa)) unsigned step(unsigned x) { return x % 3 ? x * 7 + 1 : x / 3; }

__attribute__((noipa)) void work(void) {
    for (int i = 0; i < 1000; i++)
        state = step(state + i);
}

static void count_delivery(int signal) { deliveries++; }

static void limit_file_size(rlim_t size) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size}); }

// A failed exec writes the profile, and then comes back.
static void write_profile(void) { execl("/nowhere", "nowhere", NULL); }

static int deliveries_after_a_failed_write(void) {
    sigset_t set, mask;
    write_profile();
    sigemptyset(&set);
    sigprocmask(SIG_SETMASK, &set, &mask);
    int count = deliveries;
    deliveries = 0;
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return count;
}

static void report_signals(void) {
    sigset_t set;
    signal(SIGXFSZ, count_delivery);
    limit_file_size(0);
    printf("unblocked: %d\n", deliveries_after_a_failed_write());
    sigemptyset(&set);
    sigaddset(&set, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &set, NULL);
    printf("blocked: %d\n", deliveries_after_a_failed_write());
    raise(SIGXFSZ);
    printf("pending for the thread: %d\n", deliveries_after_a_failed_write());
    kill(getpid(), SIGXFSZ);
    printf("pending for the process: %d\n", deliveries_after_a_failed_write());
    sigprocmask(SIG_BLOCK, NULL, &set);
    printf("mask: %d %d %d\n", sigismember(&set, SIGXFSZ), sigismember(&set, SIGPIPE), sigismember(&set, SIGTERM));
}

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    work();
    if (!strcmp(how, ""))
        printf("%u\n", state);
    if (!strcmp(how, "limited"))
        limit_file_size(40);
    if (!strcmp(how, "limited-child")) {
        if (fork() == 0) {
            limit_file_size(0);
            _exit(7);
        }
        int status;
        wait(&status);
        return WEXITSTATUS(status);
    }
    if (!strcmp(how, "limited-second-write")) {
        write_profile();
        work();
        // There is room for a short profile by itself, but not after the first.
        char name[40];
        sprintf(name, "prof.%d.fdata", getpid());
        limit_file_size(lseek(open(name, O_RDONLY), 0, SEEK_END) + 5);
    }
    if (!strcmp(how, "many-writes")) {
        if (fork() == 0) {
            work();
            _exit(0);
        }
        wait(NULL);
        if (vfork() == 0) {
            execl("/bin/true", "true", NULL);
            _exit(1);
        }
        wait(NULL);
        work();
        write_profile();
        work();
    }
    if (!strcmp(how, "signals"))
        report_signals();
    if (!strcmp(how, "reused-stderr")) {
        close(2);
        open("data", O_WRONLY | O_CREAT, 0666);
    }
    if (!strcmp(how, "as-subreaper")) {
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        execl(argv[2], argv[2], "children", NULL);
    }
    if (!strcmp(how, "children")) {
        int is_subreaper = 0;
        prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
        printf("children: %s, subreaper: %d\n", waitpid(-1, NULL, WNOHANG) < 0 ? "none" : "some", is_subreaper);
    }
    return 7;
}
