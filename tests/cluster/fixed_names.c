// Preloaded into a node, this resolves a host name to what the symbolic link of that name in the
// directory $FIXED_NAMES says.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    char link[4096], address[64] = {0};
    snprintf(link, sizeof link, "%s/%s", getenv("FIXED_NAMES"), name);
    if (readlink(link, address, sizeof address - 1) <= 0) {
        return EAI_NONAME;
    }
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(address, service, hints, found);
}
