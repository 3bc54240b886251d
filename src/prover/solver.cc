#include "solver.h"

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "search.h"

namespace prover {
namespace {

constexpr Number kCasesBeforeZ3 = 1 << 12, kCasesAfterZ3 = 1 << 18;

// A Z3 context, and what is known of its formulas.
struct Session {
  explicit Session(Context context) : context(context, z3.del_context), terms(context) {}

  std::unique_ptr<ContextHandle, void (*)(Context)> context;
  Terms terms;
  Search search;
  std::map<std::vector<Term*>, Answer> answers;
};

struct ThreadState {
  int depth = 0;
  std::shared_ptr<Session> session;
  Counts counts;
};

thread_local ThreadState thread;

// One entry for each time that a session's context was handed out. An analyser may outlive `End`.
std::mutex loans_mutex;
auto& loans = *new std::multimap<Context, std::shared_ptr<Session>>;

// Records what is asserted, and brings a real solver up to date when one is needed.
class LazySolver {
 public:
  explicit LazySolver(std::shared_ptr<Session> session)
      : session_(std::move(session)), context_(session_->context.get()) {}

  ~LazySolver() {
    if (real_) z3.solver_dec_ref(context_, real_);
    for (Handle params : pending_params_) z3.params_dec_ref(context_, params);
  }

  // The handles that TileLang gets for our solvers have their lowest bit set.
  Solver handle() { return reinterpret_cast<Solver>(reinterpret_cast<uintptr_t>(this) | 1); }
  static LazySolver* From(Solver solver) {
    const auto address = reinterpret_cast<uintptr_t>(solver);
    return address & 1 ? reinterpret_cast<LazySolver*>(address - 1) : nullptr;
  }

  void SetParams(Handle params) {
    z3.params_inc_ref(context_, params);
    pending_params_.push_back(params);
  }

  void Assert(Ast formula) {
    formulas_.push_back(session_->terms.Read(formula));
    steps_.push_back(formula);
  }

  void Push() { steps_.push_back(nullptr); }

  void Pop() {
    for (; !steps_.empty() && steps_.back(); steps_.pop_back()) formulas_.pop_back();
    if (steps_.empty()) return;
    steps_.pop_back();
    if (applied_ > steps_.size()) {
      z3.solver_pop(context_, real_, 1);
      applied_ = steps_.size();
    }
  }

  Handle Assertions() {
    Handle assertions = z3.mk_ast_vector(context_);
    for (Ast formula : steps_) {
      if (formula) z3.ast_vector_push(context_, assertions, formula);
    }
    return assertions;
  }

  // TileLang asks this way when it wants a proof. It never reads a model afterwards.
  Answer Check(unsigned count, const Ast* assumptions) {
    std::vector<Term*> question = formulas_;
    for (unsigned i = 0; i < count; ++i) question.push_back(session_->terms.Read(assumptions[i]));
    auto [entry, is_new] = session_->answers.try_emplace(std::move(question), kSatisfiable);
    if (!is_new) {
      ++thread.counts.remembered;
    } else if (session_->search.Satisfy(entry->first)) {
      ++thread.counts.refuted;
    } else {
      ++thread.counts.solved;
      entry->second = Solve(entry->first, count, assumptions);
    }
    return entry->second;
  }

  // Whether Z3 finds a hard proof within its limit depends on what else its context has seen, and ours has seen more
  // than TileLang's own would have. A lost proof can cost a kernel its layout, so the cases are then tried.
  Answer Solve(const std::vector<Term*>& question, unsigned count, const Ast* assumptions) {
    if (session_->search.RulesOut(question, kCasesBeforeZ3)) return kUnsatisfiable;
    const Answer answer = z3.solver_check_assumptions(context_, Real(), count, assumptions);
    return answer == kUnknown && session_->search.RulesOut(question, kCasesAfterZ3) ? kUnsatisfiable : answer;
  }

