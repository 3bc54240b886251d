// Hands a call's launches to the driver, loading the program's code on first use.
#include <algorithm>

#include "program.h"

namespace launcher {
namespace {

// A launch blocks while the GPU's queue is full.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  // When the interpreter is exiting, Python ends a daemon thread here by unwinding its stack.
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_;
};

// Sets part of the L2 cache aside for a window's lines, and gives it back.
class PersistingL2 {
 public:
  PersistingL2(const Driver& driver, size_t bytes) : driver_(driver), active_(bytes > 0) {
    if (!active_) return;
    const RelaxedCapture relaxed(driver);
    driver.Check(driver.cuCtxGetLimit(&previous_, cu::kPersistingL2Limit), "read the persisting L2 size");
    driver.Check(driver.cuCtxSetLimit(cu::kPersistingL2Limit, bytes), "set the persisting L2 size");
  }
  PersistingL2(const PersistingL2&) = delete;
  ~PersistingL2() {
    if (!active_) return;
    const RelaxedCapture relaxed(driver_);
    driver_.cuCtxResetPersistingL2Cache();
    driver_.cuCtxSetLimit(cu::kPersistingL2Limit, previous_);
  }

 private:
  const Driver& driver_;
  bool active_;
  size_t previous_ = 0;
};

uint64_t Volume(const unsigned* sizes) { return uint64_t{sizes[0]} * sizes[1] * sizes[2]; }

}  // namespace

Program::~Program() {
  for (size_t i = 0; i < modules.size(); ++i) {
    if (modules[i].module && !modules[i].captured) platform->driver.device(int(i)).retired.push_back(modules[i].module);
  }
}

std::optional<Footprint> Call::FindFootprint(PyObject* const* args) const {
  Footprint footprint;
  const auto add = [&](PyObject* object, bool is_written) {
    const std::optional<Span> span = platform_.Storage(object, is_written);
    if (span) footprint.spans.push_back(*span);
    return span.has_value();
  };
  for (size_t i = 0; i < plan_.inputs.size(); ++i) {
    const Param& param = plan_.params[plan_.inputs[i]];
    if (param.kind != Param::kTensor && param.kind != Param::kPointer) {
      if (param.written) return std::nullopt;  // The host code makes an address of it.
    } else if (args[i] != Py_None && (param.host_mapped || !add(args[i], param.written))) {
      return std::nullopt;
    }
  }
  for (const Ref& tensor : frame_->owned) {
    if (!add(tensor.get(), true)) return std::nullopt;
  }
  for (const QueuedLaunch& launch : frame_->launches) {
    footprint.is_cooperative |= plan_.kernels[launch.kernel].cooperative;
  }
  return footprint;
}

void Call::Submit(PyObject* const* args) {
  const cu::Stream stream = platform_.CurrentStream(device_);
  Driver& driver = platform_.driver;
  Device& device = driver.device(device_);
  const ContextScope context(driver, device);
  const bool capturing = driver.IsCapturing(stream);
  LoadedModule& loaded = program_.modules[device_];
  if (!loaded.module) Load(device, loaded, capturing);
  loaded.captured |= capturing;
  for (QueuedLaunch& launch : frame_->launches) {
    Prepare(device, loaded.kernels[launch.kernel], launch);
    launch.function = loaded.kernels[launch.kernel].function;
    launch.config.stream = stream;
  }
  for (const QueuedDescriptor& queued : frame_->descriptors) Encode(loaded.descriptors[queued.index], queued);
  if (window_.bytes) {
    const int most = std::min(driver.Attribute(device, cu::kMaxPersistingBytes),
                              driver.Attribute(device, cu::kMaxWindowBytes));
    window_.bytes = std::min(window_.bytes, size_t(most));
  }
  std::optional<Branch> branch;
  if (capturing && plan_.self_contained && driver.can_branch()) {
    if (std::optional<Footprint> footprint = FindFootprint(args)) {
      branch.emplace(driver, stream, platform_.branches[stream], std::move(*footprint));
    }
  }
  {
    const WithoutGil unlocked;
    const PersistingL2 l2(driver, capturing ? 0 : window_.bytes);
    if (zeros_) driver.Check(driver.cuMemsetD8Async(zeros_, 0, kScratchBytes, stream), "clear scratch memory");
    for (QueuedLaunch& launch : frame_->launches) Launch(launch, capturing);
  }
  if (branch) branch->Join();
}

