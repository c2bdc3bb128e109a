// Uses memory in every way that -huge-heap could disturb. With an argument, it also says which memory the kernel has
// been advised to put on huge pages.

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static char zeros[9 << 20];

static char *filled(size_t size) {
    errno = 0;
    char *volatile block = calloc(size, 1);
    if (!block || *(volatile int *)&errno == EINVAL || block[0] || block[size - 1]) abort();
    return memset(block, 1, size);
}

// Grows the heap by 8 MiB, shrinks it and grows it again. The result is the last block.
static void *churn(void *unused) {
    char *blocks[256];
    for (int i = 0; i < 256; i++) blocks[i] = filled(32 << 10);
    for (int i = 255; i >= 0; i--) free(blocks[i]);
    for (int i = 0; i < 256; i++) blocks[i] = filled(32 << 10);
    return blocks[255];
}

static void report(const char *name, const void *address) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[1024];
    unsigned long start, end;
    int is_inside = 0;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2) is_inside = (unsigned long)address - start < end - start;
        if (is_inside && !strncmp(line, "VmFlags:", 8) && strstr(line, " hg")) printf("huge: %s\n", name);
    }
    fclose(maps);
}

int main(int argc, char **argv) {
#ifdef OWN_BREAK
    // Leaves the break off a page boundary, with a mapping in its way.
    char *own = memset(sbrk(1000), 7, 1000);
    mmap((void *)((unsigned long)own + 8192 & -4096), 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
#else
    char *own = memset(filled(1000), 7, 1000);
#endif
    char *small = churn(NULL), *medium, *large = filled(40 << 20);
    // The first few may fit in what the heap has to spare.
    for (int i = 0; i < 4; i++) medium = filled(1 << 20);
    pthread_t thread;
    if (pthread_create(&thread, NULL, churn, NULL) || pthread_join(thread, NULL)) abort();
    if (argc > 1) {
        report("small", small);
        report("medium", medium);
        report("large", large);
        report("zeros", zeros + sizeof zeros / 2);
    }
    fflush(stdout);
    if (fork() == 0) {
        char *block = churn(NULL);
        if (argc > 1) report("fork", block);
        exit(0);
    }
    int status;
    wait(&status);
    for (char **variable = environ; *variable; variable++)
        if (strstr(*variable, "GLIBC_TUNABLES") || !strncmp(*variable, "MALLOC_", 7)) puts(*variable);
    printf("%d %d %d\n", status, own[999], small[0] + medium[0] + large[0] + zeros[argc]);
}
