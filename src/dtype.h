// torch's dtypes by name, and the floating-point formats of scalars.
#pragma once

#include <optional>
#include <string>

#include "dlpack.h"

namespace launcher {

std::optional<dlpack::DType> FindDType(const std::string& torch_name);
std::string DTypeName(dlpack::DType dtype);

struct FloatFormat {
  const char* name;
  int exponent_bits, mantissa_bits;
  uint64_t largest;  // the bits of the largest finite value
  bool saturates;    // as CUDA's conversions to FP8 do
};

const FloatFormat* FindFloatFormat(const std::string& name);
// Rounds to nearest, ties to even.
uint64_t EncodeFloat(double value, const FloatFormat& format);
double DecodeFloat(uint64_t bits, const FloatFormat& format);

}  // namespace launcher
