// Reads a call's arguments, checks them against the plan, and allocates its outputs.
#include <algorithm>

#include "program.h"

namespace launcher {
namespace {

template <typename... Parts>
[[noreturn]] void FailArgument(const Param& param, const Parts&... parts) {
  Fail(Fault::kArgument, param.output ? "output '" : "argument '", param.name, "' ", parts...);
}

[[noreturn]] void FailType(const Param& param, const char* expected, PyObject* object) {
  FailArgument(param, "must be ", expected, ", not ", Py_TYPE(object)->tp_name);
}

// As in C, an integer may be given as signed or unsigned whichever the parameter is; it may not lose bits.
int64_t ReadInteger(const Param& param, PyObject* object, int bits, bool is_signed) {
  if (!PyIndex_Check(object)) FailType(param, "an integer", object);
  const Ref number(PyNumber_Index(object));
  int overflow;
  int64_t value = PyLong_AsLongLongAndOverflow(number.get(), &overflow);
  bool fits = !overflow && (bits == 64 || value >> bits == 0 || value >> (bits - 1) == -1);
  if (overflow > 0 && bits == 64) {
    value = int64_t(PyLong_AsUnsignedLongLong(number.get()));
    fits = !PyErr_Occurred();
    PyErr_Clear();
  }
  if (!fits) FailArgument(param, "is ", AsString(Ref(PyObject_Str(object)).get()), ", too big for ", param.dtype);
  const uint64_t top = uint64_t(value) << (64 - bits);
  return is_signed ? int64_t(top) >> (64 - bits) : int64_t(top >> (64 - bits));
}

double ReadFloat(const Param& param, PyObject* object) {
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred()) FailArgument(param, "must be a float: ", TakePythonError());
  return value;
}

// An int or a ctypes.c_void_p.
std::optional<int64_t> ReadAddress(const Param& param, PyObject* object) {
  if (PyLong_Check(object) && !PyBool_Check(object)) return ReadInteger(param, object, 64, false);
  const char* type = std::strrchr(Py_TYPE(object)->tp_name, '.');
  if (std::strcmp(type ? type + 1 : Py_TYPE(object)->tp_name, "c_void_p") != 0) return std::nullopt;
  const Ref value(PyObject_GetAttrString(object, "value"));
  return value.get() == Py_None ? 0 : ReadInteger(param, value.get(), 64, false);
}

std::string DeviceName(const dlpack::Tensor& view) {
  if (view.device_type == dlpack::kCuda) return Join({"cuda:", view.device_id});
  if (view.device_type == dlpack::kCpu || view.device_type == dlpack::kCudaHost) return "cpu";
  return "that is neither cpu nor cuda";
}

bool IsEmpty(const dlpack::Tensor& view) {
  return std::find(view.shape, view.shape + view.rank, 0) != view.shape + view.rank;
}

void CheckType(const Param& param, const dlpack::Tensor& view) {
  if (std::find(param.accepts.begin(), param.accepts.end(), view.dtype) == param.accepts.end()) {
    FailArgument(param, "has dtype ", DTypeName(view.dtype), ", expected ", param.dtype,
                 param.pack > 1 ? " packed into a dtype of one byte" : "");
  }
  if (size_t(view.rank) != param.rank) {
    FailArgument(param, "has shape ", TupleText(view.shape, view.rank), ", expected ", param.rank, " dimensions: ",
                 TupleText(param.labels.data(), param.rank));
  }
}

// Elements that share a byte are adjacent, so no stride could describe a row with gaps between its bytes.
void CheckPacking(const Param& param, const dlpack::Tensor& view) {
  if (param.pack == 1 || !view.strides || IsEmpty(view)) return;
  const size_t last = param.rank - 1;
  if (view.shape[last] > 1 && view.strides[last] != 1) {
    FailArgument(param, "has strides ", TupleText(view.strides, param.rank), ", but ", param.dtype,
                 " is packed along a last dimension of stride 1; it may need .contiguous()");
  }
}

// Sizes and strides count the program's elements, of which each of torch's holds `pack` along the last dimension.
void CopyExtents(const Param& param, const dlpack::Tensor& view, int64_t* extents) {
  uint64_t compact = 1;
  for (size_t i = param.rank; i-- > 0;) {
    const bool last = i + 1 == param.rank;
    const uint64_t stride = view.strides ? view.strides[i] : compact;
    compact *= view.shape[i];
    extents[i] = uint64_t(view.shape[i]) * (last ? param.pack : 1);
    extents[param.rank + i] = !last ? stride * param.pack : param.pack > 1 ? 1 : stride;
  }
}

}  // namespace

