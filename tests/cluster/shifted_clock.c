// Preloaded into a node, this shifts its wall clock by as many days as the symbolic link $CLOCK_SHIFT
// names. A test moves the clock by replacing the link.

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    const char *link = clock == CLOCK_REALTIME ? getenv("CLOCK_SHIFT") : NULL;
    char days[16] = {0};
    if (result == 0 && link && readlink(link, days, sizeof days - 1) > 0) {
        time->tv_sec += atol(days) * 24 * 3600;
    }
    return result;
}
