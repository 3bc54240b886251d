// Z3's formulas over integers, in a form that is quick to evaluate.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "z3_api.h"

namespace prover {

__extension__ using Number = __int128;

enum class Op : uint8_t {
  kOpaque,
  kConstant,
  kVariable,
  kAdd,
  kSubtract,
  kMultiply,
  kNegate,
  kDivide,
  kModulo,
  kEqual,
  kDistinct,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kAnd,
  kOr,
  kNot,
  kIf,
  kToBits,
  kFromBits,
  kFromSignedBits,
  kBitAnd,
  kBitOr,
  kBitXor,
  kBitNot,
  kShiftLeft,
  kShiftRight,
  kSignedLess,
};

// A boolean is 0 or 1, and a bit vector is its unsigned value.
struct Term {
  Op op = Op::kOpaque;
  unsigned bits = 0;  // The width of a bit vector; 1 for a boolean; 0 for an integer.
  Term* operands[3] = {};
  std::vector<Term*> variables;
  Number value = 0;  // A constant's, the one being tried for a variable, or else the latest result.
  uint64_t evaluated_in = 0;
  Number lowest = 0, highest = 0;  // The range of a variable in the search that is running.
};

// Keeps every formula that it has read alive, so that an address names one formula.
class Terms {
 public:
  explicit Terms(Context context) : context_(context) {}
  ~Terms();
  Term* Read(Ast ast);

 private:
  Context context_;
  std::unordered_map<Ast, Term> terms_;
};

// Computes `term->value`, reusing the results of the same `round`. False where Z3 leaves the value open, as for a
// division by zero, or where it is too large.
bool Evaluate(Term* term, uint64_t round);

}  // namespace prover
