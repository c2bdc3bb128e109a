// All of glibc is in the file: IRELATIVE string functions, hand-written assembly, the signal return stub, code that
// runs before TLS exists, and no dynamic section to hook.
//
//@ flags: -static -pthread
//@ hot: main compare

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char words[300][24];
static volatile sig_atomic_t caught;
static __thread int mine = 5;

int compare(const void *a, const void *b) { return strcmp(a, b); }
static void on_signal(int signal) { caught = signal; }
static void farewell(void) { puts("farewell"); }
static void *other(void *text) { return (void *)(strlen(text) + mine); }

int main(int argc, char **argv) {
    atexit(farewell);
    for (int i = 0; i < 300; i++)
        snprintf(words[i], sizeof words[i], "%x-%d", i * 2654435761u, i);
    qsort(words, 300, sizeof words[0], compare);
    printf("%s %s\n", words[0], words[299]);
    if (argc == 1) {
        pthread_t thread;
        void *length;
        mine = 1000;
        signal(SIGUSR1, on_signal);
        raise(SIGUSR1);
        pthread_create(&thread, NULL, other, words[7]);
        pthread_join(thread, &length);
        memmove(words[0] + 3, words[0], 2000);
        printf("%d %p %+12.5e %-8.3s| %#lo\n", caught, length, strtod("2.5e-7", NULL), words[1] + 3, 4095ul);
    }
}
