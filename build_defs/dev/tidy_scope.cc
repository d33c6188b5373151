// A clang-tidy plugin that keeps the other checks to the project's own declarations.
//
// A check that asks for a node's parent makes Clang map the parents of the whole file, with all of
// MLIR, Abseil and the standard library that it includes. That is over half of clang-tidy's time,
// and nothing that is found there is reported.

#include <vector>

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"

namespace gemmsmith {
namespace {

using clang::ast_matchers::MatchFinder;

class ProjectScope : public clang::tidy::ClangTidyCheck {
 public:
  using ClangTidyCheck::ClangTidyCheck;

  void registerMatchers(MatchFinder* finder) override {
    finder->addMatcher(clang::ast_matchers::translationUnitDecl(), this);
  }

  // The root is matched before anything beneath it is visited.
  void check(const MatchFinder::MatchResult& result) override {
    std::vector<clang::Decl*> scope;
    // Those that are not loaded yet are in the precompiled header, which has none of ours.
    for (clang::Decl* decl : result.Context->getTranslationUnitDecl()->noload_decls()) {
      if (!result.SourceManager->isInSystemHeader(decl->getLocation())) scope.push_back(decl);
    }
    result.Context->setTraversalScope(scope);
  }
};

class Module : public clang::tidy::ClangTidyModule {
 public:
  void addCheckFactories(clang::tidy::ClangTidyCheckFactories& factories) override {
    factories.registerCheck<ProjectScope>("gemmsmith-project-scope");
  }
};

const clang::tidy::ClangTidyModuleRegistry::Add<Module> kRegistration("gemmsmith", "");

}  // namespace
}  // namespace gemmsmith
