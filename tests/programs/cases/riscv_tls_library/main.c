// General-dynamic and initial-exec TLS in a dlopen'ed library, used from two threads.
//
//@ arches: riscv64
//@ build: $CC -O2 -fPIC -shared $SRC/ledger.c -o libledger.so -Wl,--emit-relocs
//@ build: $CC -O2 -pthread $MAIN -o prog
//@ target: libledger.so
//@ hot: ledger_step remember
//@ instrument: --conservative-instrumentation

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static long (*ledger_step)(long);

static void *work(void *start) {
    long sum = 0;
    for (long i = (long)start; i < 500; i++)
        sum += ledger_step(i);
    return (void *)sum;
}

int main(void) {
    void *library = dlopen("./libledger.so", RTLD_NOW), *theirs;
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    ledger_step = dlsym(library, "ledger_step");
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)50);
    long ours = (long)work(NULL);
    pthread_join(thread, &theirs);
    printf("%ld %ld %ld\n", ours, (long)theirs, *(long *)dlsym(library, "ledger_total"));
}
