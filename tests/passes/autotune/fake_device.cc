#include "tests/passes/autotune/fake_device.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <new>
#include <utility>

#include "base/status_macros.h"
#include "ir/problem_info.h"

namespace gemmsmith {
namespace {

// Turns a host address into one that no process can map, and back.
char* Translate(DeviceAddress address) {
  return std::bit_cast<char*>(std::bit_cast<uintptr_t>(address.handle) ^ (uintptr_t{1} << 54)) +
         address.offset;
}

class FakeStream : public Stream {
 public:
  explicit FakeStream(FakeDevice& device) : device_(device) {}

  absl::Status Upload(DeviceAddress to, const void* from_host, int64_t bytes) override {
    return Copy(to, Translate(const_cast<void*>(from_host)), bytes);
  }
  absl::Status Download(void* to_host, DeviceAddress from, int64_t bytes) override {
    return Copy(Translate(to_host), from, bytes);
  }
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    std::memcpy(Translate(to), Translate(from), bytes);
    return absl::OkStatus();
  }
  absl::Status Fill(DeviceAddress to, uint8_t byte, int64_t bytes) override {
    std::memset(Translate(to), byte, bytes);
    return absl::OkStatus();
  }
  absl::Status Synchronize() override { return absl::OkStatus(); }

  absl::StatusOr<double> Time(Work work) override {
    device_.clock = 0;
    GS_RETURN_IF_ERROR(work());
    return device_.clock;
  }

 private:
  FakeDevice& device_;
};

class FakeRoutine : public Routine {
 public:
  FakeRoutine(FakeDevice& device, const proto::Problem& problem, FakeCandidate candidate)
      : device_(device),
        gemm_(problem.gemm()),
        operands_(OperandsOf(problem)),
        d_(ResultsOf(problem).front()),
        candidate_(std::move(candidate)) {}

  absl::Status Pack(Stream& stream, int operand, DeviceAddress from,
                    DeviceAddress to) const override {
    const int64_t extra = Has(Fault::kOverrunsPacking) ? 1 : 0;
    GS_RETURN_IF_ERROR(stream.Fill(to, 0, operands_[operand].SpanBytes() + extra));
    GS_RETURN_IF_ERROR(stream.Copy(to, from, operands_[operand].SpanBytes()));
    if (Has(Fault::kPacksOneElementWrongly)) {
      StoreElement(gemm_.b().type(), Translate(to), operands_[operand].Span() / 2 + 5, 0);
    }
    return absl::OkStatus();
  }

  absl::Status Run(Stream& /*stream*/, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    if (Has(Fault::kCannotRun)) return absl::InternalError("the launch failed");
    std::vector<char*> host;
    for (const DeviceAddress& buffer : buffers) host.push_back(Translate(buffer));
    Observe(host);
    if (!Has(Fault::kWritesNothing)) Multiply(host, Translate(workspace));
    Trespass(host, Translate(workspace));
    ++runs_;
    return absl::OkStatus();
  }

 private:
  bool Has(Fault fault) const { return candidate_.fault == fault; }

  void Observe(const std::vector<char*>& host) const {
    device_.clock += candidate_.seconds[runs_ % candidate_.seconds.size()];
    ++device_.runs;
    device_.first_elements_of_a.insert(LoadElement(gemm_.a().type(), host[0], 0));
    device_.addresses_of_b.insert(host[1]);
    device_.saw_stale_output |= runs_ == 0 && std::abs(LoadElement(d_.type(), host.back(), 0)) > 0;
  }

