#include "passes/autotune/buckets.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/util/message_differencer.h"
#include "runtime/limits.h"

namespace gemmsmith {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Up to about one register tile of rows, each doubling changes the best tile. Beyond, the choice
// drifts slowly, and a bucket spans a factor of four. There is no last bucket.
constexpr int64_t kRowsInTile = 8;

// Another kind of algorithm is further off than any difference in tiles and blocks.
constexpr double kOtherKind = 100;

// Returns the top of the size's range, and adds that range to `sizes`. Where the size is a bound,
// it adds the true sizes that the problem serves instead.
int64_t Widen(absl::string_view name, int64_t size, std::string& sizes, const Limits& limits = {}) {
  int64_t least = 1;
  int64_t most = 1;
  while (most < size) {
    least = most + 1;
    most *= most < kRowsInTile ? 2 : 4;
  }
  if (!limits.empty()) least = FewestTrue(size, limits);
  absl::StrAppend(&sizes, sizes.empty() ? "" : " ", name, "=", least, ":",
                  limits.empty() ? most : size);
  return most;
}

void WidenBatch(google::protobuf::RepeatedField<int64_t>& batch, std::string& sizes,
                const Limits& limits) {
  if (batch.empty()) return;
  int64_t count = 1;
  for (const int64_t size : batch) count *= size;
  batch.Clear();
  batch.Add(Widen("batch", count, sizes, limits));
}

// Strides follow the sizes, so in every operand they count only as broadcast, dense or neither. A
// limit counts only as being there.
void ForgetStrides(Message& message) {
  if (message.GetDescriptor() == proto::Limit::descriptor()) return message.Clear();
  if (auto* layout = google::protobuf::DynamicCastToGenerated<proto::MatrixLayout>(&message)) {
    layout->clear_batch_strides();
    layout->clear_alignment();
    layout->clear_row_axes();
    for (proto::Axis& axis : *layout->mutable_column_axes()) axis.clear_stride();
    layout->set_row_stride(std::min<int64_t>(layout->row_stride(), 2));
    layout->set_column_stride(std::min<int64_t>(layout->column_stride(), 2));
    return;
  }
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      ForgetStrides(*access.MutableMessage(&message, field));
      continue;
    }
    for (int i = 0; i < access.FieldSize(message, field); ++i) {
      ForgetStrides(*access.MutableRepeatedMessage(&message, field, i));
    }
  }
}

double Distance(int64_t a, int64_t b) {
  if (a == b) return 0;
  if (a < 1 || b < 1) return kOtherKind;
  return std::abs(std::log2(static_cast<double>(a) / static_cast<double>(b)));
}

// Counts the doublings between the two messages' sizes, and any other difference as another kind.
double Distance(const Message& a, const Message& b) {
  const google::protobuf::Reflection& access = *a.GetReflection();
  double total = 0;
  for (int i = 0; i < a.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = a.GetDescriptor()->field(i);
    const bool single = !field->is_repeated();
    if (single && field->message_type() != nullptr) {
      if (access.HasField(a, field) != access.HasField(b, field)) total += kOtherKind * kOtherKind;
      total += Distance(access.GetMessage(a, field), access.GetMessage(b, field));
    } else if (single && field->cpp_type() == FieldDescriptor::CPPTYPE_INT32) {
      total += Distance(access.GetInt32(a, field), access.GetInt32(b, field));
    } else if (single && field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
      total += Distance(access.GetInt64(a, field), access.GetInt64(b, field));
    } else if (!google::protobuf::util::MessageDifferencer().CompareWithFields(a, b, {field},
                                                                               {field})) {
      total += kOtherKind;
    }
  }
  return total;
}

}  // namespace

Bucket BucketOf(const proto::Problem& problem) {
  Bucket bucket = {.key = problem};
  std::string& sizes = bucket.sizes;
  ForgetStrides(bucket.key);
  if (problem.has_gemm()) {
    // The sizes of a weight stay exact.
    proto::GemmProblem& gemm = *bucket.key.mutable_gemm();
    const proto::GemmProblem& own = problem.gemm();
    WidenBatch(*gemm.mutable_batch(), sizes, own.batch_limits());
    if (!gemm.a().constant() || gemm.b().constant())
      gemm.set_m(Widen("m", gemm.m(), sizes, own.row_limits()));
    if (!gemm.b().constant()) gemm.set_n(Widen("n", gemm.n(), sizes, own.column_limits()));
    if (!gemm.a().constant() && !gemm.b().constant()) gemm.set_k(Widen("k", gemm.k(), sizes));
    gemm.clear_alpha();  // That of a mean depends on a size.
  } else if (problem.has_attention()) {
    proto::AttentionProblem& attention = *bucket.key.mutable_attention();
    const proto::AttentionProblem& own = problem.attention();
    Limits keys;
    if (own.has_true_keys()) *keys.Add() = own.true_keys();
    WidenBatch(*attention.mutable_batch(), sizes, own.batch_limits());
    attention.set_queries(Widen("queries", attention.queries(), sizes, own.query_limits()));
    attention.set_keys(Widen("keys", attention.keys(), sizes, keys));
  } else if (problem.has_linalg()) {
    bucket.key.mutable_linalg()->set_batch(Widen("batch", problem.linalg().batch(), sizes));
  } else {
    bucket.key.mutable_eigh()->set_batch(Widen("batch", problem.eigh().batch(), sizes));
  }
  return bucket;
}

const proto::Algorithm& NearestAlgorithm(const proto::Algorithm& wanted,
                                         std::span<const proto::Algorithm> candidates) {
  return *std::ranges::min_element(
      candidates, {}, [&](const proto::Algorithm& other) { return Distance(wanted, other); });
}

}  // namespace gemmsmith
