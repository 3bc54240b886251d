#include "terms.h"

#include <algorithm>
#include <string_view>

namespace prover {
namespace {

constexpr int kBoolSort = 1, kBitVectorSort = 4;
constexpr Number kTooLarge = Number{1} << 120;

struct Signature {
  Op op;
  unsigned operands;
};

const std::unordered_map<std::string_view, Signature> kOperators = {
    {"+", {Op::kAdd, 2}},
    {"-", {Op::kSubtract, 2}},
    {"*", {Op::kMultiply, 2}},
    {"div", {Op::kDivide, 2}},
    {"mod", {Op::kModulo, 2}},
    {"=", {Op::kEqual, 2}},
    {"distinct", {Op::kDistinct, 2}},
    {"<", {Op::kLess, 2}},
    {"<=", {Op::kLessEqual, 2}},
    {">", {Op::kGreater, 2}},
    {">=", {Op::kGreaterEqual, 2}},
    {"and", {Op::kAnd, 2}},
    {"or", {Op::kOr, 2}},
    {"not", {Op::kNot, 1}},
    {"if", {Op::kIf, 3}},
    {"ite", {Op::kIf, 3}},
    {"int2bv", {Op::kToBits, 1}},
    {"int_to_bv", {Op::kToBits, 1}},
    {"bv2int", {Op::kFromBits, 1}},
    {"ubv_to_int", {Op::kFromBits, 1}},
    {"sbv_to_int", {Op::kFromSignedBits, 1}},
    {"bvand", {Op::kBitAnd, 2}},
    {"bvor", {Op::kBitOr, 2}},
    {"bvxor", {Op::kBitXor, 2}},
    {"bvnot", {Op::kBitNot, 1}},
    {"bvshl", {Op::kShiftLeft, 2}},
    {"bvashr", {Op::kShiftRight, 2}},
    {"bvslt", {Op::kSignedLess, 2}},
};

Op OperatorNamed(std::string_view name, unsigned operands) {
  if (name == "-" && operands == 1) return Op::kNegate;
  auto found = kOperators.find(name);
  return found != kOperators.end() && found->second.operands == operands ? found->second.op : Op::kOpaque;
}

bool Parse(std::string_view digits, Number& number) {
  const bool negative = digits[0] == '-';
  if (digits.size() > 30) return false;
  number = 0;
  for (char digit : digits.substr(negative)) number = number * 10 + (negative ? '0' - digit : digit - '0');
  return true;
}

Number Signed(const Term* term) { return term->value - (term->value >> (term->bits - 1) << term->bits); }

bool Apply(Term* term) {
  const Number a = term->operands[0]->value, b = term->operands[1] ? term->operands[1]->value : 0;
  const Number mask = (Number{1} << term->bits) - 1;
  Number& result = term->value;
  switch (term->op) {
    case Op::kAdd: result = a + b; break;
    case Op::kSubtract: result = a - b; break;
    case Op::kNegate: result = -a; break;
    case Op::kMultiply:
      if (__builtin_mul_overflow(a, b, &result)) return false;
      break;
    case Op::kDivide:
    case Op::kModulo: {
      if (b == 0) return false;
      Number remainder = a % b;  // Z3's is never negative.
      if (remainder < 0) remainder += b < 0 ? -b : b;
      result = term->op == Op::kModulo ? remainder : (a - remainder) / b;
      break;
    }
    case Op::kEqual: result = a == b; break;
    case Op::kDistinct: result = a != b; break;
    case Op::kLess: result = a < b; break;
    case Op::kLessEqual: result = a <= b; break;
    case Op::kGreater: result = a > b; break;
    case Op::kGreaterEqual: result = a >= b; break;
    case Op::kNot: result = !a; break;
    case Op::kAnd:
    case Op::kBitAnd: result = a & b; break;
    case Op::kOr:
    case Op::kBitOr: result = a | b; break;
    case Op::kBitXor: result = a ^ b; break;
    case Op::kBitNot: result = a ^ mask; break;
    case Op::kToBits: result = a & mask; break;
    case Op::kFromBits: result = a; break;
    case Op::kFromSignedBits: result = Signed(term->operands[0]); break;
    case Op::kShiftLeft: result = b < term->bits ? a << b & mask : 0; break;
    case Op::kShiftRight: result = Signed(term->operands[0]) >> std::min<Number>(b, term->bits) & mask; break;
    case Op::kSignedLess: result = Signed(term->operands[0]) < Signed(term->operands[1]); break;
    default: return false;
  }
  return -kTooLarge < result && result < kTooLarge;
}

}  // namespace

Terms::~Terms() {
  for (auto& entry : terms_) z3.dec_ref(context_, entry.first);
}

Term* Terms::Read(Ast ast) {
  auto [entry, is_new] = terms_.try_emplace(ast);
  Term* term = &entry->second;
  if (!is_new) return term;
  z3.inc_ref(context_, ast);
  const Handle sort = z3.get_sort(context_, ast);
  const int kind = z3.get_sort_kind(context_, sort);
  const unsigned bits = kind == kBitVectorSort ? z3.get_bv_sort_size(context_, sort) : kind == kBoolSort;
  if (bits > 64) return term;
  term->bits = bits;
  if (const int truth = z3.get_bool_value(context_, ast)) {
    term->op = Op::kConstant;
    term->value = truth > 0;
  } else if (z3.is_numeral_ast(context_, ast)) {
    if (Parse(z3.get_numeral_string(context_, ast), term->value)) term->op = Op::kConstant;
  } else if (const unsigned count = z3.get_app_num_args(context_, ast)) {
    const Handle name = z3.get_decl_name(context_, z3.get_app_decl(context_, ast));
    term->op = OperatorNamed(z3.get_symbol_string(context_, name), count);
    for (unsigned i = 0; i < count && term->op != Op::kOpaque; ++i) {
      term->operands[i] = Read(z3.get_app_arg(context_, ast, i));
      auto& known = term->variables;
      for (Term* variable : term->operands[i]->variables) {
        if (std::find(known.begin(), known.end(), variable) == known.end()) known.push_back(variable);
      }
    }
  } else {
    term->op = Op::kVariable;
    term->variables = {term};
  }
  return term;
}

bool Evaluate(Term* term, uint64_t round) {
  if (term->op == Op::kConstant || term->op == Op::kVariable || term->evaluated_in == round) return true;
  if (term->op == Op::kOpaque || !Evaluate(term->operands[0], round)) return false;
  if (term->op == Op::kIf) {
    Term* side = term->operands[term->operands[0]->value ? 1 : 2];
    if (!Evaluate(side, round)) return false;
    term->value = side->value;
  } else if ((term->operands[1] && !Evaluate(term->operands[1], round)) || !Apply(term)) {
    return false;
  }
  term->evaluated_in = round;
  return true;
}

}  // namespace prover
