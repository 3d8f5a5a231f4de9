// A stand-in for libcuda.so.1, which the real cuda-bindings loads. It runs no kernel, and its memory is the host's.
// It logs each call to stderr. A launch does what the x size of its grid says: see cuLaunchKernel.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned long handle;
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_PTX = 218, OPERATING_SYSTEM = 304 };
enum { ALREADY_REGISTERED = 712, NOT_REGISTERED = 713, READ_ONLY = 8 };
enum { JIT_ERROR_LOG = 5, JIT_OPTIMIZATION = 7, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, PROCESSORS = 16 };

struct attribute { int id, padding; unsigned value[16]; };
struct config { unsigned grid[3], block[3], shared; handle stream; struct attribute *attributes; unsigned count; };

#define LOG(format, ...) dprintf(2, "%s" format "\n", __func__, ##__VA_ARGS__)

static handle streams = 10, events = 20;
static int sticky, frame;

// As the real driver does, start a thread that names itself.
static void *name_thread(void *unused) {
  return (void *)(long)pthread_setname_np(pthread_self(), "stand-in");
}

static int start_thread(void) {
  pthread_t thread;
  void *failed;
  return pthread_create(&thread, 0, name_thread, 0) || pthread_join(thread, &failed) || failed ? OPERATING_SYSTEM : 0;
}

static int cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !*visible) return NO_DEVICE;
  // The real one makes its device files if they are missing.
  const char *node = getenv("CUDA_STAND_IN_NODE");
  if (access(node, F_OK) && mkfifo(node, 0600)) return NO_DEVICE;
  // The real one reserves far more address space than a job's memory limit.
  if (mmap(0, 1ul << 37, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return OUT_OF_MEMORY;
  return start_thread();
}

static int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
static int cuGetErrorString(int error, const char **words) { *words = "the stand-in says so"; return 0; }
static int cuDeviceGet(int *device, int number) { *device = number; return 0; }
static int cuDeviceGetAttribute(int *value, int which, int device) {
  *value = which == CAPABILITY_MAJOR ? 8 : which == CAPABILITY_MINOR ? 6 : which == PROCESSORS ? 100 : 2048;
  return 0;
}
static int cuDevicePrimaryCtxRetain(handle *context, int device) { *context = 1; return 0; }
static int cuCtxSetCurrent(handle context) { return context == 1 ? 0 : INVALID_VALUE; }
static int cuCtxSynchronize(void) { LOG(""); return sticky; }

static int cuModuleLoadDataEx(handle *module, const char *ptx, unsigned count, int *options, void **values) {
  if (!strncmp(ptx, "cubin", 5)) { LOG(" %s", ptx); *module = 2; return 0; }
  const char *depot = strstr(ptx, "__local_depot0[");
  frame = depot ? atoi(strchr(depot, '[') + 1) : 0;
  int is_too_new = strstr(ptx, ".target sm_90") != 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == JIT_OPTIMIZATION) LOG(" O%d", (int)(long)values[i]);
    if (options[i] == JIT_ERROR_LOG && is_too_new) strcpy(values[i], "the target is too high");
  }
  *module = 2;
  return is_too_new || !strstr(ptx, ".entry") ? INVALID_PTX : start_thread();
}

static int cuLinkCreate(unsigned count, int *options, void **values, handle *state) { *state = 5; return 0; }
static int cuLinkAddData(handle state, int type, const char *ptx, size_t size) {
  return size == strlen(ptx) + 1 && !strstr(ptx, ".target sm_90") ? 0 : INVALID_PTX;
}
static int cuLinkComplete(handle state, const char **cubin, size_t *size) { *cubin = "cubin"; *size = 6; return 0; }
static int cuLinkDestroy(handle state) { return 0; }

static int cuCtxSetLimit(int which, size_t size) { LOG(" %d %zu", which, size); return 0; }
static int cuMemGetInfo(size_t *free, size_t *total) { *free = *total = 1ul << 33; return 0; }
static int cuFuncGetAttribute(int *value, int which, handle function) { *value = frame; return 0; }
static int cuModuleGetFunction(handle *function, handle module, const char *name) { LOG(" %lu %s", module, name); *function = 3; return 0; }
static int cuFuncSetAttribute(handle function, int which, int value) { LOG(" %lu %d %d", function, which, value); return 0; }

// A grid of 1 succeeds, one of 2 never ends, one of 3 looks for a file, and any other is the code of an error.
static int cuLaunchKernel(handle function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                          unsigned depth, unsigned shared, handle stream, int **parameters, void **extra) {
  LOG(" %lu (%u %u %u) (%u %u %u) %u on %lu with %d", function, x, y, z, width, height, depth, shared, stream, *parameters[0]);
  while (x == 2) sched_yield();
  if (x == 3) LOG(" %s the file", open(getenv("CUDA_STAND_IN_FILE"), O_RDONLY) < 0 ? "cannot open" : "opens");
  if (x == 3) LOG(" %s a program", execl("/no/such/program", "", NULL) < 0 && errno == EPERM ? "may not start" : "may start");
  if (x == 701) return x;
  if (!sticky && x > 3) sticky = x;
  return 0;
}

static int cuLaunchKernelEx(struct config *config, handle function, int **parameters, void **extra) {
  unsigned *grid = config->grid, *block = config->block, *cluster = config->attributes->value;
  LOG(" (%u %u %u) (%u %u %u) %u on %lu with %d; %u of %d (%u %u %u)", grid[0], grid[1], grid[2], block[0], block[1],
      block[2], config->shared, config->stream, *parameters[0], config->count, config->attributes->id, cluster[0],
      cluster[1], cluster[2]);
  return 0;
}