void Call::BindArguments(PyObject* const* args, size_t count) {
  State& state = frame_->state;
  if (count != plan_.inputs.size()) {
    std::vector<std::string> names;
    for (size_t index : plan_.inputs) names.push_back(plan_.params[index].name);
    Fail(Fault::kArgument, "expected ", names.size(), " inputs ", TupleText(names.data(), names.size()), ", but ",
         count, " were given");
  }
  for (size_t i = 0; i < count; ++i) ReadArgument(plan_.inputs[i], args[i]);
  for (size_t i = 0; i < plan_.symbols.size(); ++i) state.slots[i] = Eval(plan_.symbols[i]);
  if (device_ < 0) device_ = platform_.CurrentDevice();
  for (size_t index : plan_.inputs) {
    CheckLayout(index);
    if (plan_.params[index].host_mapped) MapHostMemory(index);
  }
  for (size_t i = 0; i < plan_.outputs.size(); ++i) AllocateOutput(i);
}

void Call::ReadArgument(size_t index, PyObject* object) {
  const Param& param = plan_.params[index];
  int64_t& value = frame_->state.args[index];
  if (param.kind != Param::kTensor && param.kind != Param::kPointer) {
    // A tensor converts to a number, but by waiting for the GPU.
    if (platform_.IsTorchTensor(object)) FailType(param, "a Python number", object);
    if (param.kind == Param::kFloat) {
      value = BitCast<int64_t>(ReadFloat(param, object));
    } else if (param.kind == Param::kBool) {
      if (!PyNumber_Check(object) || PyFloat_Check(object)) FailType(param, "a bool", object);
      value = PyObject_IsTrue(object);
      if (value < 0) throw PythonError{};
    } else {
      value = ReadInteger(param, object, param.bits, param.kind == Param::kInt);
    }
  } else if (object == Py_None) {
    if (param.kind == Param::kTensor && !param.optional) FailArgument(param, "is None, but the kernel uses it");
  } else if (!ReadTensor(index, object)) {
    const bool takes_address = param.kind == Param::kPointer || param.takes_address;
    const std::optional<int64_t> address = takes_address ? ReadAddress(param, object) : std::nullopt;
    if (!address) FailType(param, takes_address ? "a tensor or an address" : "a tensor", object);
    value = *address;
    frame_->state.given[index] = State::kAddress;
  }
}

bool Call::ReadTensor(size_t index, PyObject* object) {
  const Param& param = plan_.params[index];
  State& state = frame_->state;
  dlpack::Tensor view;
  try {
    if (!platform_.View(object, view, frame_->scratch, frame_->exports)) return false;
  } catch (const PythonError&) {
    FailArgument(param, "is not a dense tensor in a device's memory: ", TakePythonError());
  }
  CheckDevice(param, view);
  if (!view.data && !IsEmpty(view)) {
    FailArgument(param, "has no memory of its own (it is a ", Py_TYPE(object)->tp_name, " with a null data pointer)");
  }
  state.args[index] = reinterpret_cast<uint64_t>(view.data) + view.byte_offset;
  state.given[index] = param.kind == Param::kTensor ? State::kTensor : State::kAddress;
  if (param.kind == Param::kTensor) {
    CheckType(param, view);
    CheckPacking(param, view);
    CopyExtents(param, view, state.extents.data() + param.first_extent);
  }
  return true;
}

void Call::CheckDevice(const Param& param, const dlpack::Tensor& view) {
  if (param.host_mapped) {
    if (view.device_type == dlpack::kCpu || view.device_type == dlpack::kCudaHost) return;
    FailArgument(param, "is on device ", DeviceName(view), ", expected pinned host memory");
  }
  if (view.device_type != dlpack::kCuda) FailArgument(param, "is on device ", DeviceName(view), ", expected cuda");
  if (!device_source_) {
    device_ = view.device_id;
    device_source_ = &param;
  } else if (view.device_id != device_) {
    FailArgument(param, "is on device ", DeviceName(view), ", but '", device_source_->name, "' is on cuda:", device_);
  }
}