  Solver Real() {
    if (real_ == nullptr) z3.solver_inc_ref(context_, real_ = z3.mk_solver(context_));
    for (Handle params : std::exchange(pending_params_, {})) {
      z3.solver_set_params(context_, real_, params);
      z3.params_dec_ref(context_, params);
    }
    for (; applied_ < steps_.size(); ++applied_) {
      steps_[applied_] ? z3.solver_assert(context_, real_, steps_[applied_]) : z3.solver_push(context_, real_);
    }
    return real_;
  }

  int references = 0;

 private:
  std::shared_ptr<Session> session_;
  Context context_;
  std::vector<Ast> steps_;  // Assertions, with null for each push.
  std::vector<Term*> formulas_;
  std::vector<Handle> pending_params_;
  Solver real_ = nullptr;
  size_t applied_ = 0;
};

Solver Real(Solver solver) {
  LazySolver* lazy = LazySolver::From(solver);
  return lazy ? lazy->Real() : solver;
}

}  // namespace

void Begin() {
  if (thread.depth++ == 0) thread.counts = {};
}

Counts End() {
  if (--thread.depth == 0) thread.session.reset();
  return thread.counts;
}

namespace replacement {

Context mk_context_rc(Handle config) {
  if (thread.depth == 0) return z3.mk_context_rc(config);
  if (!thread.session) thread.session = std::make_shared<Session>(z3.mk_context_rc(config));
  std::lock_guard lock(loans_mutex);
  return loans.emplace(thread.session->context.get(), thread.session)->first;
}

void del_context(Context context) {
  std::unique_lock lock(loans_mutex);
  auto loan = loans.extract(context);
  lock.unlock();
  if (loan.empty()) z3.del_context(context);
}

Solver mk_solver(Context context) {
  if (!thread.session || thread.session->context.get() != context) return z3.mk_solver(context);
  return (new LazySolver(thread.session))->handle();
}

void solver_inc_ref(Context context, Solver solver) {
  LazySolver* lazy = LazySolver::From(solver);
  if (!lazy) return z3.solver_inc_ref(context, solver);
  ++lazy->references;
}

void solver_dec_ref(Context context, Solver solver) {
  LazySolver* lazy = LazySolver::From(solver);
  if (!lazy) return z3.solver_dec_ref(context, solver);
  if (--lazy->references == 0) delete lazy;
}

void solver_set_params(Context context, Solver solver, Handle params) {
  LazySolver* lazy = LazySolver::From(solver);
  lazy ? lazy->SetParams(params) : z3.solver_set_params(context, solver, params);
}

void solver_assert(Context context, Solver solver, Ast formula) {
  LazySolver* lazy = LazySolver::From(solver);
  lazy ? lazy->Assert(formula) : z3.solver_assert(context, solver, formula);
}

void solver_push(Context context, Solver solver) {
  LazySolver* lazy = LazySolver::From(solver);
  lazy ? lazy->Push() : z3.solver_push(context, solver);
}

void solver_pop(Context context, Solver solver, unsigned count) {
  LazySolver* lazy = LazySolver::From(solver);
  if (!lazy) return z3.solver_pop(context, solver, count);
  while (count--) lazy->Pop();
}

Answer solver_check_assumptions(Context context, Solver solver, unsigned count, const Ast* assumptions) {
  LazySolver* lazy = LazySolver::From(solver);
  return lazy ? lazy->Check(count, assumptions) : z3.solver_check_assumptions(context, solver, count, assumptions);
}

Handle solver_get_assertions(Context context, Solver solver) {
  LazySolver* lazy = LazySolver::From(solver);
  return lazy ? lazy->Assertions() : z3.solver_get_assertions(context, solver);
}

Answer solver_check(Context context, Solver solver) { return z3.solver_check(context, Real(solver)); }
Handle solver_get_model(Context context, Solver solver) { return z3.solver_get_model(context, Real(solver)); }
Handle solver_get_statistics(Context context, Solver solver) { return z3.solver_get_statistics(context, Real(solver)); }

}  // namespace replacement
}  // namespace prover
