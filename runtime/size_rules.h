// Works out what follows from the sizes of a call. See proto/sizes.proto.

#ifndef GEMMSMITH_RUNTIME_SIZE_RULES_H_
#define GEMMSMITH_RUNTIME_SIZE_RULES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/sizes.pb.h"
#include "runtime/signature.h"

namespace gemmsmith {

// Whether each number is an index into a list that has `end` items.
bool AllBelow(const google::protobuf::RepeatedField<int32_t>& numbers, int end);

bool IsConstant(const proto::Formula& formula);

// Whether all that the rules refer to exists. `bounds` is the entry's own, padded signature. The
// functions below take only valid rules.
bool AreValid(const proto::SizeRules& rules, const Signature& bounds);

// Whether each of the symbols' values is in its range, or is kUnknownSize.
bool Serves(const proto::SizeRules& rules, std::span<const int64_t> symbols);

// The value of every formula. Those that depend on an unknown symbol mean nothing.
std::vector<int64_t> EvaluateFormulas(const proto::SizeRules& rules,
                                      std::span<const int64_t> symbols);

// Fails at the first check that does not hold, among those that are known by `stage`.
absl::Status CheckSizes(const proto::SizeRules& rules, std::span<const int64_t> values,
                        Stage stage);

// Adds one entry to the signature of all those that serve a range, which starts as the first
// entry's own. Sizes that vary within an entry or between them become kUnknownSize.
void AddToSignature(const proto::SizeRules& rules, const Signature& bounds, Signature& all);

// Replaces {0}, {1} and so on, up to `count`, as a model's assertions have them in their messages.
std::string FillFields(std::string message, size_t count,
                       absl::FunctionRef<std::string(size_t)> value);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_SIZE_RULES_H_
