#include "runtime/size_rules.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace gemmsmith {
namespace {

using proto::Formula;
using proto::SizeRules;

int OperandCount(Formula::Kind kind) {
  if (kind == Formula::SYMBOL || kind == Formula::SUM) return 0;
  return kind == Formula::SELECT ? 3 : 2;
}

bool IsValid(const SizeRules::Symbol& symbol, const Signature& bounds) {
  return symbol.least() >= 0 && symbol.least() <= symbol.most() && !symbol.places().empty() &&
         std::ranges::all_of(symbol.places(), [&](const SizeRules::Symbol::Place& place) {
           if (place.argument() < 0 || place.argument() >= std::ssize(bounds.arguments))
             return false;
           const Signature::Argument& argument = bounds.arguments[place.argument()];
           return argument.role != proto::WEIGHT_STAGE && place.dimension() >= 0 &&
                  place.dimension() < std::ssize(argument.spec.shape) &&
                  argument.spec.shape[place.dimension()] == symbol.most();
         });
}

int64_t Sum(const Formula& formula, const std::vector<int64_t>& values) {
  uint64_t sum = 0;  // Unsigned, so that it may wrap.
  for (const Formula::Term& term : formula.terms()) {
    uint64_t product = term.coefficient();
    for (const int factor : term.factors()) product *= values[factor];
    sum += product;
  }
  return static_cast<int64_t>(sum);
}

int64_t Apply(const Formula& formula, const std::vector<int64_t>& values) {
  const int64_t a = values[formula.operands(0)];
  const int64_t b = values[formula.operands(1)];
  const bool overflows = a == INT64_MIN && b == -1;
  switch (formula.kind()) {
    case Formula::QUOTIENT:
      if (b == 0) return -1;
      return overflows ? a : a / b;
    case Formula::REMAINDER:
      if (b == 0) return a;
      return overflows ? 0 : a % b;
    case Formula::MINIMUM:
      return std::min(a, b);
    case Formula::MAXIMUM:
      return std::max(a, b);
    case Formula::LESS:
      return a < b ? 1 : 0;
    case Formula::EQUAL:
      return a == b ? 1 : 0;
    default:
      return a != 0 ? b : values[formula.operands(2)];
  }
}

}  // namespace

bool AllBelow(const google::protobuf::RepeatedField<int32_t>& numbers, int end) {
  return std::ranges::all_of(numbers, [&](int number) { return number >= 0 && number < end; });
}

bool IsConstant(const Formula& formula) {
  return formula.kind() == Formula::SUM &&
         std::ranges::all_of(formula.terms(), [](const auto& t) { return t.factors().empty(); });
}

bool AreValid(const SizeRules& rules, const Signature& bounds) {
  const int count = rules.formulas_size();
  bool valid = rules.symbols_size() <= count && rules.results_size() == std::ssize(bounds.results);
  for (const SizeRules::Symbol& symbol : rules.symbols()) valid &= IsValid(symbol, bounds);
  for (int i = 0; i < count; ++i) {
    const Formula& formula = rules.formulas(i);
    valid &= Formula::Kind_IsValid(formula.kind()) && proto::Stage_IsValid(formula.stage()) &&
             (formula.kind() == Formula::SYMBOL) == (i < rules.symbols_size()) &&
             formula.operands_size() == OperandCount(formula.kind()) &&
             AllBelow(formula.operands(), i);
    for (const Formula::Term& term : formula.terms()) valid &= AllBelow(term.factors(), i);
  }
  for (const SizeRules::Check& check : rules.checks()) {
    valid &= check.condition() >= 0 && check.condition() < count && AllBelow(check.values(), count);
  }
  for (int i = 0; valid && i < rules.results_size(); ++i) {
    valid = rules.results(i).sizes_size() == std::ssize(bounds.results[i].shape) &&
            AllBelow(rules.results(i).sizes(), count);
  }
  return valid;
}

bool Serves(const SizeRules& rules, std::span<const int64_t> symbols) {
  return std::ranges::equal(rules.symbols(), symbols, [](const auto& symbol, int64_t value) {
    return value == kUnknownSize || (value >= symbol.least() && value <= symbol.most());
  });
}

std::vector<int64_t> EvaluateFormulas(const SizeRules& rules, std::span<const int64_t> symbols) {
  std::vector<int64_t> values;
  values.reserve(rules.formulas_size());
  values.assign(symbols.begin(), symbols.end());
  while (std::ssize(values) < rules.formulas_size()) {
    const Formula& formula = rules.formulas(static_cast<int>(values.size()));
    values.push_back(formula.kind() == Formula::SUM ? Sum(formula, values)
                                                    : Apply(formula, values));
  }
  return values;
}

absl::Status CheckSizes(const SizeRules& rules, std::span<const int64_t> values, Stage stage) {
  for (const SizeRules::Check& check : rules.checks()) {
    if (values[check.condition()] != 0 || rules.formulas(check.condition()).stage() > stage)
      continue;
    return absl::InvalidArgumentError(FillFields(check.message(), check.values_size(), [&](int i) {
      return absl::StrCat(values[check.values(i)]);
    }));
  }
  return absl::OkStatus();
}

void AddToSignature(const SizeRules& rules, const Signature& bounds, Signature& all) {
  for (int i = 0; i < rules.symbols_size(); ++i) {
    const SizeRules::Symbol& symbol = rules.symbols(i);
    if (i == std::ssize(all.sizes)) {
      all.sizes.push_back({symbol.name(), symbol.least(), symbol.most()});
      for (const SizeRules::Symbol::Place& place : symbol.places()) {
        all.sizes[i].places.push_back({place.argument(), place.dimension()});
        all.arguments[place.argument()].spec.shape[place.dimension()] = kUnknownSize;
      }
    }
    all.sizes[i].least = std::min(all.sizes[i].least, symbol.least());
    all.sizes[i].most = std::max(all.sizes[i].most, symbol.most());
  }
  for (int i = 0; i < rules.results_size(); ++i) {
    for (int d = 0; d < rules.results(i).sizes_size(); ++d) {
      int64_t& size = all.results[i].shape[d];
      if (size != bounds.results[i].shape[d] ||
          !IsConstant(rules.formulas(rules.results(i).sizes(d)))) {
        size = kUnknownSize;
      }
    }
  }
}

std::string FillFields(std::string message, size_t count,
                       absl::FunctionRef<std::string(size_t)> value) {
  for (size_t i = 0; i < count; ++i)
    absl::StrReplaceAll({{absl::StrCat("{", i, "}"), value(i)}}, &message);
  return message;
}

}  // namespace gemmsmith
