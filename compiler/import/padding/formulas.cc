#include "compiler/import/padding/formulas.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "runtime/size_rules.h"

namespace gemmsmith::padding {
namespace {

using proto::Formula;
using Wide = __int128;

constexpr Range kAnything = {INT64_MIN, INT64_MAX};

// Some milliseconds. Beyond it a bound only stays wider than it has to be.
constexpr int kMostTrials = 1 << 15;

int64_t Wrap(Wide number) { return static_cast<int64_t>(number); }

void AddTerm(Size& size, const Size::Monomial& monomial, int64_t coefficient) {
  int64_t& sum = size.terms[monomial];
  sum = Wrap(Wide{sum} + coefficient);
  if (sum == 0) size.terms.erase(monomial);
}

Size Atom(int number) {
  Size size;
  size.terms[{number}] = 1;
  return size;
}

std::optional<int> AsAtom(const Size& size) {
  if (size.terms.size() != 1) return std::nullopt;
  const auto& [monomial, coefficient] = *size.terms.begin();
  return monomial.size() == 1 && coefficient == 1 ? std::optional(monomial[0]) : std::nullopt;
}

Range Hull(std::initializer_list<Wide> numbers) {
  const auto [least, most] = std::minmax(numbers);
  return least < INT64_MIN || most > INT64_MAX ? kAnything : Range{Wrap(least), Wrap(most)};
}

bool MayWrap(Range range) { return range.least == INT64_MIN && range.most == INT64_MAX; }

// The symbols behind each formula.
std::vector<std::set<int>> SymbolsOfEach(const proto::SizeRules& rules) {
  std::vector<std::set<int>> all;
  for (const Formula& formula : rules.formulas()) {
    std::set<int> own;
    if (formula.kind() == Formula::SYMBOL) own.insert(static_cast<int>(all.size()));
    for (const int operand : formula.operands())
      own.insert(all[operand].begin(), all[operand].end());
    for (const Formula::Term& term : formula.terms()) {
      for (const int factor : term.factors()) own.insert(all[factor].begin(), all[factor].end());
    }
    all.push_back(std::move(own));
  }
  return all;
}

}  // namespace

Size::Size(int64_t constant) {
  if (constant != 0) terms[{}] = constant;
}

std::optional<int64_t> Size::constant() const {
  if (terms.empty()) return 0;
  if (terms.size() > 1 || !terms.begin()->first.empty()) return std::nullopt;
  return terms.begin()->second;
}

int64_t Size::content() const {
  int64_t divisor = 0;
  for (const auto& [monomial, coefficient] : terms) {
    divisor = std::gcd(divisor, coefficient == INT64_MIN ? 1 : coefficient);
  }
  return std::max<int64_t>(divisor, 1);
}

Size operator+(Size a, const Size& b) {
  for (const auto& [monomial, coefficient] : b.terms) AddTerm(a, monomial, coefficient);
  return a;
}

Size operator-(const Size& a, const Size& b) { return a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  Size product;
  for (const auto& [left, x] : a.terms) {
    for (const auto& [right, y] : b.terms) {
      Size::Monomial monomial;
      std::ranges::merge(left, right, std::back_inserter(monomial));
      AddTerm(product, monomial, Wrap(Wide{x} * y));
    }
  }
  return product;
}

Formulas::Formulas(proto::SizeRules symbols) : rules_(std::move(symbols)) {
  for (const proto::SizeRules::Symbol& symbol : rules_.symbols()) {
    sizes_.push_back(Atom(static_cast<int>(ranges_.size())));
    ranges_.push_back({symbol.least(), symbol.most()});
  }
}

Size Formulas::Symbol(int number) const {
  const Range range = ranges_[number];
  return range.least == range.most ? Size(range.least) : Atom(number);
}

Size Formulas::Normal(const Size& size) const {
  if (solved_.empty()) return size;
  Size sum;
  for (const auto& [monomial, coefficient] : size.terms) {
    Size product = coefficient;
    for (const int factor : monomial) {
      const auto solved = solved_.find(factor);
      product = product * (solved == solved_.end() ? Atom(factor) : Normal(solved->second));
    }
    sum = sum + product;
  }
  return sum;
}

Range Formulas::RangeOf(const Size& size) const {
  Range sum = {0, 0};
  for (const auto& [monomial, coefficient] : Normal(size).terms) {
    Range product = {coefficient, coefficient};
    for (const int factor : monomial) {
      const auto [x, y] = ranges_[factor];
      product = Hull({Wide{product.least} * x, Wide{product.least} * y, Wide{product.most} * x,
                      Wide{product.most} * y});
      if (MayWrap(product)) return kAnything;
    }
    sum = Hull({Wide{sum.least} + product.least, Wide{sum.most} + product.most});
    if (MayWrap(sum)) return kAnything;
  }
  return sum;
}

proto::Stage Formulas::StageOf(const Size& size) const {
  proto::Stage stage = proto::CONTEXT_STAGE;  // The weight stage is given no sizes.
  for (const auto& [monomial, coefficient] : Normal(size).terms) {
    for (const int factor : monomial) stage = std::max(stage, rules_.formulas(factor).stage());
  }
  return stage;
}

int Formulas::Intern(Formula formula, Range range) {
  const auto [entry, is_new] =
      numbers_.try_emplace(formula.SerializeAsString(), rules_.formulas_size());
  if (is_new) {
    *rules_.add_formulas() = std::move(formula);
    ranges_.push_back(range);
    sizes_.push_back(Atom(entry->second));
  }
  return entry->second;
}

int Formulas::Number(const Size& size) {
  const Size normal = Normal(size);
  if (const std::optional<int> atom = AsAtom(normal)) return *atom;
  Formula sum;
  sum.set_kind(Formula::SUM);
  sum.set_stage(StageOf(normal));
  for (const auto& [monomial, coefficient] : normal.terms) {
    Formula::Term& term = *sum.add_terms();
    term.set_coefficient(coefficient);
    term.mutable_factors()->Add(monomial.begin(), monomial.end());
  }
  const int number = Intern(std::move(sum), RangeOf(normal));
  sizes_[number] = normal;
  return number;
}

Size Formulas::Add(Formula::Kind kind, const std::vector<Size>& operands, Range range) {
  if (range.least == range.most) return range.least;
  Formula formula;
  formula.set_kind(kind);
  for (const Size& operand : operands) {
    formula.add_operands(Number(operand));
    formula.set_stage(std::max(formula.stage(), StageOf(operand)));
  }
  return Atom(Intern(std::move(formula), range));
}

std::optional<Size> Formulas::ExactQuotient(const Size& a, const Size& b) const {
  const Size divisor = Normal(b);
  if (divisor.terms.size() != 1 || RangeOf(b).least < 1 || MayWrap(RangeOf(a))) return std::nullopt;
  const auto& [factors, scale] = *divisor.terms.begin();
  Size quotient;
  for (const auto& [monomial, coefficient] : Normal(a).terms) {
    if (scale < 1 || coefficient % scale != 0 || !std::ranges::includes(monomial, factors))
      return std::nullopt;
    Size::Monomial rest;
    std::ranges::set_difference(monomial, factors, std::back_inserter(rest));
    AddTerm(quotient, rest, coefficient / scale);
  }
  return quotient;
}

Size Formulas::Quotient(const Size& a, const Size& b) {
  if (const std::optional<Size> exact = ExactQuotient(a, b)) return *exact;
  const Range x = RangeOf(a);
  const Range y = RangeOf(b);
  const Range range = y.least > 0 || y.most < 0
                          ? Hull({Wide{x.least} / y.least, Wide{x.least} / y.most,
                                  Wide{x.most} / y.least, Wide{x.most} / y.most})
                          : Hull({-1, x.least, x.most, y.least < 0 ? -Wide{x.least} : 0,
                                  y.least < 0 ? -Wide{x.most} : 0, 0});
  return Add(Formula::QUOTIENT, {a, b}, range);
}

Size Formulas::Remainder(const Size& a, const Size& b) {
  if (ExactQuotient(a, b)) return 0;
  const Range x = RangeOf(a);
  const Range y = RangeOf(b);
  if (x.least >= 0 && Below(a, b, 1)) return a;
  if (x.least == x.most && y.least == y.most && y.least > 0) return x.least % y.least;
  Range range = Hull({0, x.least, x.most});
  if (y.least > 0) range = {std::max(range.least, 1 - y.most), std::min(range.most, y.most - 1)};
  return Add(Formula::REMAINDER, {a, b}, range);
}

bool Formulas::Below(const Size& a, const Size& b, int64_t gap) const {
  const Range x = RangeOf(a);
  const Range y = RangeOf(b);
  return Wide{y.least} - x.most >= gap ||
         (!MayWrap(x) && !MayWrap(y) && RangeOf(b - a).least >= gap &&
          !MayWrap(Hull({Wide{y.least} - x.most, Wide{y.most} - x.least})));
}

Size Formulas::Minimum(const Size& a, const Size& b) {
  if (Below(a, b, 0)) return a;
  if (Below(b, a, 0)) return b;
  const Range x = RangeOf(a);
  const Range y = RangeOf(b);
  return Add(Formula::MINIMUM, {a, b}, {std::min(x.least, y.least), std::min(x.most, y.most)});
}

Size Formulas::Maximum(const Size& a, const Size& b) {
  if (Below(a, b, 0)) return b;
  if (Below(b, a, 0)) return a;
  const Range x = RangeOf(a);
  const Range y = RangeOf(b);
  return Add(Formula::MAXIMUM, {a, b}, {std::max(x.least, y.least), std::max(x.most, y.most)});
}

Size Formulas::Less(const Size& a, const Size& b) {
  return Add(Formula::LESS, {a, b}, {Below(a, b, 1) ? 1 : 0, Below(b, a, 0) ? 0 : 1});
}

Size Formulas::Equal(const Size& a, const Size& b) {
  if (Same(a, b)) return 1;
  return Add(Formula::EQUAL, {a, b}, {0, Below(a, b, 1) || Below(b, a, 1) ? 0 : 1});
}

Size Formulas::Select(const Size& condition, const Size& a, const Size& b) {
  if (const std::optional<int64_t> known = Normal(condition).constant()) return *known != 0 ? a : b;
  if (Same(a, b)) return a;
  const Range x = RangeOf(a);
  const Range y = RangeOf(b);
  return Add(Formula::SELECT, {condition, a, b}, Hull({x.least, x.most, y.least, y.most}));
}

void Formulas::Check(const Size& condition, const std::string& message,
                     const std::vector<Size>& values) {
  if (RangeOf(condition).least > 0) return;
  const int number = Number(condition);
  const auto is_same = [&](const auto& check) { return check.condition() == number; };
  if (std::ranges::any_of(rules_.checks(), is_same)) return;
  proto::SizeRules::Check& check = *rules_.add_checks();
  check.set_condition(number);
  check.set_message(message);
  for (const Size& value : values) check.add_values(Number(value));
  const Formula& formula = rules_.formulas(number);
  if (formula.kind() == Formula::EQUAL)
    Solve(Normal(sizes_[formula.operands(0)]), Normal(sizes_[formula.operands(1)]));
}

// A symbol never becomes a constant, since the dimensions that have it are padded.
void Formulas::Solve(const Size& a, const Size& b) {
  const std::vector<std::set<int>> symbols = SymbolsOfEach(rules_);
  // Of two symbols the later one goes, so that all come to equal the first.
  const bool swaps = AsAtom(b).value_or(-1) > AsAtom(a).value_or(-1);
  for (const auto& [symbol, value] :
       {swaps ? std::pair(b, a) : std::pair(a, b), swaps ? std::pair(a, b) : std::pair(b, a)}) {
    const std::optional<int> number = AsAtom(symbol);
    if (!number || *number >= rules_.symbols_size() || value.constant() ||
        StageOf(value) > StageOf(symbol)) {
      continue;
    }
    const bool is_circular = std::ranges::any_of(value.terms, [&](const auto& term) {
      return std::ranges::any_of(term.first, [&](int x) { return symbols[x].contains(*number); });
    });
    if (is_circular) continue;
    solved_[*number] = value;
    return;
  }
}

bool NarrowSymbols(proto::SizeRules& rules) {
  const std::vector<std::set<int>> symbols = SymbolsOfEach(rules);
  std::vector<int64_t> values(rules.symbols_size());
  int trials = 0;
  bool changed = false;
  for (const proto::SizeRules::Check& check : rules.checks()) {
    const std::set<int>& pair = symbols[check.condition()];
    if (pair.size() > 2) continue;
    for (const int own : pair) {
      const int other = own == *pair.begin() ? *pair.rbegin() : *pair.begin();
      const auto may_hold = [&](int64_t value) {
        const proto::SizeRules::Symbol& free = rules.symbols(other);
        for (int64_t next = free.most(); next >= free.least(); --next) {
          values[other] = next;
          values[own] = value;
          if (++trials > kMostTrials || EvaluateFormulas(rules, values)[check.condition()] != 0)
            return true;
          if (own == other) break;
        }
        return false;
      };
      proto::SizeRules::Symbol& symbol = *rules.mutable_symbols(own);
      for (; symbol.most() > symbol.least() && !may_hold(symbol.most()); changed = true) {
        symbol.set_most(symbol.most() - 1);
      }
    }
  }
  return changed;
}

}  // namespace gemmsmith::padding
