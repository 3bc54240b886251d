#include "driver.h"

#include <dlfcn.h>

namespace launcher {
namespace {

constexpr int kOldestVersion = 13000;
constexpr const char* kNeedsGpu = "launching needs an NVIDIA GPU and a driver for CUDA 13 (580 or newer), but ";

void* FindFunction(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (!function) Fail(Fault::kSetup, kNeedsGpu, "this driver has no ", name);
  return function;
}

}  // namespace

Driver::Driver(const std::string& library) {
  if (library.empty()) return;
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);  // never closed: the driver does not survive that
  if (!handle) Fail(Fault::kSetup, kNeedsGpu, "no driver was found (", dlerror(), ")");
#define X(name, ...) name = reinterpret_cast<decltype(name)>(FindFunction(handle, #name));
  LAUNCHER_DRIVER_FUNCTIONS(X)
#undef X
#define X(name, ...) name = reinterpret_cast<decltype(name)>(dlsym(handle, #name));
  LAUNCHER_GRAPH_FUNCTIONS(X)
#undef X
  using GetVersion = cu::Result (*)(int*);
  if (auto get = reinterpret_cast<GetVersion>(dlsym(handle, "cuDriverGetVersion"))) get(&version_);
  if (cu::Result result = cuInit(0)) Fail(Fault::kSetup, kNeedsGpu, "the driver did not start: ", Describe(result));
  int count = 0;
  Check(cuDeviceGetCount(&count), "count the GPUs");
  devices_.resize(count);
}

Device& Driver::device(int index) {
  if (size_t(index) >= devices_.size()) Fail(Fault::kLaunch, "the driver has no device cuda:", index);
  Device& device = devices_[index];
  if (!device.context) {
    Check(cuDeviceGet(&device.handle, index), "find the GPU");
    Check(cuDevicePrimaryCtxRetain(&device.context, device.handle), "get the GPU's context");
  }
  return device;
}

int Driver::Attribute(const Device& device, int attribute) const {
  int value = 0;
  Check(cuDeviceGetAttribute(&value, attribute, device.handle), "query the GPU");
  return value;
}

bool Driver::IsCapturing(cu::Stream stream) const {
  int status = 0;
  // The default stream cannot be captured. If the query fails, the launch reports why.
  return stream && (cuStreamIsCapturing(stream, &status) || status);
}

std::string Driver::UpgradeAdvice() const {
  if (version_ >= kOldestVersion) return "";
  const std::string found = version_ ? Join({", and this is for ", version_ / 1000, ".", version_ % 1000 / 10}) : "";
  return Join({". The code needs a driver for CUDA 13", found, ". Install NVIDIA's driver 580 or newer, or on a ",
               "data-centre GPU its cuda-compat-13 package"});
}

std::string Driver::Describe(cu::Result result) const {
  const char *name = nullptr, *meaning = nullptr;
  if (cuGetErrorName(result, &name) || cuGetErrorString(result, &meaning)) return Join({"CUDA error ", result});
  return Join({name, " (", meaning, ")"});
}

ContextScope::ContextScope(const Driver& driver, const Device& device) : driver_(driver) {
  cu::Context current = nullptr;
  driver.Check(driver.cuCtxGetCurrent(&current), "get the current context");
  if (current == device.context) return;
  driver.Check(driver.cuCtxPushCurrent_v2(device.context), "switch to the GPU's context");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  cu::Context popped;
  if (pushed_) driver_.cuCtxPopCurrent_v2(&popped);
}

}  // namespace launcher
