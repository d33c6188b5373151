#include "passes/autotune/test_bench.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/fingerprint.h"
#include "base/status_macros.h"
#include "passes/autotune/memory_checks.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

std::optional<Failure> AsFailure(proto::AutotuneResult::FailureKind kind,
                                 const std::optional<std::string>& message) {
  if (!message) return std::nullopt;
  Failure failure;
  failure.set_kind(kind);
  failure.set_msg(*message);
  return failure;
}

std::optional<Failure> StrayWrite(const std::optional<std::string>& message) {
  return AsFailure(proto::AutotuneResult::REDZONE_MODIFIED, message);
}

std::optional<Failure> WrongResult(const std::optional<std::string>& message) {
  return AsFailure(proto::AutotuneResult::WRONG_RESULT, message);
}

absl::StatusOr<std::shared_ptr<GuardedBuffer>> BufferFor(TuningContext& context,
                                                         const Matrices& matrices) {
  return GuardedBuffer::Create(context, matrices.name, matrices.SpanBytes(),
                               std::max(matrices.layout.alignment(), ByteWidth(matrices.type())));
}

void ForgetPacking(Contender& contender) {
  for (const auto& [index, packed] : contender.packed) packed->checksum.reset();
}

}  // namespace

TestBench::TestBench(const Backend& backend, TuningContext& context, proto::Problem problem,
                     int level, int64_t cold_bytes)
    : backend_(backend),
      context_(context),
      problem_(std::move(problem)),
      level_(level),
      cold_bytes_(cold_bytes),
      result_shapes_(ResultsOf(problem_)),
      timed_sizes_(TimedSizesOf(problem_)) {}

absl::StatusOr<std::unique_ptr<TestBench>> TestBench::Create(
    const Backend& backend, TuningContext& context, const proto::Problem& problem, int level,
    int64_t cold_bytes, const ScalarReference& scalar_reference) {
  std::unique_ptr<TestBench> bench(new TestBench(backend, context, problem, level, cold_bytes));
  GS_RETURN_IF_ERROR(bench->AllocateBuffers());
  auto& [operands, check, sizes] = bench->usual_;
  if (level < kRandomDataLevel) {
    operands = ZeroOperands(problem);
    return bench;
  }
  GS_ASSIGN_OR_RETURN(operands, RandomOperands(problem, Periods::kShort, scalar_reference));
  if (level < kCheckLevel) return bench;
  const bool rounds_early = backend.capabilities().rounds_early;
  GS_ASSIGN_OR_RETURN(check, CheckEveryElement(problem, operands, scalar_reference, rounds_early));
  if (problem.has_eigh() || problem.has_linalg()) return bench;
  TestCase& sampled = bench->sampled_;
  GS_ASSIGN_OR_RETURN(sampled.operands, RandomOperands(problem, Periods::kLong, scalar_reference));
  GS_ASSIGN_OR_RETURN(sampled.check,
                      CheckSample(problem, sampled.operands, scalar_reference, rounds_early));
  TestCase& smallest = bench->smallest_;
  smallest.sizes = LeastSizesOf(problem);
  if (smallest.sizes.empty()) return bench;
  smallest.operands = operands;
  GS_ASSIGN_OR_RETURN(smallest.check,
                      CheckEveryElement(problem, smallest.operands, scalar_reference, rounds_early,
                                        {smallest.sizes}));
  return bench;
}

absl::Status TestBench::AllocateBuffers() {
  for (const Matrices& operand : OperandsOf(problem_)) {
    GS_ASSIGN_OR_RETURN(operands_.emplace_back(), BufferFor(context_, operand));
  }
  for (const Matrices& result : result_shapes_) {
    GS_ASSIGN_OR_RETURN(results_.emplace_back(), BufferFor(context_, result));
    GS_RETURN_IF_ERROR(results_.back()->Fill(0));
  }
  return absl::OkStatus();
}

absl::Status TestBench::FillOperands(const TestCase& test) {
  if (filled_ == &test) return absl::OkStatus();
  filled_ = nullptr;
  for (size_t i = 0; i < operands_.size(); ++i) {
    GS_RETURN_IF_ERROR(operands_[i]->FillWith(test.operands[i].pattern()));
  }
  filled_ = &test;
  return absl::OkStatus();
}