void Call::Load(Device& device, LoadedModule& loaded, bool capturing) {
  const Driver& driver = platform_.driver;
  const RelaxedCapture relaxed(driver);
  if (!capturing) {
    for (cu::Module module : device.retired) driver.cuModuleUnload(module);
    device.retired.clear();
  }
  cu::Module module = nullptr;
  const cu::Result result = driver.cuModuleLoadData(&module, PyBytes_AS_STRING(program_.cubin.get()));
  if (result == cu::kNoBinaryForGpu) {
    Fail(Fault::kLaunch, "compiled for ", program_.arch, ", which cuda:", device_, " (sm_",
         driver.Attribute(device, cu::kCapabilityMajor), driver.Attribute(device, cu::kCapabilityMinor),
         ") cannot run: ", driver.Describe(result), driver.UpgradeAdvice());
  }
  if (result) Fail(Fault::kLaunch, "cannot load the compiled code: ", driver.Describe(result), driver.UpgradeAdvice());
  std::vector<LoadedKernel> kernels(plan_.kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Kernel& kernel = plan_.kernels[i];
    cu::Result status = driver.cuModuleGetFunction(&kernels[i].function, module, kernel.symbol.c_str());
    if (!status && Volume(kernel.cluster.data()) > 8) {
      status = driver.cuFuncSetAttribute(kernels[i].function, cu::kNonPortableClusterSize, 1);
    }
    if (status) {
      device.retired.push_back(module);
      Fail(Fault::kLaunch, "cannot load kernel '", kernel.name, "': ", driver.Describe(status), driver.UpgradeAdvice());
    }
  }
  loaded = {module, false, std::move(kernels), std::vector<EncodedDescriptor>(plan_.descriptors.size())};
}

void Call::Prepare(const Device& device, LoadedKernel& loaded, const QueuedLaunch& launch) {
  const Driver& driver = platform_.driver;
  const Kernel& kernel = plan_.kernels[launch.kernel];
  const unsigned shared_bytes = launch.config.shared_bytes;
  if (shared_bytes > loaded.shared_bytes_allowed) {
    if (cu::Result result = driver.cuFuncSetAttribute(loaded.function, cu::kMaxDynamicSharedBytes, int(shared_bytes))) {
      int static_bytes = 0;
      driver.cuFuncGetAttribute(&static_bytes, cu::kStaticSharedBytes, loaded.function);
      Fail(Fault::kLaunch, "kernel '", kernel.name, "' needs ", uint64_t{shared_bytes} + static_bytes,
           " bytes of shared memory, and this GPU gives a block at most ",
           driver.Attribute(device, cu::kMaxSharedBytes), ": ", driver.Describe(result));
    }
    loaded.shared_bytes_allowed = shared_bytes;
  }
  if (!kernel.cooperative) return;
  const uint64_t threads = std::min<uint64_t>(Volume(launch.config.block), INT32_MAX);
  if (threads != loaded.resident_threads || shared_bytes != loaded.resident_shared_bytes) {
    int blocks = 0;
    driver.Check(
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, loaded.function, int(threads), shared_bytes),
        "work out how many blocks fit on the GPU");
    loaded.resident_blocks = uint64_t(blocks) * driver.Attribute(device, cu::kMultiprocessorCount);
    loaded.resident_threads = threads;
    loaded.resident_shared_bytes = shared_bytes;
  }
  if (Volume(launch.config.grid) > loaded.resident_blocks) {
    Fail(Fault::kLaunch, "kernel '", kernel.name, "' uses T.sync_grid, so all its ", Volume(launch.config.grid),
         " blocks must be resident at once, but this GPU holds ", loaded.resident_blocks, " (of ", threads,
         " threads and ", shared_bytes, " bytes of dynamic shared memory, on ",
         driver.Attribute(device, cu::kMultiprocessorCount), " SMs): CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE");
  }
}

