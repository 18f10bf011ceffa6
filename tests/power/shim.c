/* Preloaded into every process of the test machine. It holds each sync and each change of a name until
 * the disk (disk.py) has answered, and the disk stops answering when its power is cut.
 *
 * POWER_DISK is the disk's socket. Without it, the shim passes every call on.
 * POWER_SYNCS=off makes each sync report success and keep nothing.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Sends "call, place, name", separated by NULs, and waits. The place is a descriptor's link in /proc.
 * Opening the file here instead would drop SQLite's locks on it at the close. Returns 0 if there is no disk.
 */
static int tell_disk(const char *call, int descriptor, const char *name) {
    const char *path = getenv("POWER_DISK");
    if (!path) return 0;
    int saved_errno = errno;
    char place[64], message[PATH_MAX + 128];
    if (descriptor == AT_FDCWD) snprintf(place, sizeof place, "/proc/%d/cwd", getpid());
    else snprintf(place, sizeof place, "/proc/%d/fd/%d", getpid(), descriptor);
    int length = snprintf(message, sizeof message, "%s%c%s%c%.*s", call, 0, place, 0, PATH_MAX, name);

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int disk = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (TEMP_FAILURE_RETRY(connect(disk, (struct sockaddr *)&address, sizeof address)) < 0 ||
        TEMP_FAILURE_RETRY(send(disk, message, length, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recv(disk, message, 1, 0)) != 1)
        raise(SIGKILL); /* The power is off. */
    close(disk);
    errno = saved_errno;
    return 1;
}

static const char *unless_off(const char *call) {
    const char *syncs = getenv("POWER_SYNCS");
    return syncs && !strcmp(syncs, "off") ? "ignored sync" : call;
}

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

#define SYNC(function, call) \
    int function(int descriptor) { \
        return tell_disk(unless_off(call), descriptor, "") ? 0 : REAL(function)(descriptor); \
    }

SYNC(fsync, "fsync")
SYNC(fdatasync, "fsync")
SYNC(syncfs, "syncfs")

int sync_file_range(int descriptor, off64_t start, off64_t bytes, unsigned flags) {
    int is_whole = !start && !bytes && flags & SYNC_FILE_RANGE_WRITE && flags & SYNC_FILE_RANGE_WAIT_AFTER;
    if (is_whole && tell_disk(unless_off("write-out"), descriptor, "")) return 0;
    return REAL(sync_file_range)(descriptor, start, bytes, flags);
}

void sync(void) {
    if (!tell_disk(unless_off("syncfs"), AT_FDCWD, "")) REAL(sync)();
}

/* These keep nothing. They are reported as moments at which the power can go. */
#define CHANGE(function, parameters, arguments, directory, name) \
    int function parameters { \
        tell_disk(#function, directory, name); \
        return REAL(function) arguments; \
    }

CHANGE(mkdir, (const char *name, mode_t mode), (name, mode), AT_FDCWD, name)
CHANGE(mkdirat, (int at, const char *name, mode_t mode), (at, name, mode), at, name)
CHANGE(rmdir, (const char *name), (name), AT_FDCWD, name)
CHANGE(unlink, (const char *name), (name), AT_FDCWD, name)
CHANGE(unlinkat, (int at, const char *name, int flags), (at, name, flags), at, name)
CHANGE(link, (const char *old, const char *name), (old, name), AT_FDCWD, name)
CHANGE(symlink, (const char *target, const char *name), (target, name), AT_FDCWD, name)
CHANGE(rename, (const char *old, const char *name), (old, name), AT_FDCWD, name)
CHANGE(renameat, (int from, const char *old, int at, const char *name), (from, old, at, name), at, name)
CHANGE(linkat, (int from, const char *old, int at, const char *name, int flags),
       (from, old, at, name, flags), at, name)
