#include "runtime/cuda/cudnn_graph.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/cuda/cudnn_constants.h"

namespace gemmsmith::cuda {
namespace {

using Config = proto::CudnnAlgorithm::Config;

// Enough that some remain for f32 once those with tensor cores are left out.
constexpr int kMostAnswers = 64;
// More than the library has kinds of.
constexpr int kMostKnobs = 64;
constexpr int kMostNotes = 32;

int DataTypeOf(proto::ElementType type) {
  return type == proto::F16    ? CUDNN_DATA_HALF
         : type == proto::BF16 ? CUDNN_DATA_BFLOAT16
                               : CUDNN_DATA_FLOAT;
}

// Fills `values`, and drops those that the library does not need.
template <typename T>
absl::Status Get(const Dnn& dnn, Handle from, int name, int type, std::vector<T>& values) {
  int64_t count = 0;
  GS_RETURN_IF_ERROR(dnn.cudnnBackendGetAttribute(from, name, type, std::ssize(values), &count,
                                                  static_cast<void*>(values.data())));
  values.resize(std::clamp<int64_t>(count, 0, std::ssize(values)));
  return absl::OkStatus();
}

template <typename T = int64_t>
absl::StatusOr<T> GetOne(const Dnn& dnn, Handle from, int name, int type = CUDNN_TYPE_INT64) {
  T value = {};
  int64_t count = 0;
  GS_RETURN_IF_ERROR(dnn.cudnnBackendGetAttribute(from, name, type, 1, &count, &value));
  return value;
}

absl::StatusOr<Owned> CreateEmpty(const Dnn& dnn, int kind) {
  Handle handle = nullptr;
  GS_RETURN_IF_ERROR(dnn.cudnnBackendCreateDescriptor(kind, &handle));
  return Owned(handle,
               [&dnn](Handle owned) { dnn.cudnnBackendDestroyDescriptor(owned).IgnoreError(); });
}

// The library fills descriptors that the caller has made.
absl::StatusOr<std::vector<Owned>> GetDescriptors(const Dnn& dnn, Handle from, int name, int kind,
                                                  int most) {
  std::vector<Owned> owned;
  std::vector<Handle> handles;
  for (int i = 0; i < most; ++i) {
    GS_ASSIGN_OR_RETURN(owned.emplace_back(), CreateEmpty(dnn, kind));
    handles.push_back(owned.back().get());
  }
  GS_RETURN_IF_ERROR(Get(dnn, from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles));
  owned.resize(handles.size());
  return owned;
}

}  // namespace

absl::Status CheckCudnnVersion(const Dnn& dnn, const Config& config) {
  if (config.library_version() == dnn.version) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the engine was chosen with cuDNN %s, and this is cuDNN %s; tune the model again",
      VersionName(config.library_version()), VersionName(dnn.version)));
}

// Sets one attribute after another, and keeps the first failure for Finish.
class CudnnGraph::Descriptor {
 public:
  Descriptor(const Dnn* dnn, int kind) : dnn_(*dnn), owned_(CreateEmpty(*dnn, kind)) {}

  template <typename Values>
  Descriptor& SetAll(int name, int type, const Values& values) {
    if (!owned_.ok() || values.empty()) return *this;
    const absl::Status status = dnn_.cudnnBackendSetAttribute(
        owned_->get(), name, type, std::ssize(values), static_cast<const void*>(values.data()));
    if (!status.ok()) owned_ = status;
    return *this;
  }

  template <typename T>
  Descriptor& Set(int name, int type, T value) {
    return SetAll(name, type, std::array{value});
  }
  Descriptor& Number(int name, int64_t value) { return Set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& InF32(int name) { return Set(name, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT); }

  // A null is left out.
  Descriptor& Part(int name, Handle part, int type = CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    return part == nullptr ? *this : Set(name, type, part);
  }

  absl::StatusOr<Owned> Finish() {
    if (owned_.ok()) GS_RETURN_IF_ERROR(dnn_.cudnnBackendFinalize(owned_->get()));
    return owned_;
  }

 private:
  const Dnn& dnn_;
  absl::StatusOr<Owned> owned_;
};

absl::StatusOr<Handle> CudnnGraph::Keep(absl::StatusOr<Owned> descriptor) {
  GS_ASSIGN_OR_RETURN(parts_.emplace_back(), std::move(descriptor));
  return parts_.back().get();
}

absl::StatusOr<Handle> CudnnGraph::AddTensor(int number) {
  const proto::CudnnGraph::Tensor& tensor = source_.tensors(number);
  return Keep(Descriptor(dnn_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                  .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, DataTypeOf(tensor.type()))
                  .SetAll(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, tensor.sizes())
                  .SetAll(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, tensor.strides())
                  .Number(CUDNN_ATTR_TENSOR_UNIQUE_ID, number + 1)
                  .Number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, tensor.alignment())
                  .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN,
                       !tensor.has_buffer() && !tensor.has_value())
                  .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, tensor.has_value())
                  .Finish());
}

