// cuDNN's backend API. It has three engines: one on tensor cores that needs a workspace, one whose
// results vary, and a plain one.

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "runtime/cuda/cudnn_constants.h"
#include "tests/cuda_stand_in/cudnn_graph.h"

namespace gemmsmith::stand_in {
namespace {

using namespace cuda;  // NOLINT(google-build-using-namespace): the library's own constants.

constexpr int kInvalid = CUDNN_STATUS_BAD_PARAM;
constexpr LibraryCodes kCodes = {CUDNN_STATUS_NOT_INITIALIZED, kInvalid,
                                 CUDNN_STATUS_EXECUTION_FAILED};

enum Engine : int64_t { kVarying, kOnTensorCores, kPlain, kEngines };
constexpr int kTileKnob = 2;

size_t SizeOf(int type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  return type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_BACKEND_DESCRIPTOR
             ? 8
             : 4;
}

template <typename T>
Descriptor::Attribute Holding(int type, T value) {
  return {type, std::string(reinterpret_cast<const char*>(&value), sizeof(value)), {}};
}

Descriptor::Attribute Holding(int kind, std::map<int, Descriptor::Attribute> attributes) {
  return {CUDNN_TYPE_BACKEND_DESCRIPTOR,
          "",
          {std::make_shared<Descriptor>(Descriptor{kind, true, std::move(attributes)})}};
}

int64_t EngineOf(const Descriptor& config) {
  return config.Part(CUDNN_ATTR_ENGINECFG_ENGINE).Value(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
}

int64_t WorkspaceOf(const Descriptor& config) {
  return EngineOf(config) == kOnTensorCores ? 1000 : 0;
}

Descriptor::Attribute Answers(const Descriptor& question) {
  using Attributes = std::map<int, Descriptor::Attribute>;
  Descriptor::Attribute answers = {CUDNN_TYPE_BACKEND_DESCRIPTOR, "", {}};
  if (!CheckGraph(question.Part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)).ok()) return answers;
  for (int64_t engine = 0; engine < kEngines; ++engine) {
    const Attributes config = {
        {CUDNN_ATTR_ENGINECFG_ENGINE,
         Holding(CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                 Attributes{{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, Holding(CUDNN_TYPE_INT64, engine)}})},
        {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
         Holding(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                 Attributes{
                     {CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, Holding(CUDNN_TYPE_KNOB_TYPE, kTileKnob)},
                     {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, Holding(CUDNN_TYPE_INT64, engine + 1)}})}};
    answers.parts.push_back(Holding(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, config).parts.front());
  }
  return answers;
}

// Checks the descriptor, and adds the attributes that the library works out.
Outcome Finalize(Descriptor& d) {
  auto& attributes = d.attributes;
  if (d.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    for (const int name : {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_ATTR_TENSOR_STRIDES}) {
      STAND_IN_REQUIRE(d.Values(name).size() == 4 && std::ranges::min(d.Values(name)) > 0, kInvalid,
                       "a tensor needs four positive sizes and strides");
    }
  } else if (d.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS] = Answers(d);
  } else if (d.kind == CUDNN_BACKEND_ENGINE_DESCRIPTOR) {
    STAND_IN_TRY(CheckGraph(d.Part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH)));
    const int64_t engine = d.Value(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    if (engine < 0 || engine >= kEngines) return Decline(kInvalid, "there is no such engine");
    auto& notes = attributes[CUDNN_ATTR_ENGINE_NUMERICAL_NOTE] = Holding(
        CUDNN_TYPE_NUMERICAL_NOTE, engine == kVarying ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
                                                      : CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    if (engine == kPlain) notes.bytes.clear();
  } else if (d.kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) {
    STAND_IN_REQUIRE(
        attributes.contains(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES) &&
            d.Part(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES).Value(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE) ==
                EngineOf(d) + 1,
        kInvalid, "the knobs are not those of this engine");
    attributes[CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE] = Holding(CUDNN_TYPE_INT64, WorkspaceOf(d));
  } else if (d.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    STAND_IN_TRY(CheckHandle(
        kCodes,
        Live<LibraryHandle>().Find(d.Value<Handle>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)).get()));
    STAND_IN_TRY(WithCode(kInvalid, CurrentContext()->RequireNoCapture()));
    attributes[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] =
        Holding(CUDNN_TYPE_INT64, WorkspaceOf(d.Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)));
  }
  d.finalized = true;
  return {};
}

