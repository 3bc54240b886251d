// A recording stand-in for libcuda, and for torch's view of a GPU. It is compiled against the real cuda.h and dlpack.h,
// so it also checks the launcher's own declarations of both.
//
// A "cubin" is text with a line per kernel: its symbol, then the bytes of each parameter.
#define _TILELANG_CUDA_STUB_INCLUDE_GUARD  // TileLang ships cuda.h for stub drivers, which this is
#include <cuda.h>
#include <dlpack/dlpack.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, SMS = 132, MAX_SHARED = 232448, MAX_PERSISTING = 32 << 20, HOST_MAPPING = 1 << 30, PLACES = 16 };

struct CUctx_st { int device; };
struct CUfunc_st { char symbol[256]; int device, count, sizes[256], shared_allowed; };
struct CUmod_st { int count; struct CUfunc_st functions[8]; };

static struct CUctx_st contexts[DEVICES] = {{0}, {1}};
static __thread CUcontext context_stack[8];
static __thread int context_depth;
static __thread CUstreamCaptureMode capture_mode;
static __thread uintptr_t current_stream;
static size_t l2_limit;

// Set by the tests.
int recording = 1, failure, driver_version = 13000;
uintptr_t capturing_stream;
char failing_call[64];
static struct { uintptr_t address; int type, index, pinned; } places[PLACES];
static int place_count;
// The graph being captured. Its nodes are numbers from 1, and the next follows those in `position`.
cuuint64_t capture_id;
static CUgraphNode position[64];
static size_t position_count, node_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char journal[1 << 22];
static size_t journal_size;

static void note(const char* format, ...) {
  if (!recording || journal_size > sizeof journal - 4096) return;
  va_list args;
  va_start(args, format);
  journal_size += vsprintf(journal + journal_size, format, args);
  va_end(args);
}

#define EVENT(...) (pthread_mutex_lock(&lock), note(__VA_ARGS__), note("\n"), pthread_mutex_unlock(&lock))
#define NOTE_LIST(name, values, count)                                                       \
  note(",\"" name "\":[");                                                                   \
  for (int i = 0; i < (int)(count); ++i) note(i ? ",%lld" : "%lld", (long long)(values)[i]); \
  note("]")