absl::StatusOr<Handle> CudnnGraph::AddOperation(const proto::CudnnGraph::Operation& operation,
                                                std::span<const Handle> tensors) {
  Handle x = tensors[operation.inputs(0)];
  Handle other = operation.inputs_size() > 1 ? tensors[operation.inputs(1)] : nullptr;
  Handle y = tensors[operation.output()];
  if (operation.has_matmul()) {
    GS_ASSIGN_OR_RETURN(Handle how, Keep(Descriptor(dnn_, CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                             .InF32(CUDNN_ATTR_MATMUL_COMP_TYPE)
                                             .Finish()));
    return Keep(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                    .Part(CUDNN_ATTR_OPERATION_MATMUL_ADESC, x)
                    .Part(CUDNN_ATTR_OPERATION_MATMUL_BDESC, other)
                    .Part(CUDNN_ATTR_OPERATION_MATMUL_CDESC, y)
                    .Part(CUDNN_ATTR_OPERATION_MATMUL_DESC, how)
                    .Finish());
  }
  if (operation.has_pointwise()) {
    GS_ASSIGN_OR_RETURN(Handle how, Keep(Descriptor(dnn_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                             .Set(CUDNN_ATTR_POINTWISE_MODE,
                                                  CUDNN_TYPE_POINTWISE_MODE, operation.pointwise())
                                             .InF32(CUDNN_ATTR_POINTWISE_MATH_PREC)
                                             .Finish()));
    return Keep(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                    .Part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, how)
                    .Part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
                    .Part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other)
                    .Part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y)
                    .Finish());
  }
  if (operation.has_reduction()) {
    GS_ASSIGN_OR_RETURN(
        Handle how, Keep(Descriptor(dnn_, CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                             .Set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
                                  operation.reduction())
                             .InF32(CUDNN_ATTR_REDUCTION_COMP_TYPE)
                             .Finish()));
    return Keep(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                    .Part(CUDNN_ATTR_OPERATION_REDUCTION_DESC, how)
                    .Part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
                    .Part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y)
                    .Finish());
  }
  const proto::CudnnGraph::Convolution& window = operation.convolution();
  const std::vector<int64_t> no_padding(window.strides_size());
  GS_ASSIGN_OR_RETURN(
      Handle how,
      Keep(Descriptor(dnn_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
               .InF32(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)
               .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                    CUDNN_CROSS_CORRELATION)
               .Number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, window.strides_size())
               .SetAll(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, no_padding)
               .SetAll(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, no_padding)
               .SetAll(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, window.dilations())
               .SetAll(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, window.strides())
               .Finish()));
  return Keep(Descriptor(dnn_, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                  .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
                  .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, other)
                  .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
                  .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, how)
                  .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                  .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
                  .Finish());
}