// After a kernel's fault, the GPU does no more work.
static int cuStreamWriteValue32(handle stream, uint32_t *to, uint32_t value) { if (!sticky) *to = value; return 0; }

static int cuStreamCreate(handle *stream, unsigned flags) { *stream = ++streams; LOG(" %lu flags %u", *stream, flags); return 0; }
static int cuStreamDestroy(handle stream) { LOG(" %lu", stream); return 0; }
static int cuStreamSynchronize(handle stream) { LOG(" %lu", stream); return sticky; }
static int cuStreamWaitEvent(handle stream, handle event, unsigned flags) { LOG(" %lu %lu", stream, event); return 0; }
static int cuEventCreate(handle *event, unsigned flags) { *event = ++events; LOG(" %lu flags %u", *event, flags); return 0; }
static int cuEventDestroy(handle event) { LOG(" %lu", event); return 0; }
static int cuEventSynchronize(handle event) { LOG(" %lu", event); return sticky; }
static int cuEventRecord(handle event, handle stream) { LOG(" %lu on %lu", event, stream); return 0; }
static int cuEventElapsedTime(float *ms, handle start, handle end) { LOG(" %lu %lu", start, end); *ms = 1.25; return 0; }

static int cuMemAlloc(void **memory, size_t size) { LOG(" %zu", size); return (*memory = malloc(size)) ? 0 : OUT_OF_MEMORY; }
static int cuMemAllocManaged(void **memory, size_t size, unsigned flags) { LOG(" %zu flags %u", size, flags); *memory = malloc(size); return 0; }
static int cuMemFree(void *memory) { LOG(""); free(memory); return 0; }
static int cuDeviceGetDefaultMemPool(handle *pool, int device) { *pool = 4; return 0; }
static int cuMemPoolSetAttribute(handle pool, int which, uint64_t *value) { LOG(" %lu %d %lx", pool, which, *value); return 0; }
static int cuMemAllocAsync(void **memory, size_t size, handle stream) { LOG(" %zu on %lu", size, stream); return (*memory = calloc(1, size)) ? 0 : OUT_OF_MEMORY; }
static int cuMemFreeAsync(void *memory, handle stream) { LOG(" on %lu", stream); free(memory); return 0; }
static int cuMemcpyAsync(void *to, void *from, size_t size, handle stream) { LOG(" %zu on %lu", size, stream); memcpy(to, from, size); return 0; }
static int cuMemsetD16Async(uint16_t *to, uint16_t value, size_t count, handle stream) { LOG(" %u %zu on %lu", value, count, stream); return 0; }
static int cuMemsetD32Async(uint32_t *to, uint32_t value, size_t count, handle stream) { LOG(" %u %zu on %lu", value, count, stream); return 0; }
static int cuMemHostAlloc(void **memory, size_t size, unsigned flags) { *memory = malloc(size); return 0; }

static struct { int *start, *end; } registered[16];
static int ranges;

static int cuMemHostRegister(int *memory, size_t size, unsigned flags) {
  LOG(" %zu from %d flags %u", size, *memory, flags);
  if (!(flags & READ_ONLY)) *(volatile int *)memory = *memory;
  for (int i = 0; i < ranges; i++)
    if (registered[i].start < memory + size / 4 && memory < registered[i].end) return ALREADY_REGISTERED;
  registered[ranges].start = memory;
  registered[ranges++].end = memory + size / 4;
  return 0;
}

static int cuMemHostUnregister(int *memory) {
  LOG(" from %d", *memory);
  for (int i = 0; i < ranges; i++)
    if (registered[i].start == memory) { registered[i] = registered[--ranges]; return 0; }
  return NOT_REGISTERED;
}

#define ENTRY(name) {#name, name}
static const struct { const char *name; void *function; } entries[] = {
  ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuGetErrorString), ENTRY(cuDeviceGet), ENTRY(cuDeviceGetAttribute),
  ENTRY(cuDeviceGetDefaultMemPool), ENTRY(cuMemPoolSetAttribute), ENTRY(cuMemAllocAsync), ENTRY(cuMemFreeAsync),
  ENTRY(cuDevicePrimaryCtxRetain), ENTRY(cuCtxSetCurrent), ENTRY(cuCtxSynchronize), ENTRY(cuModuleLoadDataEx),
  ENTRY(cuModuleGetFunction), ENTRY(cuFuncSetAttribute), ENTRY(cuLaunchKernel), ENTRY(cuStreamCreate),
  ENTRY(cuStreamDestroy), ENTRY(cuStreamSynchronize), ENTRY(cuStreamWaitEvent), ENTRY(cuEventCreate),
  ENTRY(cuEventDestroy), ENTRY(cuEventSynchronize), ENTRY(cuEventRecord), ENTRY(cuEventElapsedTime), ENTRY(cuMemAlloc),
  ENTRY(cuMemAllocManaged), ENTRY(cuMemFree), ENTRY(cuMemcpyAsync), ENTRY(cuMemsetD16Async), ENTRY(cuMemsetD32Async),
  ENTRY(cuMemHostRegister), ENTRY(cuMemHostUnregister), ENTRY(cuMemHostAlloc), ENTRY(cuStreamWriteValue32),
  ENTRY(cuLinkCreate), ENTRY(cuLinkAddData), ENTRY(cuLinkComplete), ENTRY(cuLinkDestroy), ENTRY(cuCtxSetLimit),
  ENTRY(cuMemGetInfo), ENTRY(cuFuncGetAttribute), ENTRY(cuLaunchKernelEx),
};

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  *function = 0;
  for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
    if (!strcmp(name, entries[i].name)) *function = entries[i].function;
  return 0;
}
