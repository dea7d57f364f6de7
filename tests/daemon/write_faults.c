/* Loaded into a process ahead of libc, to make its writes to regular files fail.
 *
 * CRASH_AT=N ends the process at its Nth write point: a sync, or the first write to a file since one. Half of that
 * write gets through. FULL_WHILE=PATH makes writes fail for lack of space while PATH exists; with FULL_SUFFIX=TEXT,
 * only the writes to files whose name ends in TEXT. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_long points;
static atomic_int last_written = -1;

static int is_file(int fd) {
    struct stat about;
    return fd > 2 && fstat(fd, &about) == 0 && S_ISREG(about.st_mode);
}

static int crashes(void) {
    const char *at = getenv("CRASH_AT");
    return at && atomic_fetch_add(&points, 1) + 1 >= atol(at);
}

static int has_suffix(int fd, const char *suffix) {
    char link[64], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path);
    ssize_t suffix_length = strlen(suffix);
    return length >= suffix_length && memcmp(path + length - suffix_length, suffix, suffix_length) == 0;
}

static ssize_t put(long call, int fd, const void *bytes, size_t count, off_t offset) {
    const char *flag = getenv("FULL_WHILE");
    const char *suffix = getenv("FULL_SUFFIX");
    if (is_file(fd) && flag && access(flag, F_OK) == 0 && (!suffix || has_suffix(fd, suffix))) {
        errno = ENOSPC;
        return -1;
    }
    if (is_file(fd) && atomic_exchange(&last_written, fd) != fd && crashes()) {
        syscall(call, fd, bytes, count / 2, offset);
        _exit(99);
    }
    return syscall(call, fd, bytes, count, offset);
}

static int flush(long call, int fd) {
    last_written = -1;
    if (crashes()) _exit(99);
    return syscall(call, fd);
}

ssize_t write(int fd, const void *bytes, size_t count) { return put(SYS_write, fd, bytes, count, 0); }
ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) { return put(SYS_pwrite64, fd, bytes, count, at); }
int fsync(int fd) { return flush(SYS_fsync, fd); }
int fdatasync(int fd) { return flush(SYS_fdatasync, fd); }