absl::StatusOr<Contender> TestBench::Enter(const proto::Algorithm& algorithm) {
  GS_RETURN_IF_ERROR(Checkpoint());
  Contender contender;
  GS_ASSIGN_OR_RETURN(contender.loaded, backend_.Load(problem_, algorithm));
  const proto::RoutinePlan& plan = contender.loaded.plan;
  for (const proto::PackedOperand& operand : plan.packed()) {
    auto& shared =
        packed_[absl::StrCat(operand.index(), " ", operand.bytes(), " ", operand.layout())];
    auto& packed = contender.packed[operand.index()] = shared.lock();
    if (packed) continue;
    shared = packed = std::make_shared<Contender::Packed>();
    GS_ASSIGN_OR_RETURN(
        packed->buffer,
        GuardedBuffer::Create(context_, "packed " + operands_[operand.index()]->name(),
                              operand.bytes()));
  }
  contender.workspace = workspaces_[plan.workspace_bytes()].lock();
  if (!contender.workspace) {
    GS_ASSIGN_OR_RETURN(contender.workspace,
                        GuardedBuffer::Create(context_, "the workspace", plan.workspace_bytes()));
    if (level_ < kResetLevel) GS_RETURN_IF_ERROR(contender.workspace->Fill(0));
    workspaces_[plan.workspace_bytes()] = contender.workspace;
  }
  return contender;
}

std::vector<GuardedBuffer*> TestBench::BuffersOf(const Contender& contender) const {
  std::vector<GuardedBuffer*> buffers;
  buffers.reserve(operands_.size() + results_.size());
  for (const auto& operand : operands_) buffers.push_back(operand.get());
  for (const auto& [index, packed] : contender.packed) buffers[index] = packed->buffer.get();
  for (const auto& result : results_) buffers.push_back(result.get());
  return buffers;
}

absl::StatusOr<std::optional<Failure>> TestBench::Pack(Contender& contender) {
  for (const auto& [index, packed] : contender.packed) {
    if (packed->checksum) continue;
    GuardedBuffer& buffer = *packed->buffer;
    GS_RETURN_IF_ERROR(buffer.Fill(level_ >= kCheckLevel ? kPoison : 0));
    GS_RETURN_IF_ERROR(contender.loaded.routine->Pack(context_.stream(), index,
                                                      operands_[index]->data(), buffer.data()));
    packed->checksum = "";
    if (level_ < kCheckLevel) continue;
    GS_ASSIGN_OR_RETURN(const GuardedBuffer::Contents contents, buffer.Inspect());
    if (contents.overrun) return StrayWrite(contents.overrun);
    packed->checksum = Fingerprint(contents.data);
    GS_ASSIGN_OR_RETURN(std::optional<Failure> failure, CheckOperand(index));
    if (failure) return failure;
  }
  return std::nullopt;
}

// C has a buffer of its own, so D never holds anything that a candidate may read.
absl::Status TestBench::ResetOutputs(Contender& contender) {
  if (const auto c = PositionOf(problem_, "C"); c && problem_.gemm().beta() != 0) {
    GS_RETURN_IF_ERROR(operands_[*c]->FillWith(filled_->operands[*c].pattern()));
  }
  for (const auto& result : results_) GS_RETURN_IF_ERROR(result->Fill(kPoison));
  return contender.workspace->Fill(kPoison);
}

absl::StatusOr<std::optional<Failure>> TestBench::CheckOperand(int index) const {
  GS_ASSIGN_OR_RETURN(const GuardedBuffer::Contents contents, operands_[index]->Inspect());
  return StrayWrite(contents.overrun ? contents.overrun
                                     : FindDamage(filled_->operands[index], contents.data));
}

