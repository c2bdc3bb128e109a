// With no argument, it prints the result of some work. With `serve` or `daemon`, it answers each line in the FIFO
// `requests` from a new process, in the FIFO `replies`. It then lists its processes in the file `ready`.

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

long work(long limit);

static void write_line(const char *path, const char *mode, long value) {
    FILE *file = fopen(path, mode);
    fprintf(file, "%ld\n", value);
    fclose(file);
}

int main(int count, char **arguments) {
    if (count == 1)
        return printf("%ld\n", work(400000)) < 0;
    if (strcmp(arguments[1], "daemon") == 0 && daemon(1, 0) != 0)
        return 1;
    FILE *requests = fopen("requests", "r+");
    write_line("ready", "a", getpid());
    for (long limit; fscanf(requests, "%ld", &limit) == 1; wait(NULL)) {
        if (fork() == 0) {
            write_line("replies", "w", work(limit));
            _exit(0);
        }
    }
    return 1;
}