absl::StatusOr<CudnnGraph> CudnnGraph::Create(const Dnn& dnn, const proto::CudnnGraph& source,
                                              Handle handle, Handle properties) {
  CudnnGraph graph(dnn, source, handle, properties);
  std::vector<Handle> tensors;
  std::vector<Handle> operations;
  for (int i = 0; i < source.tensors_size(); ++i) {
    GS_ASSIGN_OR_RETURN(tensors.emplace_back(), graph.AddTensor(i));
  }
  for (const proto::CudnnGraph::Operation& operation : source.operations()) {
    GS_ASSIGN_OR_RETURN(operations.emplace_back(), graph.AddOperation(operation, tensors));
  }
  GS_ASSIGN_OR_RETURN(
      graph.graph_,
      graph.Keep(
          Descriptor(&dnn, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
              .SetAll(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations)
              .Part(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle, CUDNN_TYPE_HANDLE)
              .Finish()));
  return graph;
}

absl::StatusOr<Config> CudnnGraph::Read(Handle answer) const {
  GS_ASSIGN_OR_RETURN(const std::vector<Owned> engines,
                      GetDescriptors(*dnn_, answer, CUDNN_ATTR_ENGINECFG_ENGINE,
                                     CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1));
  if (engines.empty()) return absl::FailedPreconditionError("cuDNN's answer has no engine");
  Config config;
  config.set_library_version(dnn_->version);
  GS_ASSIGN_OR_RETURN(const int64_t engine,
                      GetOne(*dnn_, engines[0].get(), CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  config.set_engine(engine);
  GS_ASSIGN_OR_RETURN(const std::vector<Owned> knobs,
                      GetDescriptors(*dnn_, answer, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                     CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostKnobs));
  for (const Owned& knob : knobs) {
    GS_ASSIGN_OR_RETURN(
        const int type,
        GetOne<int>(*dnn_, knob.get(), CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE));
    GS_ASSIGN_OR_RETURN(const int64_t value,
                        GetOne(*dnn_, knob.get(), CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
    Config::Knob& added = *config.add_knobs();
    added.set_type(type);
    added.set_value(value);
  }
  return config;
}

absl::StatusOr<Owned> CudnnGraph::Rebuild(const Config& config) const {
  GS_RETURN_IF_ERROR(CheckCudnnVersion(*dnn_, config));
  GS_ASSIGN_OR_RETURN(const Owned engine,
                      Descriptor(dnn_, CUDNN_BACKEND_ENGINE_DESCRIPTOR)
                          .Part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph_)
                          .Number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, config.engine())
                          .Part(CUDNN_ATTR_ENGINE_DEVICEPROP, properties_)
                          .Finish());
  std::vector<int> notes(kMostNotes);
  GS_RETURN_IF_ERROR(
      Get(*dnn_, engine.get(), CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes));
  const bool needs_f32 = source_.tensors(0).type() == proto::F32 && !source_.allow_tf32();
  for (const int note : notes) {
    if ((note >= CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
         note <= CUDNN_NUMERICAL_NOTE_WINOGRAD) ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && needs_f32)) {
      return absl::FailedPreconditionError("the engine loses precision, or varies between runs");
    }
  }
  std::vector<Owned> parts = {engine};
  std::vector<Handle> knobs;
  for (const Config::Knob& knob : config.knobs()) {
    GS_ASSIGN_OR_RETURN(
        parts.emplace_back(),
        Descriptor(dnn_, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
            .Set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, knob.type())
            .Number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, knob.value())
            .Finish());
    knobs.push_back(parts.back().get());
  }
  GS_ASSIGN_OR_RETURN(parts.emplace_back(), Descriptor(dnn_, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
                                                .Part(CUDNN_ATTR_ENGINECFG_ENGINE, engine.get())
                                                .SetAll(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, knobs)
                                                .Finish());
  // A descriptor may refer to those that it was made from.
  return Owned(std::make_shared<std::vector<Owned>>(parts), parts.back().get());
}

absl::StatusOr<std::vector<CudnnChoice>> CudnnGraph::Heuristic(int64_t workspace_limit) const {
  GS_ASSIGN_OR_RETURN(const Owned question,
                      Descriptor(dnn_, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                          .Part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_)
                          .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
                          .Part(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, properties_)
                          .Finish());
  GS_ASSIGN_OR_RETURN(const std::vector<Owned> answers,
                      GetDescriptors(*dnn_, question.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostAnswers));
  std::vector<CudnnChoice> choices;
  for (const Owned& answer : answers) {
    GS_ASSIGN_OR_RETURN(const Config config, Read(answer.get()));
    const absl::StatusOr<Owned> rebuilt = Rebuild(config);
    if (!rebuilt.ok()) continue;
    const absl::StatusOr<int64_t> bytes =
        GetOne(*dnn_, rebuilt->get(), CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
    if (bytes.ok() && *bytes <= workspace_limit) choices.push_back({config, *bytes});
  }
  return choices;
}

absl::StatusOr<Owned> CudnnGraph::Plan(const Config& config, int64_t workspace_limit) const {
  GS_ASSIGN_OR_RETURN(const Owned engine, Rebuild(config));
  GS_ASSIGN_OR_RETURN(const Owned plan,
                      Descriptor(dnn_, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                          .Part(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_, CUDNN_TYPE_HANDLE)
                          .Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.get())
                          .Finish());
  GS_ASSIGN_OR_RETURN(const int64_t bytes,
                      GetOne(*dnn_, plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
  if (bytes > workspace_limit) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the engine needs %d bytes of workspace, and has %d", bytes, workspace_limit));
  }
  return Owned(std::make_shared<std::pair<Owned, Owned>>(engine, plan), plan.get());
}

absl::Status CudnnGraph::Execute(Handle handle, Handle plan, std::span<void* const> buffers,
                                 void* workspace) const {
  std::vector<float> values(source_.tensors_size());
  std::vector<int64_t> ids;
  std::vector<void*> pointers;
  for (int i = 0; i < source_.tensors_size(); ++i) {
    const proto::CudnnGraph::Tensor& tensor = source_.tensors(i);
    if (!tensor.has_buffer() && !tensor.has_value()) continue;
    values[i] = tensor.value();
    ids.push_back(i + 1);
    pointers.push_back(tensor.has_buffer() ? buffers[tensor.buffer()] : &values[i]);
  }
  GS_ASSIGN_OR_RETURN(
      const Owned pack,
      Descriptor(dnn_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .SetAll(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
          .SetAll(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
          .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
          .Finish());
  return dnn_->cudnnBackendExecute(handle, plan, pack.get());
}

}  // namespace gemmsmith::cuda
