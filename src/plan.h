// A launch plan, after validation: every index in it is in range. docs/launcher.md describes the format.
#pragma once

#include <array>
#include <vector>

#include "dtype.h"
#include "support.h"

namespace launcher {

constexpr int64_t kPlanVersion = 1;
constexpr size_t kDescriptorBytes = 128;
constexpr size_t kMaxDescriptorRank = 5;

// An operator of one or two operands that always evaluates them. A unary one ignores `b`.
struct Operator {
  const char* name;
  size_t arity;
  int64_t (*apply)(int64_t a, int64_t b);
};

const Operator* FindOperator(const std::string& name);

using Expr = uint32_t;  // an index into Plan::nodes

struct Node {
  // kExtent is a size or a stride: `value` indexes State::extents.
  enum Kind { kConstant, kVar, kArg, kGiven, kExtent, kSelect, kApply, kEncode, kDecode } kind;
  int64_t value = 0;
  std::array<Expr, 3> operands{};
  const Operator* op = nullptr;
  const FloatFormat* format = nullptr;
};

struct Param {
  enum Kind { kTensor, kPointer, kInt, kUint, kBool, kFloat } kind;
  std::string name, dtype;
  int bits = 0;  // of an integer
  uint64_t alignment = 1;
  bool output = false, written = true;

  std::vector<dlpack::DType> accepts;
  int64_t pack = 1;
  size_t rank = 0;
  size_t first_extent = 0;  // its sizes, then its strides, in State::extents
  std::vector<Expr> shape, strides;
  std::vector<std::string> labels;
  bool optional = false, host_mapped = false, takes_address = false;
};

struct Kernel {
  std::string name, symbol;
  std::vector<size_t> param_sizes;
  std::array<unsigned, 3> cluster;
  bool cooperative, dependent;
  bool waits_first;  // It does nothing until earlier kernels have ended, so it may be launched before that.
};

struct Descriptor {
  std::string name;
  bool im2col;
  int dtype;
  Expr address;
  std::vector<Expr> shape, strides, element_strides, box, lower, upper, modes;
};

struct KernelArgument {
  bool is_descriptor;
  uint32_t index;  // of a descriptor or a node
};

struct Statement {
  enum Kind { kLet, kCheck, kWarnUnless, kIf, kFor, kWhile, kBreak, kContinue, kReturn, kWorkspace, kPersist, kLaunch };
  Kind kind;
  size_t target = 0;  // a slot, or a kernel
  std::vector<Expr> operands;
  std::string message;
  std::vector<Statement> body, otherwise;
  std::vector<KernelArgument> arguments;
};

struct Plan {
  std::string name;
  std::vector<Node> nodes;
  std::vector<Param> params;
  std::vector<size_t> inputs, outputs;
  std::vector<Expr> symbols;
  size_t slots = 0, extents = 0;
  std::vector<Kernel> kernels;
  std::vector<Descriptor> descriptors;
  std::vector<Statement> body;
  bool self_contained = false;  // Its kernels touch only its arguments, and nothing can tell when they run.
};

// Reads JSON data as Python objects. Anything malformed fails with Fault::kPlan.
Plan ReadPlan(PyObject* data);

// The values that expressions read during one call.
struct State {
  enum Given : uint8_t { kNone, kAddress, kTensor };
  std::vector<int64_t> slots, args, extents;
  std::vector<Given> given;
};

int64_t Evaluate(const Plan& plan, const State& state, Expr expr);

}  // namespace launcher
