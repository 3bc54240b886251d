// A compiled program, and one call of it.
//
// A call has three steps, so that a mistake anywhere launches nothing: bind the arguments (arguments.cc), run the
// plan's body to collect launches (call.cc), then hand them to the driver (launch.cc). The GIL guards all shared state.
#pragma once

#include <memory>

#include "plan.h"
#include "platform.h"

namespace launcher {

constexpr int64_t kScratchBytes = 128;

// The arguments of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col. It has no padding, so memcmp compares it.
struct DescriptorFields {
  uint64_t address, shape[kMaxDescriptorRank], strides[kMaxDescriptorRank - 1];
  uint32_t element_strides[kMaxDescriptorRank], box[kMaxDescriptorRank];
  int lower[kMaxDescriptorRank - 2], upper[kMaxDescriptorRank - 2], modes[4];
};
static_assert(std::has_unique_object_representations_v<DescriptorFields>);

struct QueuedDescriptor {
  size_t index, offset;  // in the plan, and in Frame::words
  DescriptorFields fields;
};

struct QueuedLaunch {
  size_t kernel, offset;  // in the plan, and in Frame::words
  cu::LaunchConfig config;
  cu::Function function;
};

// The working memory of one call. Frames are reused, so that a call allocates nothing.
struct Frame {
  State state;
  std::vector<int64_t> scratch;
  std::vector<Ref> owned;  // the outputs, then workspaces
  std::vector<Ref> exports;  // of the arguments that came through __dlpack__
  std::vector<QueuedLaunch> launches;
  std::vector<QueuedDescriptor> descriptors;
  std::vector<uint64_t> words;  // the kernels' arguments
  std::vector<void*> pointers;
};

struct LoadedKernel {
  cu::Function function = nullptr;
  unsigned shared_bytes_allowed = 0;
  // The last answer to how many blocks of a cooperative launch fit.
  uint64_t resident_threads = 0, resident_shared_bytes = 0, resident_blocks = 0;
};

struct EncodedDescriptor {
  cu::TensorMap map;
  DescriptorFields fields;
  bool valid = false;
};

// A program's code on one device.
struct LoadedModule {
  cu::Module module = nullptr;
  bool captured = false;  // a graph may refer to it for ever
  std::vector<LoadedKernel> kernels;
  std::vector<EncodedDescriptor> descriptors;
};

struct Program {
  ~Program();

  Plan plan;
  Ref cubin;
  std::string arch;
  std::shared_ptr<Platform> platform;  // set by the first call
  std::vector<Ref> output_dtypes;
  Ref byte_dtype;
  std::vector<LoadedModule> modules;  // by device
  std::vector<std::unique_ptr<Frame>> idle_frames;
};

class Call {
 public:
  Call(Program& program, PyObject* warning_type);
  Call(const Call&) = delete;
  ~Call();

  // Returns the only output, or a list of them.
  Ref Run(PyObject* const* args, size_t count);

 private:
  enum class Flow { kNext, kBreak, kContinue, kReturn };

  int64_t Eval(Expr expr) const { return Evaluate(plan_, frame_->state, expr); }

  // arguments.cc
  void BindArguments(PyObject* const* args, size_t count);
  void ReadArgument(size_t index, PyObject* object);
  bool ReadTensor(size_t index, PyObject* object);
  void CheckDevice(const Param& param, const dlpack::Tensor& view);
  void MapHostMemory(size_t index);
  void CheckLayout(size_t index) const;
  [[noreturn]] void FailLayout(const Param& param, bool strides) const;
  void AllocateOutput(size_t position);

  // call.cc
  Flow Execute(const std::vector<Statement>& block);
  Flow Execute(const Statement& statement);
  Flow Loop(const Statement& loop);
  uint64_t AllocateWorkspace(int64_t bytes);
  void QueueLaunch(const Statement& launch);
  DescriptorFields EvaluateDescriptor(const Descriptor& descriptor);

  // launch.cc
  void Submit(PyObject* const* args);
  std::optional<Footprint> FindFootprint(PyObject* const* args) const;
  void Load(Device& device, LoadedModule& loaded, bool capturing);
  void Prepare(const Device& device, LoadedKernel& loaded, const QueuedLaunch& launch);
  void Encode(EncodedDescriptor& cached, const QueuedDescriptor& queued);
  void Launch(QueuedLaunch& launch, bool capturing);

  Program& program_;
  const Plan& plan_;
  Platform& platform_;
  PyObject* warning_type_;
  std::unique_ptr<Frame> frame_;
  int device_ = -1;
  const Param* device_source_ = nullptr;
  uint64_t zeros_ = 0;  // what the descriptors of empty tensors point to
  cu::AccessWindow window_{};
  int64_t iterations_ = 0;
};

}  // namespace launcher
