#include "dtype.h"

#include <algorithm>
#include <cmath>

#include "support.h"

namespace launcher {
namespace {

constexpr struct {
  const char* name;
  dlpack::DType dtype;
} kDTypes[] = {
    {"int8", {0, 8, 1}},
    {"int16", {0, 16, 1}},
    {"int32", {0, 32, 1}},
    {"int64", {0, 64, 1}},
    {"uint8", {1, 8, 1}},
    {"uint16", {1, 16, 1}},
    {"uint32", {1, 32, 1}},
    {"uint64", {1, 64, 1}},
    {"float16", {2, 16, 1}},
    {"float32", {2, 32, 1}},
    {"float64", {2, 64, 1}},
    {"bfloat16", {4, 16, 1}},
    {"complex64", {5, 64, 1}},
    {"complex128", {5, 128, 1}},
    {"bool", {6, 8, 1}},
    {"float8_e4m3fn", {10, 8, 1}},
    {"float8_e4m3fnuz", {11, 8, 1}},
    {"float8_e5m2", {12, 8, 1}},
    {"float8_e5m2fnuz", {13, 8, 1}},
    {"float8_e8m0fnu", {14, 8, 1}},
    {"float4_e2m1fn_x2", {17, 4, 2}},
};

constexpr FloatFormat kFloatFormats[] = {
    {"float64", 11, 52, 0x7fefffffffffffff, false},
    {"float32", 8, 23, 0x7f7fffff, false},
    {"float16", 5, 10, 0x7bff, false},
    {"bfloat16", 8, 7, 0x7f7f, false},
    {"float8_e4m3fn", 4, 3, 0x7e, true},
    {"float8_e5m2", 5, 2, 0x7b, true},
};

}  // namespace

std::optional<dlpack::DType> FindDType(const std::string& torch_name) {
  for (const auto& entry : kDTypes) {
    if (torch_name == entry.name) return entry.dtype;
  }
  return std::nullopt;
}

std::string DTypeName(dlpack::DType dtype) {
  for (const auto& entry : kDTypes) {
    if (dtype == entry.dtype) return entry.name;
  }
  return Join({"DLPack code ", dtype.code, " of ", dtype.bits, " bits"});
}

const FloatFormat* FindFloatFormat(const std::string& name) {
  for (const FloatFormat& format : kFloatFormats) {
    if (name == format.name) return &format;
  }
  return nullptr;
}

uint64_t EncodeFloat(double value, const FloatFormat& format) {
  if (format.mantissa_bits == 52) return BitCast<uint64_t>(value);
  if (format.mantissa_bits == 23) return BitCast<uint32_t>(float(value));
  const uint64_t sign_bit = uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  if (std::isnan(value)) return sign_bit - 1;
  const uint64_t sign = std::signbit(value) ? sign_bit : 0, overflow = format.largest + !format.saturates;
  if (std::isinf(value)) return sign | overflow;
  const int lowest = 2 - (1 << (format.exponent_bits - 1));
  const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  // The leading one of a normal number, or a carry out of the mantissa, adds itself to the exponent field.
  const auto significand = uint64_t(std::nearbyint(std::ldexp(std::fabs(value), format.mantissa_bits - exponent)));
  return sign | std::min((uint64_t(exponent - lowest) << format.mantissa_bits) + significand, overflow);
}

double DecodeFloat(uint64_t bits, const FloatFormat& format) {
  if (format.mantissa_bits == 52) return BitCast<double>(bits);
  if (format.mantissa_bits == 23) return BitCast<float>(uint32_t(bits));
  const uint64_t sign_bit = uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  const uint64_t magnitude = bits & (sign_bit - 1), one = uint64_t{1} << format.mantissa_bits;
  const int field = int(magnitude >> format.mantissa_bits), bias = (1 << (format.exponent_bits - 1)) - 1;
  const uint64_t fraction = magnitude & (one - 1);
  const uint64_t significand = field ? one + fraction : fraction;
  double value = std::ldexp(double(significand), std::max(field, 1) - bias - format.mantissa_bits);
  if (magnitude > format.largest) value = fraction ? NAN : INFINITY;
  return bits & sign_bit ? -value : value;
}

}  // namespace launcher
