// Preloaded into a node, this skips the sync of every file whose path contains $NO_SYNC.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_skipped(int fd) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("NO_SYNC"));
}

int fsync(int fd) { return is_skipped(fd) ? 0 : syscall(SYS_fsync, fd); }

int fdatasync(int fd) { return is_skipped(fd) ? 0 : syscall(SYS_fdatasync, fd); }
