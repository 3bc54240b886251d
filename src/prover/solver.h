// Stands between TileLang's analysers and Z3, which takes two thirds of the time of lowering.
//
// Most of that goes on making a context for each analyser, and on questions to which the answer is "not always". So
// one context serves a whole program, assertions reach Z3 only when it is needed, and a question goes to Z3 only if
// it is new and a quick search finds no counterexample. A proof is Z3's, or comes from trying every case.
#pragma once

#include "z3_api.h"

namespace prover {

struct Counts {
  long refuted = 0, remembered = 0, solved = 0;
};

// Between these calls, the contexts that this thread asks for are ours. All others pass straight through to Z3.
void Begin();
Counts End();

namespace replacement {
#define PROVER_DECLARE(Result, name, ...) Result name(__VA_ARGS__);
PROVER_REPLACED_FUNCTIONS(PROVER_DECLARE)
#undef PROVER_DECLARE
}  // namespace replacement

}  // namespace prover
