// A short random walk towards values that make some formulas true.
#pragma once

#include <random>

#include "terms.h"

namespace prover {

class Search {
 public:
  // True only if such values were found. It starts from those of the last search, which mostly still fit.
  bool Satisfy(const std::vector<Term*>& formulas);

 private:
  Term* FirstFalse(const std::vector<Term*>& formulas);
  void Disturb(Term* formula);
  Number Guess(const Term* variable, const Term* formula);
  uint64_t Below(uint64_t limit) { return random_() % limit; }

  std::mt19937_64 random_;  // Its fixed seed makes a program's lowering repeatable.
  uint64_t round_ = 0;
};

}  // namespace prover