  double Element(const std::vector<char*>& host, int64_t matrix, int64_t row,
                 int64_t column) const {
    const auto load = [&](size_t operand, int64_t i, int64_t j) {
      const Matrices& matrices = operands_[operand];
      return LoadElement(matrices.type(), host[operand], matrices.Offset(matrix, i, j));
    };
    if (Has(Fault::kRepeatsAfter29Rows)) row %= 29;
    const bool in_middle = row == d_.rows / 2 + 1 && column == d_.columns / 2 - 3;
    const bool drops = Has(Fault::kDropsOneTerm) ||
                       (Has(Fault::kDropsOneTermOfOneElement) && in_middle) ||
                       (Has(Fault::kWrongAfterFirstRun) && runs_ > 0);
    double sum = 0;
    for (int64_t k = drops ? 1 : 0; k < gemm_.k(); ++k) {
      sum += load(0, row, k) * load(1, k, column);
      if (d_.type() != proto::F64) sum = static_cast<float>(sum);
    }
    if (!Has(Fault::kIgnoresAlpha)) sum *= gemm_.alpha();
    if (gemm_.has_c() && !Has(Fault::kIgnoresC)) sum += gemm_.beta() * load(2, row, column);
    if (gemm_.has_bias()) sum += load(gemm_.has_c() ? 3 : 2, row, column);
    return gemm_.has_epilogue() && !Has(Fault::kIgnoresEpilogue) ? device_.epilogue(sum) : sum;
  }

  void Multiply(const std::vector<char*>& host, const char* workspace) const {
    const int64_t rows = d_.count() * d_.rows - (Has(Fault::kSkipsLastRow) ? 1 : 0);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < d_.columns; ++column) {
        const int64_t offset = d_.Offset(row / d_.rows, row % d_.rows, column);
        double value = Element(host, row / d_.rows, row % d_.rows, column);
        if (Has(Fault::kAddsToOutput)) value += LoadElement(d_.type(), host.back(), offset);
        if (Has(Fault::kReadsWorkspace)) value += LoadElement(proto::F32, workspace, 0);
        StoreElement(d_.type(), host.back(), offset, value);
      }
    }
  }

  void Trespass(const std::vector<char*>& host, char* workspace) const {
    if (Has(Fault::kWritesPastEnd)) StoreElement(d_.type(), host.back(), d_.Span(), 0);
    if (Has(Fault::kWritesBeforeStart)) StoreElement(d_.type(), host.back(), -1, 0);
    if (Has(Fault::kWritesBetweenRows)) StoreElement(d_.type(), host.back(), d_.columns, 0);
    if (Has(Fault::kOverrunsWorkspace)) workspace[candidate_.workspace_bytes] = 0;
    if (Has(Fault::kDamagesInput)) StoreElement(gemm_.a().type(), host[0], 3, 0);
    if (Has(Fault::kDamagesPackedInput)) StoreElement(gemm_.b().type(), host[1], 3, 0);
  }

  FakeDevice& device_;
  proto::GemmProblem gemm_;
  std::vector<Matrices> operands_;
  Matrices d_;
  FakeCandidate candidate_;
  mutable size_t runs_ = 0;
};

// Its one module's code is the problem, and its one symbol the candidate's name.
class FakeLibrary : public KernelLibrary {
 public:
  FakeLibrary(FakeDevice& device, proto::KernelModule module)
      : device_(device), module_(std::move(module)) {}

  absl::StatusOr<std::unique_ptr<Kernel>> Find(
      const proto::KernelLaunch& /*launch*/) const override {
    return absl::UnimplementedError("the fake device runs no generated code");
  }

 private:
  absl::StatusOr<std::unique_ptr<Routine>> LoadDeviceRoutine(
      const proto::RoutinePlan& /*plan*/) const override {
    proto::Problem problem;
    problem.ParseFromString(module_.code());
    GS_ASSIGN_OR_RETURN(FakeCandidate candidate,
                        device_.Find(FakeCandidate{module_.symbols(0)}.algorithm()));
    if (candidate.fault == Fault::kCannotPrepare) return absl::UnavailableError("it does not load");
    return std::make_unique<FakeRoutine>(device_, problem, std::move(candidate));
  }

  FakeDevice& device_;
  proto::KernelModule module_;
};

proto::MatrixLayout RowMajor(ElementType type, int64_t row_stride) {
  proto::MatrixLayout layout;
  layout.set_type(type);
  layout.set_row_stride(row_stride);
  layout.set_column_stride(1);
  layout.set_alignment(kBufferAlignment);
  return layout;
}

}  // namespace