void Call::Encode(EncodedDescriptor& cached, const QueuedDescriptor& queued) {
  const DescriptorFields& f = queued.fields;
  if (!cached.valid || std::memcmp(&cached.fields, &f, sizeof f) != 0) {
    const Driver& driver = platform_.driver;
    const Descriptor& descriptor = plan_.descriptors[queued.index];
    const auto rank = uint32_t(descriptor.shape.size());
    void* address = reinterpret_cast<void*>(f.address);
    const cu::Result result =
        descriptor.im2col
            ? driver.cuTensorMapEncodeIm2col(&cached.map, descriptor.dtype, rank, address, f.shape, f.strides, f.lower,
                                             f.upper, f.box[0], f.box[1], f.element_strides, f.modes[0], f.modes[1],
                                             f.modes[2], f.modes[3])
            : driver.cuTensorMapEncodeTiled(&cached.map, descriptor.dtype, rank, address, f.shape, f.strides, f.box,
                                            f.element_strides, f.modes[0], f.modes[1], f.modes[2], f.modes[3]);
    cached.valid = !result;
    cached.fields = f;
    if (result) {
      Fail(Fault::kLaunch, "cannot make the TMA descriptor of argument '", descriptor.name,
           "' (innermost first: shape ", TupleText(f.shape, rank), ", byte strides ", TupleText(f.strides, rank - 1),
           ", box ", TupleText(f.box, descriptor.box.size()), "; address offset ", f.address % 32,
           " from 32-byte alignment): ", driver.Describe(result));
    }
  }
  std::memcpy(&frame_->words[queued.offset], &cached.map, kDescriptorBytes);
}

void Call::Launch(QueuedLaunch& launch, bool capturing) {
  const Kernel& kernel = plan_.kernels[launch.kernel];
  std::vector<void*>& pointers = frame_->pointers;
  pointers.clear();
  uint64_t* word = frame_->words.data() + launch.offset;
  for (size_t size : kernel.param_sizes) {
    pointers.push_back(word);
    word += (size + 7) / 8;
  }

  cu::LaunchConfig& config = launch.config;
  cu::LaunchAttribute attributes[4];
  config.attributes = attributes;
  auto add = [&](cu::LaunchAttribute::Id id) -> auto& {
    return (attributes[config.attribute_count++] = {id, {}}).value;
  };
  if (Volume(kernel.cluster.data()) > 1) {
    std::copy_n(kernel.cluster.data(), 3, add(cu::LaunchAttribute::kCluster).cluster);
  }
  if (kernel.cooperative) add(cu::LaunchAttribute::kCooperative).flag = 1;
  if ((kernel.dependent && !kernel.cooperative) || (kernel.waits_first && capturing)) {
    add(cu::LaunchAttribute::kDependentLaunch).flag = 1;
  }
  if (window_.bytes && window_.base) add(cu::LaunchAttribute::kAccessWindow).window = window_;

  const Driver& driver = platform_.driver;
  void** arguments = pointers.empty() ? nullptr : pointers.data();
  if (cu::Result result = driver.cuLaunchKernelEx(&config, launch.function, arguments, nullptr)) {
    Fail(Fault::kLaunch, "cannot launch kernel '", kernel.name, "' with grid ", TupleText(config.grid, 3), ", block ",
         TupleText(config.block, 3), ", cluster ", TupleText(kernel.cluster.data(), 3), " and ", config.shared_bytes,
         " bytes of dynamic shared memory: ", driver.Describe(result));
  }
}

}  // namespace launcher
