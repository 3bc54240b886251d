// The launcher's stand-in driver, with memory, CUDA IPC, events and kernels that do something.
//
// Device memory is host memory, so CPU tensors serve as CUDA ones. Every kernel is `Y = X + 1` on one float for each
// thread, unless a word in its name says otherwise, and takes a simulated time that depends on its block size.
#define _GNU_SOURCE
#define _TILELANG_CUDA_STUB_INCLUDE_GUARD
#include <cuda.h>
#undef cuMemsetD8Async
#undef cuLaunchKernelEx
#define cuMemsetD8Async unused_memset
#define cuModuleLoadData unused_load
#define cuModuleGetFunction unused_get_function
#define cuLaunchKernelEx unused_launch
#define cuDeviceGetAttribute basic_attribute
#define cuGetErrorName basic_error_name
#include "../launcher/stand_in.c"
#undef cuMemsetD8Async
#undef cuModuleLoadData
#undef cuModuleGetFunction
#undef cuLaunchKernelEx
#undef cuDeviceGetAttribute
#undef cuGetErrorName

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { L2_BYTES = 1 << 16, ALLOCATIONS = 256 };

struct CUevent_st { double ms; };
struct shared { int pid, descriptor; size_t size; };

static struct { void* address; struct shared file; } allocations[ALLOCATIONS];
static CUresult fault;
static double clock_ms;
static int is_l2_cold, is_stalled;

#define WORKING() NEEDS_CONTEXT(); if (fault) return fault

static int is_set(const char* variable, const char* value) {
  return getenv(variable) && !strcmp(getenv(variable), value);
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  if (error == CUDA_ERROR_OUT_OF_MEMORY) return *name = "CUDA_ERROR_OUT_OF_MEMORY", CUDA_SUCCESS;
  return basic_error_name(error, name);
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = 1024, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return *value = 65536, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = L2_BYTES, CUDA_SUCCESS;
    default: return basic_attribute(value, attribute, device);
  }
}
CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return snprintf(name, length, "Simulated card %d", device), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) { return *uuid = (CUuuid){{7, 0, device}}, CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) {
  WORKING();
  if (is_stalled) sleep(100);
  return CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr* out, struct shared file) {
  void* address = mmap(NULL, file.size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0);
  for (int i = 0; i < ALLOCATIONS && address != MAP_FAILED; ++i) {
    if (allocations[i].address) continue;
    allocations[i].address = address, allocations[i].file = file;
    return *out = (CUdeviceptr)address, CUDA_SUCCESS;
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}
static int find(CUdeviceptr address) {
  for (int i = 0; i < ALLOCATIONS; ++i) if (address && allocations[i].address == (void*)address) return i;
  abort();  // freed twice, or never allocated
}
CUresult cuMemGetInfo(size_t* available, size_t* total) {
  WORKING();
  return *available = *total = (size_t)80 << 30, CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
  WORKING();
  if (is_set("SIMULATED_MEMORY", "full")) return CUDA_ERROR_OUT_OF_MEMORY;
  struct shared file = {getpid(), memfd_create("device", MFD_CLOEXEC), size};
  return !size || ftruncate(file.descriptor, size) ? CUDA_ERROR_INVALID_VALUE : map(out, file);
}
CUresult cuMemFree(CUdeviceptr address) {
  WORKING();
  int i = find(address);
  munmap(allocations[i].address, allocations[i].file.size);
  close(allocations[i].file.descriptor);
  return allocations[i].address = NULL, CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void** out, size_t size, unsigned flags) { return cuMemAlloc((CUdeviceptr*)out, size); }
CUresult cuMemFreeHost(void* address) { return cuMemFree((CUdeviceptr)address); }
CUresult cuMemHostRegister(void* address, size_t size, unsigned flags) { WORKING(); return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void* address) { WORKING(); return CUDA_SUCCESS; }

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  WORKING();
  if (is_set("SIMULATED_IPC", "no export")) return CUDA_ERROR_INVALID_VALUE;
  // At the end, to show that the whole handle is passed.
  memcpy(handle->reserved + sizeof *handle - sizeof(struct shared), &allocations[find(address)].file, sizeof(struct shared));
  return CUDA_SUCCESS;
}
CUresult cuIpcOpenMemHandle(CUdeviceptr* out, CUipcMemHandle handle, unsigned flags) {
  WORKING();
  struct shared file;
  memcpy(&file, handle.reserved + sizeof handle - sizeof file, sizeof file);
  if (is_set("SIMULATED_IPC", "no import") || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  if (is_set("SIMULATED_IPC", "fatal")) raise(SIGKILL);
  if (is_set("SIMULATED_IPC", "other memory")) return cuMemAlloc(out, file.size);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", file.pid, file.descriptor);
  file.descriptor = open(path, O_RDWR);
  return file.descriptor < 0 ? CUDA_ERROR_INVALID_VALUE : map(out, file);
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return cuMemFree(address); }

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t size) {
  WORKING();
  is_l2_cold = 0;
  return memcpy((void*)target, (void*)source, size), CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  WORKING();
  return memset((void*)address, value, size), CUDA_SUCCESS;
}
CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  WORKING();
  if (allocations[find(address)].file.size < 4 * count) abort();
  return is_l2_cold = 4 * count >= L2_BYTES, clock_ms += 0.1, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  WORKING();
  return *event = malloc(sizeof **event), flags == CU_EVENT_DEFAULT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuEventRecord(CUevent event, CUstream stream) { WORKING(); return event->ms = clock_ms, CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
  WORKING();
  return *ms = end->ms - start->ms, CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  WORKING();
  recording = 0;
  return *out = calloc(1, sizeof **out), memcmp(image, "\177ELF", 4) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* symbol) {
  *out = &module->functions[module->count++];
  return snprintf((*out)->symbol, sizeof (*out)->symbol, "%s", symbol), CUDA_SUCCESS;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params, void** extra) {
  WORKING();
  const char* name = function->symbol;
  if (config->sharedMemBytes > (unsigned)function->shared_allowed) return CUDA_ERROR_INVALID_VALUE;
  if (strstr(name, "fault")) return fault = CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_SUCCESS;
  if (strstr(name, "stall")) return is_stalled = 1, CUDA_SUCCESS;
  if (strstr(name, "crash")) raise(SIGKILL);
  if (strstr(name, "flaky") && ++function->count > 8) return fault = CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_SUCCESS;

  float *x = *(float**)params[0], *y = *(float**)params[1];
  const int threads = config->blockDimX, count = config->gridDimX * threads - !!strstr(name, "partial");
  const int step = strstr(name, "strided") ? 2 : 1;
  const float added = strstr(name, "wrong") ? 2 : 1;
  for (int i = 0; i < count; ++i) y[i * step] = x[i * step] + (strstr(name, "accumulate") ? y[i * step] : added);
  if (strstr(name, "scribble")) memset(x, 0, count * sizeof *x);

  // 128 threads are best, at 10 us. Each doubling or halving costs 1 us, a warm L2 saves half, and noise is 1%.
  const double us = 10 + abs(__builtin_ctz(threads) - 7) + (rand() % 201 - 100) * 0.001;
  clock_ms += us / (is_l2_cold ? 1000 : 2000);
  return is_l2_cold = 0, CUDA_SUCCESS;
}