Outcome Execute(const char* call, Handle stream, const Descriptor& config, const Descriptor& pack) {
  STAND_IN_REQUIRE(EngineOf(config) != kVarying, kInvalid, "this engine's results vary");
  const std::shared_ptr<const Descriptor> graph =
      config.Part(CUDNN_ATTR_ENGINECFG_ENGINE).Parts(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).front();
  const std::vector<int64_t> ids = pack.Values(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.Values<DevicePointer>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  STAND_IN_REQUIRE(ids.size() == pointers.size(), kInvalid, "each id needs one pointer");
  Arguments arguments = {.tf32 = EngineOf(config) == kOnTensorCores};
  for (size_t i = 0; i < ids.size(); ++i) {
    if (Memory::IsDeviceAddress(pointers[i])) {
      arguments.addresses[ids[i]] = pointers[i];
    } else {
      arguments.values[ids[i]] = *std::bit_cast<const float*>(pointers[i]);
    }
  }
  for (const Descriptor* tensor : StoredTensors(*graph)) {
    const auto found = arguments.addresses.find(tensor->Value(CUDNN_ATTR_TENSOR_UNIQUE_ID));
    STAND_IN_REQUIRE(found != arguments.addresses.end() &&
                         found->second % tensor->Value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
                     kInvalid, "a tensor has no address with the alignment that it promised");
  }
  const auto workspace = pack.Value<DevicePointer>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  const auto run = [graph, arguments, workspace,
                    bytes = WorkspaceOf(config)](Memory& memory) -> Outcome {
    if (bytes > 0) {
      STAND_IN_TRY(memory.Check(CUDA_ERROR_ILLEGAL_ADDRESS, "the workspace", workspace, bytes));
      std::memset(memory.Translate(workspace, bytes), 0xA7, bytes);
    }
    return RunGraph(*graph, arguments, memory);
  };
  return WithCode(kCodes.execution_failed, CurrentContext()->Enqueue(stream, {call, run}));
}

// Calls `body` with a descriptor that is, or is not yet, finalised.
int With(const char* call, Handle handle, bool finalized,
         const std::function<Outcome(Descriptor&)>& body) {
  return Call(call, [&]() -> Outcome {
    const std::shared_ptr<Descriptor> found = Live<Descriptor>().Find(handle);
    STAND_IN_REQUIRE(found && found->finalized == finalized, kInvalid,
                     "the descriptor is unknown, or in the wrong state");
    return body(*found);
  });
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return Setting("CUDNN_VERSION", 91900); }

int cudnnCreate(Handle* handle) {
  return Call(__func__, [&]() -> Outcome {
    auto library = std::make_shared<LibraryHandle>();
    STAND_IN_TRY(BindHandle(kCodes, *library));
    *handle = Live<LibraryHandle>().Add(library);
    return {};
  });
}

int cudnnDestroy(Handle handle) {
  return Call(__func__, [&] {
    const std::shared_ptr<LibraryHandle> library = Live<LibraryHandle>().Find(handle);
    Live<LibraryHandle>().Remove(handle);
    return ReleaseHandle(kCodes, library.get());
  });
}

int cudnnSetStream(Handle handle, Handle stream) {
  return Call(__func__, [&]() -> Outcome {
    const std::shared_ptr<LibraryHandle> library = Live<LibraryHandle>().Find(handle);
    STAND_IN_TRY(CheckHandle(kCodes, library.get()));
    library->stream = stream;
    return {};
  });
}

int cudnnBackendCreateDescriptor(int kind, Handle* handle) {
  return Call(__func__, [&] {
    *handle = Live<Descriptor>().Add(std::make_shared<Descriptor>(Descriptor{.kind = kind}));
    return Outcome();
  });
}

int cudnnBackendDestroyDescriptor(Handle handle) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_REQUIRE(Live<Descriptor>().Remove(handle), kInvalid, "the descriptor is unknown");
    return {};
  });
}

int cudnnBackendSetAttribute(Handle handle, int name, int type, int64_t count, const void* values) {
  return With(__func__, handle, /*finalized=*/false, [&](Descriptor& d) -> Outcome {
    STAND_IN_REQUIRE(count > 0 && values, kInvalid, "attribute %d has no values", name);
    Descriptor::Attribute& attribute = d.attributes[name] = {
        type, std::string(static_cast<const char*>(values), count * SizeOf(type)), {}};
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return {};
    for (const Handle part : d.Values<Handle>(name)) {
      const auto& added = attribute.parts.emplace_back(Live<Descriptor>().Find(part));
      STAND_IN_REQUIRE(added && added->finalized, kInvalid, "a part is unknown, or not finalised");
    }
    return {};
  });
}

int cudnnBackendGetAttribute(Handle handle, int name, int type, int64_t room, int64_t* count,
                             void* values) {
  return With(__func__, handle, /*finalized=*/true, [&](const Descriptor& d) -> Outcome {
    STAND_IN_REQUIRE(d.attributes.contains(name) && d.attributes.at(name).type == type, kInvalid,
                     "there is no attribute %d of type %d", name, type);
    const Descriptor::Attribute& attribute = d.attributes.at(name);
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      *count = std::min(room, static_cast<int64_t>(attribute.bytes.size() / SizeOf(type)));
      std::memcpy(values, attribute.bytes.data(), *count * SizeOf(type));
      return {};
    }
    *count = std::min(room, std::ssize(attribute.parts));
    for (int64_t i = 0; i < *count; ++i) {
      const std::shared_ptr<Descriptor> into =
          Live<Descriptor>().Find(static_cast<Handle*>(values)[i]);
      STAND_IN_REQUIRE(into && into->kind == attribute.parts[i]->kind, kInvalid,
                       "the caller must create a descriptor for each answer");
      *into = *attribute.parts[i];
    }
    return {};
  });
}

int cudnnBackendFinalize(Handle handle) {
  return With(__func__, handle, /*finalized=*/false, Finalize);
}

int cudnnBackendExecute(Handle handle, Handle plan, Handle pack) {
  const char* call = __func__;
  return With(call, plan, /*finalized=*/true, [&](const Descriptor& d) -> Outcome {
    const std::shared_ptr<LibraryHandle> library = Live<LibraryHandle>().Find(handle);
    const std::shared_ptr<Descriptor> pointers = Live<Descriptor>().Find(pack);
    STAND_IN_TRY(CheckHandle(kCodes, library.get()));
    STAND_IN_REQUIRE(pointers && pointers->finalized, kInvalid,
                     "the pack is unknown, or not finalised");
    return Execute(call, library->stream, d.Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG),
                   *pointers);
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
