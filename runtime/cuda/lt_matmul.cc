#include "runtime/cuda/lt_matmul.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace gemmsmith::cuda {
namespace {

// It can miscompute or fault when a leading dimension is 2 GiB or more.
constexpr int kAlgorithmWith32BitStrides = 66;

// On sm_100 to sm_119 it can also be wrong while other kernels run, until this version, which is
// that of CUDA 13.2. The release notes number that fault 5807900.
constexpr int64_t kBlasWithSafeAlgorithm66 = 130300;

template <typename Setter, typename Object, typename T>
absl::Status Set(const Setter& setter, Object object, Attribute<T> attribute,
                 std::type_identity_t<T> value) {
  return setter(object, attribute.id, static_cast<const void*>(&value), sizeof(T));
}

// Descriptors are plain host memory, and need no context.
template <typename Create, typename... Arguments>
absl::StatusOr<Owned> MakeDescriptor(const Function<Handle>& destroy, const Create& create,
                                     Arguments... arguments) {
  Handle handle = nullptr;
  GS_RETURN_IF_ERROR(create(&handle, arguments...));
  return Owned(handle, [&destroy](Handle owned) { destroy(owned).IgnoreError(); });
}

std::array<const CallMatrix*, 4> MatricesOf(const GemmCall& call) {
  return {&call.a(), &call.b(), &call.c(), &call.d()};
}

uint32_t EpilogueOf(const GemmCall& call) {
  uint32_t epilogue = call.has_bias_buffer() ? kEpilogueBias : 0;
  if (call.activation() == proto::GemmProblem::RELU) epilogue |= kEpilogueRelu;
  if (call.activation() == proto::GemmProblem::GELU_TANH) epilogue |= kEpilogueGelu;
  return epilogue == 0 ? kEpilogueNone : epilogue;
}

absl::StatusOr<Owned> MakeOperation(const Blas& blas, const GemmCall& call) {
  GS_ASSIGN_OR_RETURN(Owned operation,
                      MakeDescriptor(blas.cublasLtMatmulDescDestroy, blas.cublasLtMatmulDescCreate,
                                     ComputeTypeOf(call), DataTypeOf(call.accumulator())));
  const auto& set = blas.cublasLtMatmulDescSetAttribute;
  GS_RETURN_IF_ERROR(
      Set(set, operation.get(), kMatmulTransposeA, call.a().transposed() ? kOpT : kOpN));
  GS_RETURN_IF_ERROR(
      Set(set, operation.get(), kMatmulTransposeB, call.b().transposed() ? kOpT : kOpN));
  GS_RETURN_IF_ERROR(Set(set, operation.get(), kMatmulEpilogue, EpilogueOf(call)));
  if (!call.has_bias_buffer()) return operation;
  // The heuristic reads the bias's alignment off its address, so until a run this stands for it.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* aligned = reinterpret_cast<const void*>(call.bias_alignment());
  GS_RETURN_IF_ERROR(Set(set, operation.get(), kMatmulBias, aligned));
  return operation;
}

absl::StatusOr<Owned> MakeLayout(const Blas& blas, const CallMatrix& matrix, int64_t batch) {
  GS_ASSIGN_OR_RETURN(
      Owned layout,
      MakeDescriptor(blas.cublasLtMatrixLayoutDestroy, blas.cublasLtMatrixLayoutCreate,
                     DataTypeOf(matrix.type()), matrix.rows(), matrix.columns(), matrix.ld()));
  const auto& set = blas.cublasLtMatrixLayoutSetAttribute;
  GS_RETURN_IF_ERROR(Set(set, layout.get(), kLayoutBatchCount, static_cast<int32_t>(batch)));
  GS_RETURN_IF_ERROR(Set(set, layout.get(), kLayoutBatchStride, matrix.batch_stride()));
  return layout;
}

absl::StatusOr<Owned> MakePreference(const Blas& blas, const GemmCall& call) {
  GS_ASSIGN_OR_RETURN(Owned preference, MakeDescriptor(blas.cublasLtMatmulPreferenceDestroy,
                                                       blas.cublasLtMatmulPreferenceCreate));
  const auto& set = blas.cublasLtMatmulPreferenceSetAttribute;
  GS_RETURN_IF_ERROR(Set(set, preference.get(), kPreferWorkspace, 0));
  GS_RETURN_IF_ERROR(Set(set, preference.get(), kPreferReductions, ExactReductionsOf(call)));
  for (int i = 0; const CallMatrix* matrix : MatricesOf(call)) {
    GS_RETURN_IF_ERROR(Set(set, preference.get(), kPreferAlignments[i++], matrix->alignment()));
  }
  return preference;
}

}  // namespace