absl::StatusOr<std::optional<Failure>> TestBench::CheckInputs(const Contender& contender) const {
  for (int index = 0; index < std::ssize(operands_); ++index) {
    if (contender.packed.contains(index)) continue;
    GS_ASSIGN_OR_RETURN(std::optional<Failure> failure, CheckOperand(index));
    if (failure) return failure;
  }
  for (const auto& [index, packed] : contender.packed) {
    GS_ASSIGN_OR_RETURN(const GuardedBuffer::Contents contents, packed->buffer->Inspect());
    if (contents.overrun) return StrayWrite(contents.overrun);
    if (Fingerprint(contents.data) != packed->checksum) {
      return StrayWrite("changed its input " + packed->buffer->name());
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<Failure>> TestBench::CheckOutputs(const Contender& contender) const {
  GS_ASSIGN_OR_RETURN(const std::optional<std::string> overrun, contender.workspace->FindOverrun());
  if (overrun) return StrayWrite(overrun);

  std::vector<std::string> kept(results_.size());
  std::vector<const void*> results;
  for (size_t i = 0; i < results_.size(); ++i) {
    GS_ASSIGN_OR_RETURN(GuardedBuffer::Contents contents, results_[i]->Inspect());
    if (contents.overrun) return StrayWrite(contents.overrun);
    if (auto gap = FindWrittenGap(result_shapes_[i], contents.data)) return StrayWrite(gap);
    if (filled_->sizes.empty()) {
      if (auto hole = FindUnwritten(result_shapes_[i], contents.data)) return WrongResult(hole);
    }
    // The next transfer reuses the memory of this one.
    if (i + 1 < results_.size()) contents.data = kept[i] = std::string(contents.data);
    results.push_back(contents.data.data());
  }
  return WrongResult(filled_->check(results));
}

absl::StatusOr<double> TestBench::RunOnce(const Contender& contender, TrueSizes sizes) {
  std::vector<DeviceAddress> addresses;
  for (const GuardedBuffer* buffer : BuffersOf(contender)) addresses.push_back(buffer->data());
  return context_.stream().Time([&] {
    return contender.loaded.routine->RunWithin(context_.stream(), addresses,
                                               contender.workspace->data(), sizes);
  });
}

absl::StatusOr<TestBench::Trial> TestBench::RunAndCheck(Contender& contender,
                                                        const TestCase& test) {
  GS_RETURN_IF_ERROR(Checkpoint());
  GS_RETURN_IF_ERROR(FillOperands(test));
  Trial trial;
  GS_ASSIGN_OR_RETURN(trial.failure, Pack(contender));
  if (trial.failure) return trial;
  if (level_ >= kResetLevel) GS_RETURN_IF_ERROR(ResetOutputs(contender));

  GS_ASSIGN_OR_RETURN(trial.seconds, RunOnce(contender, {test.sizes}));

  if (level_ < kCheckLevel) return trial;
  GS_ASSIGN_OR_RETURN(trial.failure, CheckInputs(contender));
  if (trial.failure) return trial;
  GS_ASSIGN_OR_RETURN(trial.failure, CheckOutputs(contender));
  return trial;
}

absl::StatusOr<TestBench::Trial> TestBench::Try(Contender& contender) {
  absl::StatusOr<Trial> trial = RunAndCheck(contender, usual_);
  if (trial.ok() && !trial->failure) {
    if (!timed_sizes_.empty()) {
      GS_ASSIGN_OR_RETURN(trial->seconds, RunOnce(contender, {timed_sizes_}));
    }
    return trial;
  }
  ForgetPacking(contender);
  filled_ = nullptr;
  return trial;
}

absl::StatusOr<TestBench::Trial> TestBench::Confirm(Contender& contender) {
  filled_ = nullptr;  // Timed runs of the others were not watched.
  ForgetPacking(contender);
  absl::StatusOr<Trial> trial = Try(contender);
  for (const TestCase* test : {&smallest_, &sampled_}) {
    if (!trial.ok() || trial->failure || !test->check) continue;
    ForgetPacking(contender);
    trial = RunAndCheck(contender, *test);
    ForgetPacking(contender);
    filled_ = nullptr;
  }
  return trial;
}

absl::Status TestBench::PrepareTiming(Contender& contender) {
  GS_RETURN_IF_ERROR(Checkpoint());
  GS_RETURN_IF_ERROR(FillOperands(usual_));
  // A contender that shares its packed operands may have failed since this one was tried.
  GS_ASSIGN_OR_RETURN(const std::optional<Failure> failure, Pack(contender));
  if (failure) return absl::InternalError(failure->msg());

  const std::vector<GuardedBuffer*> buffers = BuffersOf(contender);
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Matrices& operand = usual_.operands[i].matrices();
    const bool cold = operand.layout.constant() || !context_.device().shares_host_memory();
    if (operand.factor && cold) GS_RETURN_IF_ERROR(buffers[i]->MakeCopies(cold_bytes_));
  }
  return context_.stream().Synchronize();
}

absl::StatusOr<double> TestBench::Time(Contender& contender, int64_t runs) {
  GS_RETURN_IF_ERROR(PrepareTiming(contender));
  const std::vector<GuardedBuffer*> buffers = BuffersOf(contender);
  std::vector<DeviceAddress> addresses;
  for (int64_t run = 0; run < runs; ++run) {
    for (GuardedBuffer* buffer : buffers) addresses.push_back(buffer->Next());
  }
  GS_ASSIGN_OR_RETURN(const double seconds, context_.stream().Time([&] {
    for (size_t first = 0; first < addresses.size(); first += buffers.size()) {
      GS_RETURN_IF_ERROR(contender.loaded.routine->RunWithin(
          context_.stream(), std::span(addresses).subspan(first, buffers.size()),
          contender.workspace->data(), {timed_sizes_}));
    }
    return absl::OkStatus();
  }));
  return seconds / static_cast<double>(runs);
}

}  // namespace gemmsmith