void Call::MapHostMemory(size_t index) {
  int64_t& address = frame_->state.args[index];
  Driver& driver = platform_.driver;
  if (!address || !driver.is_loaded()) return;
  const ContextScope context(driver, driver.device(device_));
  unsigned flags;
  uint64_t mapped = 0;
  // Where the GPU can reach pageable memory the second call accepts it; the first never does.
  cu::Result result = driver.cuMemHostGetFlags(&flags, reinterpret_cast<void*>(address));
  if (!result) result = driver.cuMemHostGetDevicePointer_v2(&mapped, reinterpret_cast<void*>(address), 0);
  if (result) FailArgument(plan_.params[index], "is host-mapped, so it must be pinned: ", driver.Describe(result));
  address = mapped;
}

void Call::CheckLayout(size_t index) const {
  const Param& param = plan_.params[index];
  const State& state = frame_->state;
  if (state.given[index] == State::kTensor) {
    const int64_t *shape = state.extents.data() + param.first_extent, *strides = shape + param.rank;
    bool empty = false;
    for (size_t i = 0; i < param.rank; ++i) {
      if (shape[i] != Eval(param.shape[i])) FailLayout(param, false);
      empty |= shape[i] == 0;
    }
    if (empty) return;
    for (size_t i = 0; i < param.rank; ++i) {
      if (strides[i] == Eval(param.strides[i])) continue;
      // No access depends on the stride of a single element, or on one that the program declares to be 0.
      const Node& declared = plan_.nodes[param.strides[i]];
      const bool single = shape[i] == (i + 1 == param.rank ? param.pack : 1);
      if (!single && !(declared.kind == Node::kConstant && declared.value == 0)) FailLayout(param, true);
    }
  }
  if (state.given[index] == State::kNone) return;
  if (const uint64_t excess = state.args[index] & (param.alignment - 1)) {
    FailArgument(param, "must be aligned to ", param.alignment, " bytes for the kernel's vector accesses, but its ",
                 "address is at offset ", excess, " from that; pass a .clone() of the view");
  }
}

void Call::FailLayout(const Param& param, bool strides) const {
  std::vector<int64_t> expected;
  for (Expr extent : strides ? param.strides : param.shape) expected.push_back(Eval(extent));
  const int64_t* actual = frame_->state.extents.data() + param.first_extent + (strides ? param.rank : 0);
  const std::string got = TupleText(actual, param.rank), wanted = TupleText(expected.data(), param.rank);
  const std::string unit = param.pack > 1 ? Join({" in ", param.dtype, " elements, ", param.pack, " to a byte"}) : "";
  if (strides) FailArgument(param, "has strides ", got, unit, ", expected ", wanted, "; it may need .contiguous()");
  const std::string declared = TupleText(param.labels.data(), param.rank);
  FailArgument(param, "has shape ", got, unit, ", expected ", declared, declared == wanted ? "" : " = " + wanted);
}

void Call::AllocateOutput(size_t position) {
  const size_t index = plan_.outputs[position];
  const Param& param = plan_.params[index];
  State& state = frame_->state;
  int64_t* shape = state.extents.data() + param.first_extent;
  for (size_t i = 0; i < param.rank; ++i) {
    shape[i] = Eval(param.shape[i]);
    if (shape[i] < 0) FailArgument(param, "would have a negative size: ", param.labels[i], " = ", shape[i]);
  }
  if (param.pack > 1) {
    int64_t& last = shape[param.rank - 1];
    if (last % param.pack) FailArgument(param, "has rows of ", last, " ", param.dtype, ", which is not whole bytes");
    last /= param.pack;
  }
  frame_->owned.push_back(platform_.Empty(shape, param.rank, program_.output_dtypes[position].get(), device_));
  dlpack::Tensor view;
  if (!platform_.View(frame_->owned.back().get(), view, frame_->scratch, frame_->exports) ||
      size_t(view.rank) != param.rank) {
    FailArgument(param, "could not be allocated");
  }
  state.args[index] = reinterpret_cast<uint64_t>(view.data) + view.byte_offset;
  state.given[index] = State::kTensor;
  CopyExtents(param, view, shape);
  CheckLayout(index);
}

}  // namespace launcher