absl::Status CheckLtConfig(const GemmCall& call, const proto::CublasLtConfig& config,
                           int capability) {
  // The release notes' fault 6040940.
  if (Broadcasts(call) && (capability == 120 || capability == 121)) {
    return absl::FailedPreconditionError(
        "on this GPU, cuBLASLt can read outside a matrix whose batch stride is 0");
  }
  if ((config.reduction_scheme() & ~ExactReductionsOf(call)) != 0) {
    return absl::InvalidArgumentError(absl::StrCat("reduction scheme ", config.reduction_scheme(),
                                                   " does not add in ",
                                                   ElementTypeName(call.accumulator())));
  }
  if (std::max(config.inner_shape(), config.cluster_shape()) > UINT16_MAX) {
    return absl::InvalidArgumentError("the inner shape or the cluster shape is out of range");
  }
  if (config.id() != kAlgorithmWith32BitStrides) return absl::OkStatus();
  if (capability >= 100 && capability < 120 &&
      config.library_version() < kBlasWithSafeAlgorithm66) {
    return absl::FailedPreconditionError(
        "on this GPU, this algorithm can be wrong beside other kernels before CUDA 13.2");
  }
  for (const CallMatrix* matrix : MatricesOf(call)) {
    if (matrix->ld() * ByteWidth(matrix->type()) > std::numeric_limits<int32_t>::max()) {
      return absl::InvalidArgumentError("this algorithm fails on strides of 2 GiB and more");
    }
  }
  return absl::OkStatus();
}

absl::Status WriteLtConfig(const Blas& blas, const proto::CublasLtConfig& config,
                           LtAlgorithm& algorithm) {
  absl::Status status;
  const auto write = [&](auto attribute, auto value) {
    status.Update(Set(blas.cublasLtMatmulAlgoConfigSetAttribute, &algorithm, attribute, value));
  };
  write(kConfigTile, config.tile());
  write(kConfigStages, config.stages());
  write(kConfigSplitK, config.split_k());
  write(kConfigReduction, config.reduction_scheme());
  write(kConfigSwizzle, config.swizzle());
  write(kConfigCustomOption, config.custom_option());
  write(kConfigInnerShape, config.inner_shape());
  write(kConfigClusterShape, config.cluster_shape());
  return status;
}

absl::StatusOr<proto::CublasLtConfig> ReadLtConfig(const Blas& blas, const LtAlgorithm& algorithm) {
  absl::Status status;
  const auto read = [&]<typename T>(Attribute<T> attribute) {
    T value = {};
    size_t written = 0;
    status.Update(blas.cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute.id, &value,
                                                            sizeof(T), &written));
    return value;
  };
  proto::CublasLtConfig config;
  config.set_library_version(blas.version);
  config.set_id(read(kConfigId));
  config.set_tile(read(kConfigTile));
  config.set_stages(read(kConfigStages));
  config.set_split_k(read(kConfigSplitK));
  config.set_reduction_scheme(read(kConfigReduction));
  config.set_swizzle(read(kConfigSwizzle));
  config.set_custom_option(read(kConfigCustomOption));
  config.set_inner_shape(read(kConfigInnerShape));
  config.set_cluster_shape(read(kConfigClusterShape));
  GS_RETURN_IF_ERROR(status);
  return config;
}

absl::StatusOr<LtDescriptors> LtDescriptors::Create(const Blas& blas, const GemmCall& call) {
  LtDescriptors descriptors;
  GS_ASSIGN_OR_RETURN(descriptors.operation, MakeOperation(blas, call));
  for (int i = 0; const CallMatrix* matrix : MatricesOf(call)) {
    GS_ASSIGN_OR_RETURN(descriptors.layouts[i++], MakeLayout(blas, *matrix, call.batch()));
  }
  GS_ASSIGN_OR_RETURN(descriptors.preference, MakePreference(blas, call));
  return descriptors;
}

absl::StatusOr<LtMatmul> LtMatmul::Create(const Context& context, const GemmCall& call) {
  GS_ASSIGN_OR_RETURN(LtDescriptors descriptors, LtDescriptors::Create(context.blas(), call));
  return LtMatmul(context, call, std::move(descriptors));
}

