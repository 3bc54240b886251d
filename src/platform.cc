#include "platform.h"

#include <algorithm>

namespace launcher {
namespace {

constexpr uint64_t kLowestUsualAddress = uint64_t{1} << 32;

Ref Hook(PyObject* hooks, const char* name) { return Ref(PyObject_GetAttrString(hooks, name)); }

const dlpack::ExchangeApi* FindExchangeApi(PyObject* capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule, kName)) return nullptr;
  const auto* api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule, kName));
  return api->major == dlpack::kMajorVersion && api->view ? api : nullptr;
}

}  // namespace

Ref CallUntraced(PyObject* function, std::initializer_list<PyObject*> args) {
  PyObject* dynamo = PyDict_GetItemString(PyImport_GetModuleDict(), "torch._dynamo.eval_frame");
  PyObject* found = dynamo ? PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C._dynamo.eval_frame") : nullptr;
  if (!found) return Ref(PyObject_Vectorcall(function, args.begin(), args.size(), nullptr));
  const Ref set_tracer = Hook(found, "set_eval_frame");
  const Ref tracer(PyObject_CallOneArg(set_tracer.get(), Py_None));
  PyObject* result = PyObject_Vectorcall(function, args.begin(), args.size(), nullptr);
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Py_XDECREF(PyObject_CallOneArg(set_tracer.get(), tracer.get()));
  PyErr_Restore(type, value, traceback);
  return Ref(result);
}

Platform::Platform(PyObject* hooks)
    : driver(AsString(Hook(hooks, "driver").get())),
      tensor_type_(Hook(hooks, "tensor_type")),
      describe_(Hook(hooks, "describe")),
      current_device_(Hook(hooks, "current_device")),
      current_stream_(Hook(hooks, "current_stream")),
      dtype_(Hook(hooks, "dtype")),
      empty_(Hook(hooks, "empty")),
      empty_on_current_device_(Hook(hooks, "empty_on_current_device")),
      hooks_(Ref::Borrow(hooks)),
      exchange_(FindExchangeApi(Hook(hooks, "exchange_api").get())) {
  if (!PyType_Check(tensor_type_.get())) Fail(Fault::kSetup, "tensor_type must be a class");
}

bool Platform::View(PyObject* object, dlpack::Tensor& view, std::vector<int64_t>& scratch,
                    std::vector<Ref>& exports) const {
  if (exchange_ && IsTorchTensor(object)) {
    if (exchange_->view(object, &view)) throw PythonError{};
    // A view of storage that has no memory gives its offset as its address. `describe` can tell the two apart.
    if (!view.data || reinterpret_cast<uint64_t>(view.data) >= kLowestUsualAddress) return true;
  }
  const Ref description = CallUntraced(describe_.get(), {object});
  if (description.get() == Py_None) return false;
  PyObject *address, *extents, *exported = Py_None;
  const char* dtype;
  if (!PyArg_ParseTuple(description.get(), "OiisO!|O", &address, &view.device_type, &view.device_id, &dtype,
                        &PyTuple_Type, &extents, &exported)) {
    throw PythonError{};
  }
  if (exported != Py_None) exports.push_back(Ref::Borrow(exported));
  scratch.resize(PyTuple_GET_SIZE(extents));
  for (size_t i = 0; i < scratch.size(); ++i) scratch[i] = AsInt64(PyTuple_GET_ITEM(extents, i));
  view.data = AsPointer(address);
  view.byte_offset = 0;
  view.dtype = FindDType(dtype).value_or(dlpack::DType{255, 0, 0});
  view.rank = int32_t(scratch.size() / 2);
  view.shape = scratch.data();
  view.strides = scratch.data() + view.rank;
  return true;
}

void Platform::Hold(std::vector<Ref>& exports, int device) const {
  if (exports.empty()) return;
  const Ref list(PyList_New(exports.size()));
  for (size_t i = 0; i < exports.size(); ++i) PyList_SET_ITEM(list.get(), i, exports[i].release());
  CallUntraced(Hook(hooks_.get(), "hold").get(), {list.get(), Ref(PyLong_FromLong(device)).get()});
}

std::optional<Span> Platform::Storage(PyObject* object, bool is_written) const {
  if (!IsTorchTensor(object)) return std::nullopt;
  const Ref ends = CallUntraced(Hook(hooks_.get(), "storage").get(), {object});
  unsigned long long start, end;
  if (!PyArg_ParseTuple(ends.get(), "KK", &start, &end)) throw PythonError{};
  return Span{start, end, is_written};
}

int Platform::CurrentDevice() const { return int(AsInt64(Ref(PyObject_CallNoArgs(current_device_.get())).get())); }

cu::Stream Platform::CurrentStream(int device) const {
  if (!exchange_) return AsPointer(CallUntraced(current_stream_.get(), {Ref(PyLong_FromLong(device)).get()}).get());
  cu::Stream stream = nullptr;
  if (exchange_->current_stream(dlpack::kCuda, device, &stream)) throw PythonError{};
  return stream;
}

Ref Platform::TorchDType(dlpack::DType dtype) const {
  return CallUntraced(dtype_.get(), {Ref(PyUnicode_FromString(DTypeName(dtype).c_str())).get()});
}

Ref Platform::Empty(const int64_t* shape, size_t rank, PyObject* dtype, int device) const {
  const Ref sizes(PyTuple_New(rank));
  for (size_t i = 0; i < rank; ++i) PyTuple_SET_ITEM(sizes.get(), i, Ref(PyLong_FromLongLong(shape[i])).release());
  if (empty_on_current_device_.get() == Py_None || CurrentDevice() != device) {
    return CallUntraced(empty_.get(), {sizes.get(), dtype, Ref(PyLong_FromLong(device)).get()});
  }
  const Ref strides(PyTuple_New(rank));
  int64_t stride = 1;
  for (size_t i = rank; i-- > 0;) {
    PyTuple_SET_ITEM(strides.get(), i, Ref(PyLong_FromLongLong(stride)).release());
    if (__builtin_mul_overflow(stride, std::max<int64_t>(shape[i], 1), &stride)) {
      Fail(Fault::kArgument, "cannot allocate a tensor of shape ", TupleText(shape, rank));
    }
  }
  PyObject* args[] = {sizes.get(), strides.get(), dtype};
  return Ref(PyObject_Vectorcall(empty_on_current_device_.get(), args, 3, nullptr));
}

}  // namespace launcher
