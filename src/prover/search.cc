#include "search.h"

#include <algorithm>
#include <iterator>

namespace prover {
namespace {

constexpr int kSteps = 400;
constexpr Number kWidest = Number{1} << 64;

// Narrows the ranges of variables that `formula` compares with constants.
void Narrow(const Term* formula) {
  Term *a = formula->operands[0], *b = formula->operands[1];
  bool strict = false;
  switch (formula->op) {
    case Op::kAnd:
      Narrow(a);
      Narrow(b);
      return;
    case Op::kGreater: strict = true; [[fallthrough]];
    case Op::kGreaterEqual: std::swap(a, b); break;
    case Op::kLess: strict = true; break;
    case Op::kLessEqual:
    case Op::kEqual: break;
    default: return;
  }
  for (int pass = 0; pass < (formula->op == Op::kEqual ? 2 : 1); ++pass, std::swap(a, b)) {
    if (a->op == Op::kVariable && b->op == Op::kConstant) a->highest = std::min(a->highest, b->value - strict);
    if (a->op == Op::kConstant && b->op == Op::kVariable) b->lowest = std::max(b->lowest, a->value + strict);
  }
}

// A side that no formula bounds is put at `kWidest`.
void SetRanges(const std::vector<Term*>& formulas) {
  for (Term* formula : formulas) {
    for (Term* variable : formula->variables) {
      variable->lowest = variable->bits ? 0 : -kWidest;
      variable->highest = (variable->bits ? Number{1} << variable->bits : kWidest) - 1;
    }
  }
  for (Term* formula : formulas) Narrow(formula);
}

// Counts on, as an odometer does. False after the last case.
bool NextCase(const std::vector<Term*>& variables) {
  for (Term* variable : variables) {
    if (variable->value++ < variable->highest) return true;
    variable->value = variable->lowest;
  }
  return false;
}

}  // namespace

bool Search::RulesOut(const std::vector<Term*>& formulas, Number most) {
  if (formulas.empty()) return false;
  SetRanges(formulas);
  const std::vector<Term*>& variables = formulas.back()->variables;
  Number cases = 1;
  for (Term* variable : variables) {
    const Number count = variable->highest - variable->lowest + 1;
    const bool is_bounded = -kWidest < variable->lowest && variable->highest < kWidest - 1;
    if (!is_bounded || count <= 0 || count > most || (cases *= count) > most) return false;
  }
  // If some of the formulas cannot hold together, neither can all.
  std::vector<Term*> covered;
  const auto is_tried = [&](Term* variable) { return std::count(variables.begin(), variables.end(), variable); };
  std::copy_if(formulas.rbegin(), formulas.rend(), std::back_inserter(covered),
               [&](Term* formula) { return std::all_of(formula->variables.begin(), formula->variables.end(), is_tried); });
  const auto is_false = [&](Term* formula) { return Evaluate(formula, round_) && !formula->value; };
  for (Term* variable : variables) variable->value = variable->lowest;
  do {
    ++round_;
    if (std::none_of(covered.begin(), covered.end(), is_false)) return false;
  } while (NextCase(variables));
  return true;
}

bool Search::Satisfy(const std::vector<Term*>& formulas) {
  SetRanges(formulas);
  for (Term* formula : formulas) {
    for (Term* variable : formula->variables) {
      if (variable->lowest > variable->highest) return false;
      variable->value = std::clamp(variable->value, variable->lowest, variable->highest);
    }
  }
  for (int step = 0; step < kSteps; ++step) {
    Term* broken = FirstFalse(formulas);
    if (broken == nullptr) return true;
    if (broken->variables.empty()) return false;
    Disturb(broken);
  }
  return false;
}

Term* Search::FirstFalse(const std::vector<Term*>& formulas) {
  ++round_;
  // The last ones are the question and the innermost conditions, which are the likeliest to be false.
  for (auto formula = formulas.rbegin(); formula != formulas.rend(); ++formula) {
    if (!Evaluate(*formula, round_) || !(*formula)->value) return *formula;
  }
  return nullptr;
}

void Search::Disturb(Term* formula) {
  const size_t count = formula->variables.size(), first = Below(count), changes = Below(3) ? 1 : count;
  const bool all_smallest = changes > 1 && Below(4) == 0;
  for (size_t i = 0; i < changes; ++i) {
    Term* variable = formula->variables[(first + i) % count];
    variable->value = std::clamp(all_smallest ? 0 : Guess(variable, formula), variable->lowest, variable->highest);
  }
}

Number Search::Guess(const Term* variable, const Term* formula) {
  const Number base = std::max<Number>(variable->lowest, 0);
  switch (Below(10)) {
    case 0: return base;
    case 1: return base + 1;
    case 2: return Below(4) ? variable->highest : -1;
    case 3: return Number{1 + Below(4)} << Below(24);
    case 4:
    case 5:
    case 6: {  // Closes the gap between the sides of a comparison, if the variable is a plain term.
      while (formula->operands[0] && formula->operands[0]->bits == 1) {
        formula = formula->operands[formula->operands[1] ? Below(2) : 0];
      }
      if (formula->operands[1] == nullptr) return base;
      const Number gap = (formula->operands[0]->value % kWidest) - (formula->operands[1]->value % kWidest);
      return variable->value + (Below(2) ? gap : -gap) + (Below(2) ? 0 : Number{Below(3)} - 1);
    }
    default: {
      const Number span = std::min(variable->highest - base + 1, Number{4} << Below(20));
      return span > 0 ? base + Below(static_cast<uint64_t>(span)) : variable->highest;
    }
  }
}

}  // namespace prover
