// Everything outside the launcher that a call touches: the driver, and torch through `runtime.hooks.Hooks`.
#pragma once

#include <optional>
#include <vector>

#include "branches.h"
#include "driver.h"
#include "dtype.h"

namespace launcher {

// Calls Python code, which torch.compile would otherwise try to compile if the kernel was called from its region.
Ref CallUntraced(PyObject* function, std::initializer_list<PyObject*> args);

// Its methods need the GIL, and may release it.
class Platform {
 public:
  explicit Platform(PyObject* hooks);

  bool IsTorchTensor(PyObject* object) const { return PyObject_TypeCheck(object, (PyTypeObject*)tensor_type_.get()); }
  // False if `object` is not a tensor. The shape and strides, which may point into `scratch`, must be copied before
  // any Python code runs. If the memory is an export's, that joins `exports`.
  bool View(PyObject* object, dlpack::Tensor& view, std::vector<int64_t>& scratch, std::vector<Ref>& exports) const;
  // Keeps exports until the work now on the device's current stream is done.
  void Hold(std::vector<Ref>& exports, int device) const;
  // All the memory of a torch tensor's storage, since a kernel may have been told less than it uses.
  std::optional<Span> Storage(PyObject* object, bool is_written) const;
  int CurrentDevice() const;
  cu::Stream CurrentStream(int device) const;
  // The torch.dtype that holds a DLPack one.
  Ref TorchDType(dlpack::DType dtype) const;
  // A contiguous, uninitialised tensor.
  Ref Empty(const int64_t* shape, size_t rank, PyObject* dtype, int device) const;

  Driver driver;
  Branches branches;

 private:
  Ref tensor_type_, describe_, current_device_, current_stream_, dtype_, empty_, empty_on_current_device_, hooks_;
  const dlpack::ExchangeApi* exchange_ = nullptr;
};

}  // namespace launcher
