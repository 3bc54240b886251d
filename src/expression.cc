// Evaluates a plan's expressions. No operator has undefined behaviour, whatever its operands.
#include <algorithm>
#include <cmath>

#include "plan.h"

namespace launcher {
namespace {

using I = int64_t;
using U = uint64_t;

double F(I bits) { return BitCast<double>(bits); }
I Bits(double value) { return BitCast<I>(value); }

I Divisor(I value) {
  if (value == 0) Fail(Fault::kArgument, "these arguments lead to an integer division by zero outside T.Kernel");
  return value;
}

I Quotient(I a, I b) { return b == -1 ? I(-U(a)) : a / Divisor(b); }
I Remainder(I a, I b) { return b == -1 ? 0 : a % Divisor(b); }
bool RoundsUp(I a, I b) { return Remainder(a, b) != 0 && (a < 0) != (b < 0); }
int Spare(I bits) { return int(-U(bits) & 63); }

I ToSigned(double x) { return std::isnan(x) ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : I(x); }
I ToUnsigned(double x) { return !(x > 0) ? 0 : x >= 0x1p64 ? -1 : I(U(x)); }

#define UNARY(name, result) {name, 1, [](I a, I) -> I { return result; }}
#define BINARY(name, result) {name, 2, [](I a, I b) -> I { return result; }}
#define MATH1(name) UNARY(#name, Bits(std::name(F(a))))
#define MATH2(name) BINARY(#name, Bits(std::name(F(a), F(b))))

const Operator kOperators[] = {
    BINARY("add", U(a) + U(b)),
    BINARY("sub", U(a) - U(b)),
    BINARY("mul", U(a) * U(b)),
    BINARY("div", Quotient(a, b)),
    BINARY("mod", Remainder(a, b)),
    BINARY("floordiv", Quotient(a, b) - RoundsUp(a, b)),
    BINARY("floormod", Remainder(a, b) + (RoundsUp(a, b) ? b : 0)),
    BINARY("udiv", U(a) / U(Divisor(b))),
    BINARY("umod", U(a) % U(Divisor(b))),
    BINARY("min", std::min(a, b)),
    BINARY("max", std::max(a, b)),
    BINARY("umin", U(a) < U(b) ? a : b),
    BINARY("umax", U(a) < U(b) ? b : a),
    BINARY("eq", a == b),
    BINARY("ne", a != b),
    BINARY("lt", a < b),
    BINARY("le", a <= b),
    BINARY("ult", U(a) < U(b)),
    BINARY("ule", U(a) <= U(b)),
    BINARY("and", a & b),
    BINARY("or", a | b),
    BINARY("xor", a ^ b),
    BINARY("shl", U(a) << (b & 63)),
    BINARY("shr", a >> (b & 63)),
    BINARY("ushr", U(a) >> (b & 63)),
    BINARY("sext", I(U(a) << Spare(b)) >> Spare(b)),
    BINARY("zext", U(a) << Spare(b) >> Spare(b)),
    UNARY("popcount", __builtin_popcountll(a)),
    UNARY("clz", a ? __builtin_clzll(a) : 64),
    UNARY("itof", Bits(double(a))),
    UNARY("utof", Bits(double(U(a)))),
    UNARY("ftoi", ToSigned(F(a))),
    UNARY("ftou", ToUnsigned(F(a))),
    BINARY("fadd", Bits(F(a) + F(b))),
    BINARY("fsub", Bits(F(a) - F(b))),
    BINARY("fmul", Bits(F(a) * F(b))),
    BINARY("fdiv", Bits(F(a) / F(b))),
    BINARY("ffloordiv", Bits(std::floor(F(a) / F(b)))),
    BINARY("ffloormod", Bits(F(a) - std::floor(F(a) / F(b)) * F(b))),
    BINARY("feq", F(a) == F(b)),
    BINARY("fne", F(a) != F(b)),
    BINARY("flt", F(a) < F(b)),
    BINARY("fle", F(a) <= F(b)),
    UNARY("rsqrt", Bits(1 / std::sqrt(F(a)))),
    UNARY("exp10", Bits(std::pow(10, F(a)))),
    UNARY("sigmoid", Bits(1 / (1 + std::exp(-F(a))))),
    UNARY("round", Bits(std::nearbyint(F(a)))),  // TIR's ties go to even
    UNARY("round_ties_away_from_zero", Bits(std::round(F(a)))),
    MATH2(fmin), MATH2(fmax), MATH2(fmod), MATH2(pow), MATH2(atan2), MATH2(hypot), MATH2(copysign),
    MATH1(sqrt), MATH1(exp), MATH1(exp2), MATH1(log), MATH1(log2), MATH1(log10), MATH1(log1p), MATH1(erf),
    MATH1(sin), MATH1(cos), MATH1(tan), MATH1(asin), MATH1(acos), MATH1(atan),
    MATH1(sinh), MATH1(cosh), MATH1(tanh), MATH1(asinh), MATH1(acosh), MATH1(atanh),
    MATH1(fabs), MATH1(floor), MATH1(ceil), MATH1(trunc), MATH1(nearbyint),
};

#undef UNARY
#undef BINARY
#undef MATH1
#undef MATH2

}  // namespace

const Operator* FindOperator(const std::string& name) {
  for (const Operator& op : kOperators) {
    if (name == op.name) return &op;
  }
  return nullptr;
}

int64_t Evaluate(const Plan& plan, const State& state, Expr expr) {
  const Node& node = plan.nodes[expr];
  auto operand = [&](int i) { return Evaluate(plan, state, node.operands[i]); };
  switch (node.kind) {
    case Node::kConstant: return node.value;
    case Node::kVar: return state.slots[node.value];
    case Node::kArg: return state.args[node.value];
    case Node::kGiven: return state.given[node.value] != State::kNone;
    case Node::kExtent: return state.extents[node.value];
    case Node::kSelect: return operand(operand(0) ? 1 : 2);
    case Node::kApply: return node.op->apply(operand(0), node.op->arity == 2 ? operand(1) : 0);
    case Node::kEncode: return EncodeFloat(F(operand(0)), *node.format);
    case Node::kDecode: return Bits(DecodeFloat(operand(0), *node.format));
  }
  __builtin_unreachable();
}

}  // namespace launcher
