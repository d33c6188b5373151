// Sizes as functions of a model's symbols, and the rules by which the runtime works them out.

#ifndef GEMMSMITH_COMPILER_IMPORT_PADDING_FORMULAS_H_
#define GEMMSMITH_COMPILER_IMPORT_PADDING_FORMULAS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/sizes.pb.h"

namespace gemmsmith::padding {

// A polynomial in formulas, so that b * (s + 1) and b + s * b are one size. It wraps as i64 does.
struct Size {
  using Monomial = std::vector<int>;  // The numbers of its factors, in order.

  Size(int64_t constant = 0);  // NOLINT(google-explicit-constructor)

  std::optional<int64_t> constant() const;
  // The greatest number that divides every coefficient, or 1.
  int64_t content() const;
  bool operator==(const Size&) const = default;

  std::map<Monomial, int64_t> terms;  // No coefficient is 0.
};

Size operator+(Size a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);

struct Range {
  int64_t least;
  int64_t most;
};

// Each function gives the simplest form that the ranges of the symbols allow.
class Formulas {
 public:
  // `symbols` has nothing but those, and a formula for each.
  explicit Formulas(proto::SizeRules symbols);

  const proto::SizeRules& rules() const { return rules_; }
  proto::SizeRules& rules() { return rules_; }

  Size Symbol(int number) const;

  // The size without the symbols that have been found to equal something else.
  Size Normal(const Size& size) const;
  bool Same(const Size& a, const Size& b) const { return Normal(a) == Normal(b); }
  Range RangeOf(const Size& size) const;
  proto::Stage StageOf(const Size& size) const;

  // Of the formula that gives the size, which is added if need be.
  int Number(const Size& size);

  Size Quotient(const Size& a, const Size& b);
  Size Remainder(const Size& a, const Size& b);
  Size Minimum(const Size& a, const Size& b);
  Size Maximum(const Size& a, const Size& b);
  Size Less(const Size& a, const Size& b);
  Size Equal(const Size& a, const Size& b);
  Size Select(const Size& condition, const Size& a, const Size& b);

  // Has the runtime refuse the sizes for which `condition` is 0. From then on, an equation that
  // gives a symbol's value is used.
  void Check(const Size& condition, const std::string& message, const std::vector<Size>& values);

 private:
  Size Add(proto::Formula::Kind kind, const std::vector<Size>& operands, Range range);
  int Intern(proto::Formula formula, Range range);
  std::optional<Size> ExactQuotient(const Size& a, const Size& b) const;
  // Whether `b - a` is always at least `gap`.
  bool Below(const Size& a, const Size& b, int64_t gap) const;
  void Solve(const Size& a, const Size& b);

  proto::SizeRules rules_;
  std::vector<Range> ranges_;  // Of each formula.
  std::vector<Size> sizes_;    // What each formula stands for.
  std::map<std::string, int> numbers_;
  std::map<int, Size> solved_;  // By symbol.
};

// Lowers the `most` of each symbol past the values that some check always refuses. Returns whether
// any changed.
bool NarrowSymbols(proto::SizeRules& rules);

}  // namespace gemmsmith::padding

#endif  // GEMMSMITH_COMPILER_IMPORT_PADDING_FORMULAS_H_