// Of all the algorithms, only this one has room for a name.
proto::Algorithm FakeCandidate::algorithm() const {
  proto::Algorithm algorithm;
  algorithm.mutable_cpu()->mutable_eigh()->set_method(name);
  return algorithm;
}

proto::Problem FakeGemm(int64_t m, int64_t n, int64_t k, ElementType type, int64_t gap) {
  proto::Problem problem;
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gemm.set_m(m);
  gemm.set_n(n);
  gemm.set_k(k);
  gemm.set_alpha(1);
  *gemm.mutable_a() = RowMajor(type, k);
  *gemm.mutable_b() = RowMajor(type, n);
  *gemm.mutable_d() = RowMajor(type, n + gap);
  return problem;
}

FakeDevice::FakeDevice(std::vector<FakeCandidate> candidates) : candidates(std::move(candidates)) {
  identity.set_kind("cuda");
  identity.set_model("Fake");
  identity.set_architecture("sm_90");
  identity.add_libraries("fakeBLAS 1.0");
}

absl::Status FakeDevice::Accepts(const proto::Problem& problem) const {
  return problem.has_gemm() ? absl::OkStatus() : absl::UnimplementedError("it is no GEMM");
}

proto::Algorithm FakeDevice::DefaultAlgorithm(const proto::Problem& /*problem*/) const {
  return candidates.front().algorithm();
}

absl::StatusOr<FakeCandidate> FakeDevice::Find(const proto::Algorithm& algorithm) const {
  const auto found = std::ranges::find(candidates, Summarize(algorithm), &FakeCandidate::name);
  if (found == candidates.end()) return absl::InvalidArgumentError("there is no such algorithm");
  return *found;
}

absl::StatusOr<proto::RoutinePlan> FakeDevice::Plan(const proto::Problem& problem,
                                                    const proto::Algorithm& algorithm) const {
  GS_ASSIGN_OR_RETURN(const FakeCandidate candidate, Find(algorithm));
  proto::RoutinePlan plan;
  plan.set_workspace_bytes(candidate.workspace_bytes);
  if (candidate.packs) {
    proto::PackedOperand& packed = *plan.add_packed();
    packed.set_index(1);
    packed.set_bytes(OperandsOf(problem)[1].SpanBytes());
    packed.set_layout("copy");
  }
  return plan;
}

std::string FakeDevice::Summarize(const proto::Algorithm& algorithm) const {
  return algorithm.cpu().eigh().method();
}

absl::StatusOr<DeviceMemory> FakeDevice::Allocate(int64_t bytes) {
  constexpr std::align_val_t kAlignment{kBufferAlignment};
  bytes_held += bytes;
  most_bytes_held = std::max(most_bytes_held, bytes_held);
  return DeviceMemory(Translate(operator new(bytes, kAlignment)), [this, bytes](void* address) {
    bytes_held -= bytes;
    operator delete(Translate(address), kAlignment);
  });
}

absl::StatusOr<std::unique_ptr<Stream>> FakeDevice::CreateStream() {
  return std::make_unique<FakeStream>(*this);
}

absl::StatusOr<std::unique_ptr<KernelLibrary>> FakeDevice::Load(
    std::span<const proto::KernelModule> modules) {
  return std::make_unique<FakeLibrary>(*this, modules.front());
}

absl::StatusOr<std::vector<proto::Algorithm>> FakeDevice::Candidates(const proto::Problem& problem,
                                                                     bool /*exhaustive*/) const {
  if (on_listing) on_listing(problem);
  std::vector<proto::Algorithm> algorithms;
  algorithms.reserve(candidates.size());
  for (const FakeCandidate& candidate : candidates) algorithms.push_back(candidate.algorithm());
  return algorithms;
}

absl::StatusOr<CompiledRoutine> FakeDevice::Compile(const proto::Problem& problem,
                                                    const proto::Algorithm& algorithm) const {
  CompiledRoutine routine;
  GS_ASSIGN_OR_RETURN(routine.plan, Plan(problem, algorithm));
  routine.modules.emplace_back().set_code(problem.SerializeAsString());
  routine.modules.back().add_symbols(Summarize(algorithm));
  return routine;
}

}  // namespace gemmsmith
