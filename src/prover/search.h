// Looks for values that make some formulas true: by a short random walk, or by trying them all.
#pragma once

#include <random>

#include "terms.h"

namespace prover {

class Search {
 public:
  // True only if such values were found. It starts from those of the last search, which mostly still fit.
  bool Satisfy(const std::vector<Term*>& formulas);

  // True only if there are none. It tries each case of the last formula's variables, unless they have over `most`.
  bool RulesOut(const std::vector<Term*>& formulas, Number most);

 private:
  Term* FirstFalse(const std::vector<Term*>& formulas);
  void Disturb(Term* formula);
  Number Guess(const Term* variable, const Term* formula);
  uint64_t Below(uint64_t limit) { return random_() % limit; }

  std::mt19937_64 random_;  // Its fixed seed makes a program's lowering repeatable.
  uint64_t round_ = 0;
};

}  // namespace prover
