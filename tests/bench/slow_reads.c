// Loaded into a node by LD_PRELOAD. Once the node has had a SIGUSR2, each pread takes 1 ms longer, as if the
// page cache had nothing. Both engines read their files by that call.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile sig_atomic_t is_slow;

static void slow_down(int signal_number) { is_slow = signal_number != 0; }

__attribute__((constructor)) static void await_signal(void) { signal(SIGUSR2, slow_down); }

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset) {
    if (is_slow) usleep(1000);
    return syscall(SYS_pread64, file, buffer, size, offset);
}
