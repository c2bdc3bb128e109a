// Lets root run a copy of the server from anywhere. Other programs, such as those in $LAUNCHER, are left alone.
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NOBODY = 65534 };

// Only the server exports this.
extern char my_exec_path[] __attribute__((weak));

// The server and initdb refuse to run as root. They are told that they are nobody, and keep root's access to files.
static uid_t reported(uid_t uid) {
  return uid == 0 && (my_exec_path || !strcmp(program_invocation_short_name, "initdb")) ? NOBODY : uid;
}

uid_t getuid(void) { return reported(syscall(SYS_getuid)); }
uid_t geteuid(void) { return reported(syscall(SYS_geteuid)); }

// The server finds its share and lib folders from argv[0].
__attribute__((constructor)) static void set_argv0(int argc, char **argv) {
  const char *path = getenv("POSTGRES_ARGV0");
  if (my_exec_path && path && argc > 0) argv[0] = strdup(path);
}
