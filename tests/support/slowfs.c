/* A read-only FUSE mirror of one folder that behaves like remote storage.
 *
 * Every request waits one round trip, and reads share one link of limited bandwidth.
 * The kernel's page cache and read-ahead stay on, as they are for NFS or gcsfuse,
 * unless `direct_io` is set.
 *
 * Usage: slowfs SOURCE MOUNTPOINT STATE_FILE
 * STATE_FILE is mapped into memory and holds `struct state`; slowmount.py writes the
 * settings and reads the counters through it while the mount is live.
 */
#define FUSE_USE_VERSION 312
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct state {
    _Atomic int64_t latency_us, bytes_per_s, queue, direct_io;
    _Atomic int64_t fail_errno, hang, tail_every, tail_us, stale_before;
    _Atomic int64_t reads, bytes, opens, failures, in_flight, peak_in_flight;
};

static struct state *state;
static int root;
static int64_t link_free_at;
static pthread_mutex_t link_lock = PTHREAD_MUTEX_INITIALIZER;

static int64_t now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void sleep_until(int64_t ns) {
    struct timespec t = {ns / 1000000000LL, ns % 1000000000LL};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL) == EINTR) {}
}

static void round_trip(void) {
    sleep_until(now_ns() + state->latency_us * 1000);
    while (state->hang) usleep(5000);
}

static void cross_link(int64_t bytes) {
    int64_t rate = state->bytes_per_s;
    if (!rate) return;
    pthread_mutex_lock(&link_lock);
    int64_t now = now_ns();
    link_free_at = (link_free_at > now ? link_free_at : now) + bytes * 1000000000LL / rate;
    int64_t done = link_free_at;
    pthread_mutex_unlock(&link_lock);
    sleep_until(done);
}

static const char *relative(const char *path) { return path[1] ? path + 1 : "."; }

static void *on_init(struct fuse_conn_info *conn, struct fuse_config *config) {
    conn->max_background = conn->congestion_threshold = state->queue;
    config->direct_io = state->direct_io;
    config->kernel_cache = !state->direct_io;
    config->attr_timeout = config->entry_timeout = 30;
    return NULL;
}

static int on_getattr(const char *path, struct stat *st, struct fuse_file_info *file) {
    (void)file;
    round_trip();
    return fstatat(root, relative(path), st, 0) ? -errno : 0;
}

static int on_readdir(const char *path, void *out, fuse_fill_dir_t fill, off_t offset,
                      struct fuse_file_info *file, enum fuse_readdir_flags flags) {
    (void)offset, (void)file, (void)flags;
    round_trip();
    DIR *dir = fdopendir(openat(root, relative(path), O_RDONLY | O_DIRECTORY));
    if (!dir) return -errno;
    for (struct dirent *entry; (entry = readdir(dir));) fill(out, entry->d_name, NULL, 0, 0);
    closedir(dir);
    return 0;
}

/* A handle is the real descriptor in the low half and the ordinal of its open() above it. */
static int on_open(const char *path, struct fuse_file_info *file) {
    round_trip();
    int fd = openat(root, relative(path), O_RDONLY);
    if (fd < 0) return -errno;
    file->fh = (uint64_t)state->opens++ << 32 | (uint32_t)fd;
    return 0;
}

static int on_release(const char *path, struct fuse_file_info *file) {
    (void)path;
    return close((uint32_t)file->fh);
}

static int on_read(const char *path, char *out, size_t size, off_t offset,
                   struct fuse_file_info *file) {
    (void)path;
    int64_t ordinal = ++state->reads, in_flight = ++state->in_flight, every = state->tail_every;
    if (in_flight > state->peak_in_flight) state->peak_in_flight = in_flight;
    round_trip();
    if (every && ordinal % every == 0) sleep_until(now_ns() + state->tail_us * 1000);
    int error = (int64_t)(file->fh >> 32) < state->stale_before ? ESTALE : state->fail_errno;
    ssize_t got = error ? 0 : pread((uint32_t)file->fh, out, size, offset);
    if (got < 0) error = errno;
    if (error) {
        state->failures++;
    } else {
        cross_link(got);
        state->bytes += got;
    }
    state->in_flight--;
    return error ? -error : got;
}

int main(int argc, char **argv) {
    static const struct fuse_operations operations = {
        .init = on_init, .getattr = on_getattr, .readdir = on_readdir,
        .open = on_open, .release = on_release, .read = on_read};
    if (argc != 4) return fputs("usage: slowfs SOURCE MOUNTPOINT STATE_FILE\n", stderr), 2;
    root = open(argv[1], O_RDONLY | O_DIRECTORY);
    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[3], O_RDWR), 0);
    if (root < 0 || state == MAP_FAILED) return perror("slowfs"), 1;
    char *args[] = {argv[0], argv[2], "-f", "-o", "ro,max_threads=512,max_idle_threads=512"};
    return fuse_main(5, args, &operations, NULL);
}
