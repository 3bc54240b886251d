// The part of Z3's C interface that is used here, bound at run time to the copy that TileLang loaded.
#pragma once

namespace prover {

using Context = struct ContextHandle*;
using Solver = struct SolverHandle*;
using Ast = struct AstHandle*;
using Handle = void*;

enum Answer : int { kUnsatisfiable = -1, kUnknown = 0, kSatisfiable = 1 };

// Each entry is X(result, name without its Z3_ prefix, parameter types...).
#define PROVER_REPLACED_FUNCTIONS(X)                                         \
  X(Context, mk_context_rc, Handle)                                          \
  X(void, del_context, Context)                                              \
  X(Solver, mk_solver, Context)                                              \
  X(void, solver_inc_ref, Context, Solver)                                   \
  X(void, solver_dec_ref, Context, Solver)                                   \
  X(void, solver_set_params, Context, Solver, Handle)                        \
  X(void, solver_assert, Context, Solver, Ast)                               \
  X(void, solver_push, Context, Solver)                                      \
  X(void, solver_pop, Context, Solver, unsigned)                             \
  X(Answer, solver_check, Context, Solver)                                   \
  X(Answer, solver_check_assumptions, Context, Solver, unsigned, const Ast*) \
  X(Handle, solver_get_assertions, Context, Solver)                          \
  X(Handle, solver_get_model, Context, Solver)                               \
  X(Handle, solver_get_statistics, Context, Solver)

#define PROVER_CALLED_FUNCTIONS(X)                   \
  X(void, inc_ref, Context, Ast)                     \
  X(void, dec_ref, Context, Ast)                     \
  X(void, params_inc_ref, Context, Handle)           \
  X(void, params_dec_ref, Context, Handle)           \
  X(Handle, mk_ast_vector, Context)                  \
  X(void, ast_vector_push, Context, Handle, Ast)     \
  X(bool, is_numeral_ast, Context, Ast)              \
  X(const char*, get_numeral_string, Context, Ast)   \
  X(int, get_bool_value, Context, Ast)               \
  X(unsigned, get_app_num_args, Context, Ast)        \
  X(Ast, get_app_arg, Context, Ast, unsigned)        \
  X(Handle, get_app_decl, Context, Ast)              \
  X(Handle, get_decl_name, Context, Handle)          \
  X(const char*, get_symbol_string, Context, Handle) \
  X(Handle, get_sort, Context, Ast)                  \
  X(int, get_sort_kind, Context, Handle)             \
  X(unsigned, get_bv_sort_size, Context, Handle)

struct Z3 {
#define PROVER_MEMBER(Result, name, ...) Result (*name)(__VA_ARGS__);
  PROVER_REPLACED_FUNCTIONS(PROVER_MEMBER)
  PROVER_CALLED_FUNCTIONS(PROVER_MEMBER)
#undef PROVER_MEMBER
};

inline Z3 z3;

}  // namespace prover
