// Preloaded into a host, this logs how much was on disk each time that the host acknowledged an event.
//
// The test's events have the uids durable-1001, durable-1002 and so on. One is on disk once it has been written to
// SQLite's write-ahead log, and a sync of that file has begun afterwards and ended. Each HTTP 202 and each AMQP
// basic.ack adds a line to `acks.log`: the highest number that was on disk, or 0, and then "http", or "amqp" and
// the low byte of the delivery tag.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static const char UID_PREFIX[] = "durable-";
static const char ACCEPTED[] = "HTTP/1.1 202";
// A method frame's size, and the class and method of basic.ack.
static const char BASIC_ACK[] = {0, 0, 0, 13, 0, 60, 0, 80};
enum { UID_DIGITS = 4, TAG_BYTES = 8, SLOW_DISK_MICROSECONDS = 30000 };

static atomic_int written;
static atomic_int synced;

static bool is_write_ahead_log(int fd) {
    char link[64];
    char path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path);
    return length > 4 && memcmp(path + length - 4, "-wal", 4) == 0;
}

static void raise_to(atomic_int *highest, int number) {
    int before = *highest;
    while (before < number && !atomic_compare_exchange_weak(highest, &before, number)) {
    }
}

static void note_written(int fd, const char *bytes, size_t length) {
    if (!is_write_ahead_log(fd)) {
        return;
    }
    const char *end = bytes + length;
    const char *found;
    while ((found = memmem(bytes, end - bytes, UID_PREFIX, strlen(UID_PREFIX)))) {
        bytes = found + strlen(UID_PREFIX);
        if (end - bytes >= UID_DIGITS) {
            char digits[UID_DIGITS + 1] = {0};
            memcpy(digits, bytes, UID_DIGITS);
            raise_to(&written, atoi(digits));
        }
    }
}

// The sync is slowed down, so that an ack which does not wait for it is sure to come first.
static int watch_sync(int fd, int (*real_sync)(int)) {
    if (!is_write_ahead_log(fd)) {
        return real_sync(fd);
    }
    int covered = written;
    usleep(SLOW_DISK_MICROSECONDS);
    int result = real_sync(fd);
    if (result == 0) {
        raise_to(&synced, covered);
    }
    return result;
}

static void log_ack(const char *what) {
    int log = open("acks.log", O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(log, "%d %s\n", synced, what);
    close(log);
}

static void note_sent(const unsigned char *bytes, size_t length) {
    if (memmem(bytes, length, ACCEPTED, strlen(ACCEPTED))) {
        log_ack("http");
    }
    const unsigned char *ack = memmem(bytes, length, BASIC_ACK, sizeof BASIC_ACK);
    if (ack && ack + sizeof BASIC_ACK + TAG_BYTES <= bytes + length) {
        char what[16];
        snprintf(what, sizeof what, "amqp %d", ack[sizeof BASIC_ACK + TAG_BYTES - 1]);
        log_ack(what);
    }
}

ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset) {
    ssize_t result = REAL(pwrite)(fd, bytes, length, offset);
    if (result > 0) {
        note_written(fd, bytes, result);
    }
    return result;
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    return pwrite(fd, bytes, length, offset);
}

int fsync(int fd) {
    return watch_sync(fd, REAL(fsync));
}

int fdatasync(int fd) {
    return watch_sync(fd, REAL(fdatasync));
}

ssize_t send(int fd, const void *bytes, size_t length, int flags) {
    note_sent(bytes, length);
    return REAL(send)(fd, bytes, length, flags);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    for (int index = 0; index < count; index++) {
        note_sent(parts[index].iov_base, parts[index].iov_len);
    }
    return REAL(writev)(fd, parts, count);
}
