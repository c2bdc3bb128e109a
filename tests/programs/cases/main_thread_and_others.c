// The main thread, other threads and a forked child all run the same code at once, and no count may be lost.
//@ flags: -pthread
//@ hot: work left right
//@ calls: work left 3000000
//@ calls: work right 3000000

#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))

OPAQUE long left(long x) { return x + 1; }
OPAQUE long right(long x) { return x + 3; }
static long (*volatile const steps[])(long) = {left, right};

OPAQUE void *work(void *rounds) {
    long sum = 0;
    for (long i = 0; i < (long)rounds; i++)
        sum = steps[i % 2](sum);
    return (void *)sum;
}

int main(int argc, char **argv) {
    void *rounds = (void *)(argc > 1 ? 2000000L : 100), *theirs;
    if (fork() == 0) {
        work(rounds);
        _exit(0);
    }
    pthread_t thread;
    pthread_create(&thread, NULL, work, rounds);
    long ours = (long)work(rounds);
    pthread_join(thread, &theirs);
    wait(NULL);
    printf("%ld %ld\n", ours, (long)theirs);
}