std::vector<LtChoice> LtMatmul::Heuristic(int count, int64_t workspace_limit) const {
  const Context::Scope scope(*context_);
  const Blas& blas = context_->blas();
  Handle preference = descriptors_.preference.get();
  std::vector<LtResult> results(count);
  int found = 0;
  if (!Set(blas.cublasLtMatmulPreferenceSetAttribute, preference, kPreferWorkspace, workspace_limit)
           .ok() ||
      !blas.cublasLtMatmulAlgoGetHeuristic(context_->lt(), descriptors_.operation.get(), layout(0),
                                           layout(1), layout(2), layout(3), preference, count,
                                           results.data(), &found)
           .ok()) {
    return {};
  }
  results.resize(std::clamp(found, 0, count));
  std::vector<LtChoice> choices;
  for (const LtResult& result : results) {
    if (result.state != 0 || std::cmp_greater(result.workspace_bytes, workspace_limit)) continue;
    // The heuristic does not know that C is not D.
    if (call_.adds_c() && CapabilityOf(blas, result.algorithm, kCanRunOutOfPlace, 0) == 0) continue;
    const absl::StatusOr<proto::CublasLtConfig> config = ReadLtConfig(blas, result.algorithm);
    if (!config.ok() || !CheckLtConfig(call_, *config, context_->gpu().capability).ok()) continue;
    choices.push_back({result.algorithm, *config, static_cast<int64_t>(result.workspace_bytes)});
  }
  return choices;
}

absl::StatusOr<LtAlgorithm> LtMatmul::Initialise(int id) const {
  LtAlgorithm algorithm = {};
  GS_RETURN_IF_ERROR(context_->blas().cublasLtMatmulAlgoInit(
      context_->lt(), ComputeTypeOf(call_), DataTypeOf(call_.accumulator()),
      DataTypeOf(call_.a().type()), DataTypeOf(call_.b().type()), DataTypeOf(call_.c().type()),
      DataTypeOf(call_.d().type()), id, &algorithm));
  return algorithm;
}

// What cublasLtMatmulAlgoCheck cannot know, since it sees no addresses.
absl::Status LtMatmul::CheckBuffers(const LtAlgorithm& algorithm) const {
  const Blas& blas = context_->blas();
  if (call_.adds_c() && CapabilityOf(blas, algorithm, kCanRunOutOfPlace, 0) == 0) {
    return absl::FailedPreconditionError("the algorithm can only update C in place");
  }
  for (int i = 0; const CallMatrix* matrix : MatricesOf(call_)) {
    const int64_t needed =
        CapabilityOf<uint32_t>(blas, algorithm, kCanAlignments[i++], kBufferAlignment);
    if (needed > matrix->alignment()) {
      return absl::FailedPreconditionError(
          absl::StrFormat("the algorithm needs an alignment of %d bytes, and a matrix has %d",
                          needed, matrix->alignment()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LtChoice> LtMatmul::Rebuild(const proto::CublasLtConfig& config,
                                           int64_t workspace_limit) const {
  const Blas& blas = context_->blas();
  if (config.library_version() != blas.version) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the algorithm was chosen with cuBLAS %s, and this is cuBLAS %s; tune the model again",
        VersionName(config.library_version()), VersionName(blas.version)));
  }
  GS_RETURN_IF_ERROR(CheckLtConfig(call_, config, context_->gpu().capability));
  const Context::Scope scope(*context_);
  GS_ASSIGN_OR_RETURN(LtAlgorithm algorithm, Initialise(config.id()));
  GS_RETURN_IF_ERROR(WriteLtConfig(blas, config, algorithm));
  GS_RETURN_IF_ERROR(CheckBuffers(algorithm));
  LtResult result = {};
  GS_RETURN_IF_ERROR(blas.cublasLtMatmulAlgoCheck(context_->lt(), descriptors_.operation.get(),
                                                  layout(0), layout(1), layout(2), layout(3),
                                                  &algorithm, &result));
  if (result.state != 0) return absl::FailedPreconditionError("cuBLASLt cannot run the algorithm");
  if (std::cmp_greater(result.workspace_bytes, workspace_limit)) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the algorithm needs %d bytes of workspace, and has %d",
                        result.workspace_bytes, workspace_limit));
  }
  return LtChoice{algorithm, config, static_cast<int64_t>(result.workspace_bytes)};
}

absl::Status LtMatmul::Run(const LtChoice& choice, const CallAddresses& addresses, void* workspace,
                           int64_t workspace_bytes, Handle stream) const {
  const Context::Scope scope(*context_);
  const Blas& blas = context_->blas();
  Handle operation = descriptors_.operation.get();
  if (call_.has_bias_buffer()) {
    GS_RETURN_IF_ERROR(
        Set(blas.cublasLtMatmulDescSetAttribute, operation, kMatmulBias, addresses.bias));
  }
  Scale alpha(call_.alpha(), call_.accumulator());
  Scale beta(call_.beta(), call_.accumulator());
  // A C that is D must also have D's descriptor.
  return blas.cublasLtMatmul(
      context_->lt(), operation, alpha.address(), addresses.a, layout(0), addresses.b, layout(1),
      beta.address(), call_.adds_c() ? addresses.c : addresses.d, layout(call_.adds_c() ? 2 : 3),
      addresses.d, layout(3), &choice.algorithm, workspace_bytes > 0 ? workspace : nullptr,
      workspace_bytes, stream);
}

}  // namespace gemmsmith::cuda
