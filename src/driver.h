// The part of the CUDA driver's ABI (12.0 and later) that the launcher uses, loaded at run time.
#pragma once

#include <cstddef>
#include <vector>

#include "support.h"

namespace launcher {
namespace cu {

using Result = int;
using Context = struct ContextTag*;
using Module = struct ModuleTag*;
using Function = struct FunctionTag*;
using Graph = struct GraphTag*;
using Node = struct NodeTag*;
using Stream = void*;

constexpr Result kNoBinaryForGpu = 209;
constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76, kMaxSharedBytes = 97,
              kMaxPersistingBytes = 108, kMaxWindowBytes = 109;
constexpr int kStaticSharedBytes = 1, kMaxDynamicSharedBytes = 8, kNonPortableClusterSize = 14;
constexpr int kPersistingL2Limit = 6;
constexpr int kAccessStreaming = 1, kAccessPersisting = 2;
constexpr int kCaptureActive = 1, kCaptureRelaxed = 2;
constexpr unsigned kAddDependencies = 0, kSetDependencies = 1;

struct AccessWindow {
  uint64_t base;
  size_t bytes;
  float hit_ratio;
  int on_hit, on_miss;
};

struct LaunchAttribute {
  enum Id : int { kAccessWindow = 1, kCooperative = 2, kCluster = 4, kDependentLaunch = 6 } id;
  union {
    char padding[64];
    AccessWindow window;
    unsigned cluster[3];
    int flag;
  } value;
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct alignas(128) TensorMap {
  char bytes[128];
};

static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56);

}  // namespace cu

#define LAUNCHER_DRIVER_FUNCTIONS(X)                                                                               \
  X(cuGetErrorName, cu::Result, const char**)                                                                      \
  X(cuGetErrorString, cu::Result, const char**)                                                                    \
  X(cuInit, unsigned)                                                                                              \
  X(cuDeviceGetCount, int*)                                                                                        \
  X(cuDeviceGet, int*, int)                                                                                        \
  X(cuDeviceGetAttribute, int*, int, int)                                                                          \
  X(cuDevicePrimaryCtxRetain, cu::Context*, int)                                                                   \
  X(cuCtxGetCurrent, cu::Context*)                                                                                 \
  X(cuCtxPushCurrent_v2, cu::Context)                                                                              \
  X(cuCtxPopCurrent_v2, cu::Context*)                                                                              \
  X(cuCtxGetLimit, size_t*, int)                                                                                   \
  X(cuCtxSetLimit, int, size_t)                                                                                    \
  X(cuCtxResetPersistingL2Cache, void)                                                                             \
  X(cuModuleLoadData, cu::Module*, const void*)                                                                    \
  X(cuModuleUnload, cu::Module)                                                                                    \
  X(cuModuleGetFunction, cu::Function*, cu::Module, const char*)                                                   \
  X(cuFuncGetAttribute, int*, int, cu::Function)                                                                   \
  X(cuFuncSetAttribute, cu::Function, int, int)                                                                    \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, cu::Function, int, size_t)                                  \
  X(cuLaunchKernelEx, const cu::LaunchConfig*, cu::Function, void**, void**)                                       \
  X(cuStreamIsCapturing, cu::Stream, int*)                                                                         \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                                       \
  X(cuMemHostGetFlags, unsigned*, void*)                                                                           \
  X(cuMemHostGetDevicePointer_v2, uint64_t*, void*, unsigned)                                                      \
  X(cuMemsetD8Async, uint64_t, unsigned char, size_t, cu::Stream)                                                  \
  X(cuTensorMapEncodeTiled, cu::TensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*,                \
    const uint32_t*, const uint32_t*, int, int, int, int)                                                          \
  X(cuTensorMapEncodeIm2col, cu::TensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const int*,   \
    const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int)

// Without these, a graph gets no branches. An edge's data is 8 bytes, which are zeros for the usual kind.
#define LAUNCHER_GRAPH_FUNCTIONS(X)                                                                                  \
  X(cuStreamGetCaptureInfo_v3, cu::Stream, int*, uint64_t*, cu::Graph*, const cu::Node**, const uint64_t**, size_t*) \
  X(cuStreamUpdateCaptureDependencies_v2, cu::Stream, cu::Node*, const uint64_t*, size_t, unsigned)                  \
  X(cuGraphAddEmptyNode, cu::Node*, cu::Graph, const cu::Node*, size_t)

struct Device {
  int handle = 0;
  cu::Context context = nullptr;  // the primary one, which torch uses
  // Modules whose kernels are gone. Unloading waits for the GPU and would spoil a graph capture, so it cannot be
  // done by the garbage collector: the next load on this device does it.
  std::vector<cu::Module> retired;
};

class Driver {
 public:
  // With no library, calls are only rehearsed.
  explicit Driver(const std::string& library);

  bool is_loaded() const { return cuInit != nullptr; }
  bool can_branch() const {
    return cuStreamGetCaptureInfo_v3 && cuStreamUpdateCaptureDependencies_v2 && cuGraphAddEmptyNode;
  }
  size_t device_count() const { return devices_.size(); }
  Device& device(int index);
  int Attribute(const Device& device, int attribute) const;
  bool IsCapturing(cu::Stream stream) const;

  // "CUDA_ERROR_NAME (what it means)".
  std::string Describe(cu::Result result) const;
  // What to add to the message of a failed load. Empty if the driver is new enough.
  std::string UpgradeAdvice() const;
  void Check(cu::Result result, const char* action) const {
    if (result) Fail(Fault::kLaunch, "cannot ", action, ": ", Describe(result));
  }

#define X(name, ...) cu::Result (*name)(__VA_ARGS__) = nullptr;
  LAUNCHER_DRIVER_FUNCTIONS(X)
  LAUNCHER_GRAPH_FUNCTIONS(X)
#undef X

 private:
  std::vector<Device> devices_;
  int version_ = 0;
};

// Makes a device's context current, and leaves the thread as it was found: torch reads its current device from there.
class ContextScope {
 public:
  ContextScope(const Driver& driver, const Device& device);
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

// Allows calls that a graph capture, on any thread, would otherwise forbid.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(driver) { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Driver& driver_;
  int mode_ = cu::kCaptureRelaxed;
};

}  // namespace launcher
