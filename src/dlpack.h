// The part of DLPack 1.x's ABI that the launcher reads.
#pragma once

#include <cstdint>

namespace launcher::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr int32_t kCpu = 1, kCuda = 2, kCudaHost = 3;

struct DType {
  uint8_t code, bits;
  uint16_t lanes;
  bool operator==(const DType& other) const { return code == other.code && bits == other.bits && lanes == other.lanes; }
};

struct Tensor {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  DType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

// What `torch.Tensor.__dlpack_c_exchange_api__` points to. Its functions return 0, or -1 with a Python error set.
struct ExchangeApi {
  uint32_t major, minor;
  void* previous;
  void* allocate;
  void* to_managed;
  void* from_managed;
  int (*view)(void* object, Tensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

}  // namespace launcher::dlpack