#define MAY_FAIL() if (!strcmp(failing_call, __func__)) return failure
#define NEEDS_CONTEXT() MAY_FAIL(); if (!context_stack[context_depth]) return CUDA_ERROR_INVALID_CONTEXT
#define NOT_IN_CAPTURE() \
  if (capturing_stream && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

const char* take_journal(void) {
  journal[journal_size] = 0;
  journal_size = 0;
  return journal;
}
void reset(void) {
  place_count = failing_call[0] = capturing_stream = current_stream = journal_size = 0;
  position_count = node_count = 0;
  ++capture_id;
  recording = 1;
  driver_version = 13000;
}
void set_stream(uintptr_t stream) { current_stream = stream; }
uintptr_t get_stream(int device) { return current_stream ? current_stream + device : 0; }
void set_context(int device) { context_stack[context_depth] = device < 0 ? NULL : &contexts[device]; }
int get_context(void) { return context_stack[context_depth] ? context_stack[context_depth]->device : -1; }

// Every tensor looks as if it were on cuda:0, unless it has been placed elsewhere.
void place(uintptr_t address, int type, int index, int pinned) {
  int i = place_count++ % PLACES;
  places[i].address = address, places[i].type = type, places[i].index = index, places[i].pinned = pinned;
}
static int find_place(uintptr_t address) {
  for (int i = place_count < PLACES ? place_count : PLACES; i--;) if (places[i].address == address) return i;
  return -1;
}
int device_type_of(uintptr_t address) { return find_place(address) < 0 ? kDLCUDA : places[find_place(address)].type; }
int device_index_of(uintptr_t address) { return find_place(address) < 0 ? 0 : places[find_place(address)].index; }

static DLPackExchangeAPI torch_api, wrapped_api;
static int view(void* object, DLTensor* out) {
  if (torch_api.dltensor_from_py_object_no_sync(object, out)) return -1;
  uintptr_t address = (uintptr_t)out->data + out->byte_offset;
  out->device = (DLDevice){device_type_of(address), device_index_of(address)};
  return 0;
}
static int work_stream(DLDeviceType type, int32_t device, void** out) {
  *out = type == kDLCUDA ? (void*)get_stream(device) : NULL;
  return 0;
}
void* wrap_exchange_api(const DLPackExchangeAPI* api) {
  wrapped_api = torch_api = *api;
  wrapped_api.dltensor_from_py_object_no_sync = view;
  wrapped_api.current_work_stream = work_stream;
  return &wrapped_api;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  switch (error) {
#define NAME(code) case code: *name = #code; return CUDA_SUCCESS
    NAME(CUDA_ERROR_INVALID_VALUE);
    NAME(CUDA_ERROR_NO_DEVICE);
    NAME(CUDA_ERROR_INVALID_CONTEXT);
    NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
    NAME(CUDA_ERROR_NOT_FOUND);
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuGetErrorString(CUresult error, const char** text) { return *text = "as simulated", CUDA_SUCCESS; }
CUresult cuInit(unsigned flags) { MAY_FAIL(); return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = DEVICES, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) { return *out = &contexts[device], CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = context_stack[context_depth], CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return context_stack[++context_depth] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = context_stack[context_depth--], CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = SMS, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 8, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 9, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = MAX_SHARED, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE: return *value = MAX_PERSISTING, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE: return *value = 4 * MAX_PERSISTING, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  NEEDS_CONTEXT();
  return *value = l2_limit, limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  NEEDS_CONTEXT();
  EVENT("{\"call\":\"l2_limit\",\"bytes\":%zu}", l2_limit = value);
  return limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuCtxResetPersistingL2Cache(void) {
  NEEDS_CONTEXT();
  EVENT("{\"call\":\"l2_reset\"}");
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = (uintptr_t)stream == capturing_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}
static void note_node(const CUgraphNode* after, size_t count) {
  note(",\"node\":%zu", ++node_count);
  NOTE_LIST("after", after, count);
}
static void capture_node(void) {
  note_node(position, position_count);
  position[0] = (CUgraphNode)node_count, position_count = 1;
}
void capture_other_work(void) { note("{\"call\":\"other\""), capture_node(), note("}\n"); }
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                   const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count) {
  static const CUgraphEdgeData usual[64];
  _Static_assert(sizeof *usual == 8, "the launcher reads an edge as one word");
  MAY_FAIL();
  *id = capture_id, *graph = NULL, *nodes = position, *edges = usual, *count = position_count;
  return cuStreamIsCapturing(stream, status);
}
CUresult cuStreamUpdateCaptureDependencies_v2(CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData* edges,
                                              size_t count, unsigned flags) {
  MAY_FAIL();
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) position_count = 0;
  for (size_t i = 0; i < count; ++i) position[position_count++] = nodes[i];
  return CUDA_SUCCESS;
}
CUresult cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count) {
  note("{\"call\":\"empty\""), note_node(after, count), note("}\n");
  return *node = (CUgraphNode)node_count, CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  CUstreamCaptureMode previous = capture_mode;
  return capture_mode = *mode, *mode = previous, CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = driver_version, CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  NEEDS_CONTEXT();
  NOT_IN_CAPTURE();
  CUmodule module = *out = calloc(1, sizeof **out);
  for (char* text = (char*)image; *text; ++text) {
    CUfunction function = &module->functions[module->count++];
    function->device = get_context();
    size_t length = strcspn(text, " \n");
    memcpy(function->symbol, text, length);
    for (text += length; *text == ' ';) function->sizes[function->count++] = strtol(text, &text, 10);
  }
  EVENT("{\"call\":\"load\",\"module\":%zu,\"device\":%d}", (size_t)module, get_context());
  return CUDA_SUCCESS;
}
CUresult cuModuleUnload(CUmodule module) {
  NEEDS_CONTEXT();
  EVENT("{\"call\":\"unload\",\"module\":%zu}", (size_t)module);
  free(module);
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* symbol) {
  NEEDS_CONTEXT();
  for (int i = 0; i < module->count; ++i) {
    if (!strcmp(module->functions[i].symbol, symbol)) return *out = &module->functions[i], CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return *value = 0, attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) return CUDA_SUCCESS;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MAX_SHARED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return function->shared_allowed = value, CUDA_SUCCESS;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads, size_t shared) {
  NEEDS_CONTEXT();
  return threads > 0 ? (*blocks = 2048 / threads, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetFlags(unsigned* flags, void* address) {
  NEEDS_CONTEXT();
  int i = find_place((uintptr_t)address);
  return i >= 0 && places[i].pinned ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* address, unsigned flags) {
  NEEDS_CONTEXT();
  return *out = (uintptr_t)address + HOST_MAPPING, CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  NEEDS_CONTEXT();
  EVENT("{\"call\":\"memset\",\"address\":%llu,\"value\":%d,\"bytes\":%zu}", address, value, bytes);
  return CUDA_SUCCESS;
}

// A descriptor's bytes are the address that it describes, then its outermost size.
static CUresult begin_descriptor(CUtensorMap* map, int type, int rank, void* address, const cuuint64_t* shape,
                                 const cuuint64_t* strides, const cuuint32_t* element_strides, const int* modes) {
  if ((uintptr_t)map % 64 || !address || (uintptr_t)address % 16) return CUDA_ERROR_INVALID_VALUE;
  for (int i = 0; i < rank; ++i) if (!shape[i] || (i && strides[i - 1] % 16)) return CUDA_ERROR_INVALID_VALUE;
  *map = (CUtensorMap){{(uintptr_t)address, shape[rank - 1]}};
  pthread_mutex_lock(&lock);
  note("{\"call\":\"encode\",\"dtype\":%d,\"address\":%zu", type, (size_t)address);
  NOTE_LIST("shape", shape, rank);
  NOTE_LIST("strides", strides, rank - 1);
  NOTE_LIST("element_strides", element_strides, rank);
  NOTE_LIST("modes", modes, 4);
  return CUDA_SUCCESS;
}
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2, CUtensorMapFloatOOBfill fill) {
  NEEDS_CONTEXT();
  int modes[] = {interleave, swizzle, l2, fill};
  CUresult result = begin_descriptor(map, type, rank, address, shape, strides, element_strides, modes);
  if (result) return result;
  NOTE_LIST("box", box, rank);
  note("}\n");
  return pthread_mutex_unlock(&lock);
}
CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                 const cuuint64_t* shape, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* element_strides,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion l2, CUtensorMapFloatOOBfill fill) {
  NEEDS_CONTEXT();
  int modes[] = {interleave, swizzle, l2, fill};
  CUresult result = begin_descriptor(map, type, rank, address, shape, strides, element_strides, modes);
  if (result) return result;
  NOTE_LIST("lower", lower, rank - 2);
  NOTE_LIST("upper", upper, rank - 2);
  note(",\"channels\":%u,\"pixels\":%u}\n", channels, pixels);
  return pthread_mutex_unlock(&lock);
}

static void note_attribute(const CUlaunchAttribute* attribute) {
  const CUlaunchAttributeValue* value = &attribute->value;
  const CUaccessPolicyWindow* window = &value->accessPolicyWindow;
  switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: return note("\"cooperative\":%d", value->cooperative);
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return note("\"dependent\":%d", value->programmaticStreamSerializationAllowed);
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      return note("\"cluster\":[%u,%u,%u]", value->clusterDim.x, value->clusterDim.y, value->clusterDim.z);
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
      return note("\"window\":[%zu,%zu,%g,%s]", (size_t)window->base_ptr, window->num_bytes, window->hitRatio,
                  window->hitProp == CU_ACCESS_PROPERTY_PERSISTING && window->missProp == CU_ACCESS_PROPERTY_STREAMING
                      ? "true" : "false");
    default: return note("\"unknown\":%d", attribute->id);
  }
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** params, void** extra) {
  NEEDS_CONTEXT();
  if (function->device != get_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (!c->gridDimX || !c->gridDimY || !c->gridDimZ || c->sharedMemBytes > (unsigned)function->shared_allowed) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (!recording) return CUDA_SUCCESS;
  pthread_mutex_lock(&lock);
  note("{\"call\":\"launch\",\"symbol\":\"%s\",\"device\":%d,\"stream\":%zu,\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u]",
       function->symbol, function->device, (size_t)c->hStream, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX,
       c->blockDimY, c->blockDimZ);
  if (capturing_stream && (uintptr_t)c->hStream == capturing_stream) capture_node();
  note(",\"shared\":%u,\"attributes\":{", c->sharedMemBytes);
  for (unsigned i = 0; i < c->numAttrs; ++i) note(i ? "," : ""), note_attribute(&c->attrs[i]);
  note("},\"params\":[");
  for (int i = 0; i < function->count; ++i) {
    note(i ? ",\"" : "\"");
    for (int j = 0; j < function->sizes[i]; ++j) note("%02x", ((unsigned char*)params[i])[j]);
    note("\"");
  }
  note("]}\n");
  return pthread_mutex_unlock(&lock);
}
