// Runs a plan's body, which queues launches without touching the GPU.
#include <algorithm>

#include "program.h"

namespace launcher {
namespace {

// A call queues all its launches before it makes any, so loops need a bound.
constexpr int64_t kMaxIterations = 1 << 20;
constexpr int64_t kMaxGrid[] = {INT32_MAX, 65535, 65535};
// CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B: this type and the later ones are sub-byte, and need more than one element.
constexpr int kFirstPackedTmaType = 13;

}  // namespace

Call::Call(Program& program, PyObject* warning_type)
    : program_(program), plan_(program.plan), platform_(*program.platform), warning_type_(warning_type) {
  if (program.idle_frames.empty()) {
    frame_ = std::make_unique<Frame>();
  } else {
    frame_ = std::move(program.idle_frames.back());
    program.idle_frames.pop_back();
  }
  State& state = frame_->state;
  state.slots.assign(plan_.slots, 0);
  state.args.assign(plan_.params.size(), 0);
  state.given.assign(plan_.params.size(), State::kNone);
  state.extents.assign(plan_.extents, 0);
}

Call::~Call() {
  // torch reuses a freed workspace only for later work on the same stream.
  frame_->owned.clear();
  frame_->exports.clear();
  frame_->launches.clear();
  frame_->descriptors.clear();
  frame_->words.clear();
  program_.idle_frames.push_back(std::move(frame_));
}

Ref Call::Run(PyObject* const* args, size_t count) {
  BindArguments(args, count);
  Execute(plan_.body);
  if (!frame_->launches.empty() && platform_.driver.is_loaded()) {
    try {
      Submit(args);
    } catch (const Failure&) {
      // Earlier kernels of the program may be running. The driver's refusal matters more than torch's.
      try {
        platform_.Hold(frame_->exports, device_);
      } catch (const PythonError&) {
        TakePythonError();
      }
      throw;
    }
    platform_.Hold(frame_->exports, device_);
  }
  if (plan_.outputs.size() == 1) return std::move(frame_->owned[0]);
  Ref outputs(PyList_New(plan_.outputs.size()));
  for (size_t i = 0; i < plan_.outputs.size(); ++i) PyList_SET_ITEM(outputs.get(), i, frame_->owned[i].release());
  return outputs;
}

Call::Flow Call::Execute(const std::vector<Statement>& block) {
  for (const Statement& statement : block) {
    if (Flow flow = Execute(statement); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Call::Flow Call::Execute(const Statement& s) {
  switch (s.kind) {
    case Statement::kLet:
      frame_->state.slots[s.target] = Eval(s.operands[0]);
      break;
    case Statement::kCheck:
      if (!Eval(s.operands[0])) Fail(Fault::kArgument, s.message);
      break;
    case Statement::kWarnUnless:
      if (!Eval(s.operands[0]) && PyErr_WarnFormat(warning_type_, 1, "%s: %s", plan_.name.c_str(), s.message.c_str())) {
        throw PythonError{};
      }
      break;
    case Statement::kIf: return Execute(Eval(s.operands[0]) ? s.body : s.otherwise);
    case Statement::kFor:
    case Statement::kWhile: return Loop(s);
    case Statement::kBreak: return Flow::kBreak;
    case Statement::kContinue: return Flow::kContinue;
    case Statement::kReturn: return Flow::kReturn;
    case Statement::kWorkspace:
      frame_->state.slots[s.target] = AllocateWorkspace(Eval(s.operands[0]));
      break;
    case Statement::kPersist:
      window_ = {uint64_t(Eval(s.operands[0])), size_t(Eval(s.operands[1])),
                 float(BitCast<double>(Eval(s.operands[2]))), cu::kAccessPersisting, cu::kAccessStreaming};
      break;
    case Statement::kLaunch:
      QueueLaunch(s);
      break;
  }
  return Flow::kNext;
}

Call::Flow Call::Loop(const Statement& loop) {
  const bool counted = loop.kind == Statement::kFor;
  const uint64_t start = counted ? Eval(loop.operands[0]) : 0, step = counted ? Eval(loop.operands[2]) : 0;
  const int64_t extent = counted ? Eval(loop.operands[1]) : 0;
  for (uint64_t done = 0; counted ? int64_t(done) < extent : Eval(loop.operands[0]); done += step) {
    if (++iterations_ > kMaxIterations) {
      Fail(Fault::kArgument, "the loops outside T.Kernel would run more than ", kMaxIterations, " times");
    }
    if (counted) frame_->state.slots[loop.target] = start + done;
    const Flow flow = Execute(loop.body);
    if (flow == Flow::kReturn) return flow;
    if (flow == Flow::kBreak) break;
  }
  return Flow::kNext;
}

uint64_t Call::AllocateWorkspace(int64_t bytes) {
  if (bytes < 0) Fail(Fault::kArgument, "a workspace would have a negative size: ", bytes, " bytes");
  frame_->owned.push_back(platform_.Empty(&bytes, 1, program_.byte_dtype.get(), device_));
  dlpack::Tensor view;
  if (!platform_.View(frame_->owned.back().get(), view, frame_->scratch, frame_->exports)) {
    Fail(Fault::kLaunch, "a workspace could not be allocated");
  }
  return reinterpret_cast<uint64_t>(view.data) + view.byte_offset;
}

void Call::QueueLaunch(const Statement& launch) {
  int64_t sizes[7];  // the grid, the block, shared memory
  for (size_t i = 0; i < 7; ++i) sizes[i] = Eval(launch.operands[i]);
  if (sizes[0] == 0 || sizes[1] == 0 || sizes[2] == 0) return;
  const std::string& name = plan_.kernels[launch.target].name;
  QueuedLaunch queued{launch.target, frame_->words.size(), {}, nullptr};
  for (size_t i = 0; i < 3; ++i) {
    if (sizes[i] < 0 || sizes[i] > kMaxGrid[i]) {
      Fail(Fault::kArgument, "these arguments give kernel '", name, "' a grid of ", TupleText(sizes, 3),
           " blocks; CUDA allows ", TupleText(kMaxGrid, 3));
    }
    queued.config.grid[i] = unsigned(sizes[i]);
    // Clamped values are still out of range, and are reported when the driver refuses them.
    queued.config.block[i] = unsigned(std::clamp<int64_t>(sizes[3 + i], 0, 1 << 20));
  }
  queued.config.shared_bytes = unsigned(std::clamp<int64_t>(sizes[6], 0, INT32_MAX));
  std::vector<uint64_t>& words = frame_->words;
  for (const KernelArgument& argument : launch.arguments) {
    if (argument.is_descriptor) {
      const DescriptorFields fields = EvaluateDescriptor(plan_.descriptors[argument.index]);
      frame_->descriptors.push_back({argument.index, words.size(), fields});
      words.resize(words.size() + kDescriptorBytes / 8);
    } else {
      words.push_back(Eval(argument.index));  // the driver copies the low bytes: CUDA's hosts are little-endian
    }
  }
  frame_->launches.push_back(queued);
}

DescriptorFields Call::EvaluateDescriptor(const Descriptor& descriptor) {
  DescriptorFields fields{};
  auto fill = [&](auto* values, const std::vector<Expr>& exprs) {
    for (size_t i = 0; i < exprs.size(); ++i) values[i] = Eval(exprs[i]);
  };
  fields.address = Eval(descriptor.address);
  fill(fields.shape, descriptor.shape);
  fill(fields.strides, descriptor.strides);
  fill(fields.element_strides, descriptor.element_strides);
  fill(fields.box, descriptor.box);
  fill(fields.lower, descriptor.lower);
  fill(fields.upper, descriptor.upper);
  fill(fields.modes, descriptor.modes);
  const size_t rank = descriptor.shape.size();
  if (std::find(fields.shape, fields.shape + rank, 0) != fields.shape + rank) {
    // The driver cannot describe an empty tensor. One element of scratch memory behaves like it: every load is zeros.
    if (!zeros_) zeros_ = AllocateWorkspace(kScratchBytes);
    fields.address = zeros_;
    std::fill_n(fields.shape, rank, 1);
    if (descriptor.dtype >= kFirstPackedTmaType) fields.shape[0] = 128;
    std::fill_n(fields.strides, rank - 1, kScratchBytes);
  }
  for (size_t i = 1; i < rank; ++i) {
    uint64_t& stride = fields.strides[i - 1];
    if (stride % 16 == 0) continue;
    if (fields.shape[i] != 1) {
      Fail(Fault::kArgument, "argument '", descriptor.name, "' is copied by TMA, which needs strides aligned to 16 ",
           "bytes, but the stride of its dimension ", rank - 1 - i, " is ", stride, " bytes");
    }
    stride = (stride | 31) + 1;  // never used, but the driver checks it
  }
  return fields;
}

}  // namespace launcher
