// cuBLASLt. As in the real library, a descriptor checks only the size of an attribute, and its
// values are judged when it is used.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/gemm.h"
#include "tests/cuda_stand_in/lt_algorithms.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

using Bytes = std::span<std::byte>;

template <typename T>
Bytes BytesIn(T& value) {
  return {reinterpret_cast<std::byte*>(&value), sizeof(T)};
}

// Each descriptor's Attribute() is empty for an attribute that the stand-in does not have.
struct LayoutDescriptor {
  static constexpr const char* kName = "matrix layout";

  Bytes Attribute(int attribute) {
    if (attribute == CUBLASLT_MATRIX_LAYOUT_TYPE) return BytesIn(matrix.type);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_ORDER) return BytesIn(order);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_ROWS) return BytesIn(matrix.rows);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_COLS) return BytesIn(matrix.columns);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_LD) return BytesIn(matrix.ld);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return BytesIn(batch);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return BytesIn(matrix.stride);
    return {};
  }

  Matrix matrix;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batch = 1;
};

struct MatmulDescriptor {
  static constexpr const char* kName = "matmul descriptor";

  Bytes Attribute(int attribute) {
    if (attribute == CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) return BytesIn(gemm.compute_type);
    if (attribute == CUBLASLT_MATMUL_DESC_SCALE_TYPE) return BytesIn(gemm.scale_type);
    if (attribute == CUBLASLT_MATMUL_DESC_POINTER_MODE) return BytesIn(pointer_mode);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return BytesIn(gemm.op_a);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return BytesIn(gemm.op_b);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSC) return BytesIn(op_c);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return BytesIn(gemm.epilogue);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return BytesIn(gemm.bias.address);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE) return BytesIn(gemm.bias.stride);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE) return BytesIn(bias_type);
    return {};
  }

  Gemm gemm;
  int32_t pointer_mode = 0;
  int32_t op_c = CUBLAS_OP_N;
  int32_t bias_type = -1;
};

struct PreferenceDescriptor : Preferences {
  static constexpr const char* kName = "preference";

  Bytes Attribute(int attribute) {
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return BytesIn(workspace_bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return BytesIn(reduction_mask);
    const size_t matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    return matrix < alignments.size() ? BytesIn(alignments[matrix]) : Bytes();
  }
};

constexpr Preferences kDefaultPreferences = {
    0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};

Bytes ConfigAttribute(Algorithm& algorithm, int attribute) {
  if (attribute == CUBLASLT_ALGO_CONFIG_ID) return BytesIn(algorithm.id);
  if (attribute == CUBLASLT_ALGO_CONFIG_TILE_ID) return BytesIn(algorithm.tile);
  if (attribute == CUBLASLT_ALGO_CONFIG_SPLITK_NUM) return BytesIn(algorithm.split_k);
  if (attribute == CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME)
    return BytesIn(algorithm.reduction_scheme);
  if (attribute == CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING) return BytesIn(algorithm.swizzle);
  if (attribute == CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION) return BytesIn(algorithm.custom_option);
  if (attribute == CUBLASLT_ALGO_CONFIG_STAGES_ID) return BytesIn(algorithm.stages);
  if (attribute == CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID) return BytesIn(algorithm.inner_shape);
  if (attribute == CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID) return BytesIn(algorithm.cluster_shape);
  return {};
}

// By attribute, as 32-bit words.
std::map<int, std::vector<uint32_t>> CapabilityWords(const Capabilities& can,
                                                     const GemmTypes& types) {
  const uint32_t epilogues =
      CUBLASLT_EPILOGUE_RELU | CUBLASLT_EPILOGUE_BIAS | CUBLASLT_EPILOGUE_GELU;
  // FMA, with the accumulator's and the inputs' flags.
  const uint32_t accumulator = BytesOf(types.scale) / 2 << 8;
  const uint32_t inputs = (types.a == CUDA_R_16BF  ? 2
                           : types.a == CUDA_R_16F ? 1
                                                   : 2 * BytesOf(types.a))
                          << 16;
  return {{CUBLASLT_ALGO_CAP_SPLITK_SUPPORT, {can.splits_k}},
          {CUBLASLT_ALGO_CAP_REDUCTION_SCHEME_MASK,
           {can.splits_k ? uint32_t{CUBLASLT_REDUCTION_SCHEME_MASK} : 0}},
          {CUBLASLT_ALGO_CAP_CTA_SWIZZLING_SUPPORT, {can.splits_k}},
          {CUBLASLT_ALGO_CAP_STRIDED_BATCH_SUPPORT, {can.general}},
          {CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT, {can.general}},
          {CUBLASLT_ALGO_CAP_TILE_IDS, can.tiles},
          {CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX, {static_cast<uint32_t>(can.max_custom_option)}},
          {CUBLASLT_ALGO_CAP_POINTER_MODE_MASK, {1}},
          {CUBLASLT_ALGO_CAP_EPILOGUE_MASK,
           {CUBLASLT_EPILOGUE_DEFAULT | (can.general ? epilogues : 0)}},
          {CUBLASLT_ALGO_CAP_STAGES_IDS, can.stages},
          {CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS, {1 | accumulator | inputs, 0}},
          {CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES, {AlignmentFor(can, types.a)}},
          {CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_B_BYTES, {AlignmentFor(can, types.b)}},
          {CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_C_BYTES, {AlignmentFor(can, types.c)}},
          {CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES, {AlignmentFor(can, types.d)}}};
}

template <typename T>
Outcome Find(Handle handle, std::shared_ptr<T>& found) {
  found = Live<T>().Find(handle);
  STAND_IN_REQUIRE(found, kInvalid, "the %s is unknown or destroyed", T::kName);
  return {};
}

Outcome CheckSize(int attribute, size_t expected, const void* buffer, size_t bytes) {
  STAND_IN_REQUIRE(expected != 0, kInvalid, "unknown attribute %d", attribute);
  STAND_IN_REQUIRE(buffer && bytes == expected, kInvalid, "attribute %d has %d bytes, not %d",
                   attribute, expected, bytes);
  STAND_IN_REQUIRE(!Memory::IsDeviceAddress(reinterpret_cast<uint64_t>(buffer)), kInvalid,
                   "the buffer must be the address of a host variable");
  return {};
}

Outcome Set(Bytes field, int attribute, const void* buffer, size_t bytes) {
  STAND_IN_TRY(CheckSize(attribute, field.size(), buffer, bytes));
  std::memcpy(field.data(), buffer, bytes);
  return {};
}

// A size of 0 asks for the size.
Outcome Get(std::span<const std::byte> field, int attribute, void* buffer, size_t bytes,
            size_t* written) {
  if (written != nullptr) *written = field.size();
  if (bytes == 0 && written != nullptr) return {};
  STAND_IN_TRY(CheckSize(attribute, field.size(), buffer, bytes));
  std::memcpy(buffer, field.data(), bytes);
  return {};
}

template <typename T>
int Create(const char* call, Handle* handle, const T& descriptor) {
  return Call(call, [&] {
    *handle = Live<T>().Add(std::make_shared<T>(descriptor));
    return Outcome();
  });
}

template <typename T>
int Destroy(const char* call, Handle handle) {
  return Call(call, [&]() -> Outcome {
    STAND_IN_REQUIRE(Live<T>().Remove(handle), kInvalid, "the %s is unknown or destroyed",
                     T::kName);
    return {};
  });
}

template <typename T>
int SetAttribute(const char* call, Handle handle, int attribute, const void* buffer, size_t bytes) {
  return Call(call, [&]() -> Outcome {
    std::shared_ptr<T> descriptor;
    STAND_IN_TRY(Find(handle, descriptor));
    return Set(descriptor->Attribute(attribute), attribute, buffer, bytes);
  });
}

int CallWith(const char* call, Handle handle, const std::function<Outcome()>& body) {
  return Call(call, [&]() -> Outcome {
    STAND_IN_TRY(CheckHandle(kCublasCodes, Live<LibraryHandle>().Find(handle).get()));
    return body();
  });
}

// Puts the descriptors together, and checks them.
Outcome Describe(Handle operation, const std::array<Handle, 4>& layouts, Gemm& gemm) {
  std::shared_ptr<MatmulDescriptor> matmul;
  STAND_IN_TRY(Find(operation, matmul));
  gemm = matmul->gemm;
  const std::array<Matrix*, 4> matrices = {&gemm.a, &gemm.b, &gemm.c, &gemm.d};
  for (size_t i = 0; i < layouts.size(); ++i) {
    std::shared_ptr<LayoutDescriptor> layout;
    STAND_IN_TRY(Find(layouts[i], layout));
    STAND_IN_REQUIRE(layout->order == CUBLASLT_ORDER_COL, kUnsupported,
                     "only ORDER_COL has epilogues and splits large problems");
    if (i == 0) gemm.batch = layout->batch;
    STAND_IN_REQUIRE(layout->batch == gemm.batch && gemm.batch > 0, kInvalid,
                     "the four layouts need one positive batch count");
    *matrices[i] = layout->matrix;
  }
  STAND_IN_TRY(CheckShapes(gemm));
  STAND_IN_REQUIRE(std::min({gemm.d.rows, gemm.d.columns, gemm.k()}) > 0, kInvalid,
                   "a size is 0, for which nothing is promised");
  STAND_IN_REQUIRE(matmul->op_c == CUBLAS_OP_N, kUnsupported, "C cannot be transposed");
  STAND_IN_REQUIRE(matmul->pointer_mode == 0, kUnsupported, "the stand-in takes host scalars only");
  const int activation = gemm.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
  STAND_IN_REQUIRE(activation == (gemm.has_bias() ? 0 : CUBLASLT_EPILOGUE_DEFAULT) ||
                       activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU,
                   kInvalid, "unknown epilogue %d", gemm.epilogue);
  STAND_IN_REQUIRE(matmul->bias_type == -1 || matmul->bias_type == gemm.d.type, kUnsupported,
                   "the bias must have D's type");
  STAND_IN_REQUIRE(gemm.bias.stride >= 0, kInvalid, "the batch stride of the bias is negative");
  gemm.bias = {gemm.d.type, gemm.d.rows, 1, gemm.d.rows, gemm.bias.stride, gemm.bias.address};
  return {};
}

Outcome CheckPointers(const Gemm& gemm, uint64_t workspace_bytes) {
  Matrix c = gemm.c;
  if (gemm.batch == 1) c.stride = gemm.d.stride;
  STAND_IN_REQUIRE(c.address != gemm.d.address || c == gemm.d, kInvalid,
                   "C is D, but their layouts differ");
  STAND_IN_REQUIRE(gemm.batch == 1 || c.stride != 0, kUnsupported,
                   "nothing promises that C may have a batch stride of 0");
  STAND_IN_REQUIRE(gemm.workspace % 256 == 0, kInvalid,
                   "the workspace is not aligned to 256 bytes");
  if (workspace_bytes == 0) return {};
  return CurrentContext()->memory.Check(kInvalid, "the workspace", gemm.workspace, workspace_bytes);
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return CublasVersion(); }

int cublasLtCreate(Handle* handle) {
  return Call(__func__, [&]() -> Outcome {
    auto library = std::make_shared<LibraryHandle>();
    STAND_IN_TRY(BindHandle(kCublasCodes, *library));
    *handle = Live<LibraryHandle>().Add(library);
    return {};
  });
}

int cublasLtDestroy(Handle handle) {
  return Call(__func__, [&] {
    const std::shared_ptr<LibraryHandle> library = Live<LibraryHandle>().Find(handle);
    Live<LibraryHandle>().Remove(handle);
    return ReleaseHandle(kCublasCodes, library.get());
  });
}

int cublasLtMatrixLayoutCreate(Handle* handle, int type, int64_t rows, int64_t columns,
                               int64_t ld) {
  return Create(__func__, handle, LayoutDescriptor{{type, rows, columns, ld}});
}

int cublasLtMatmulDescCreate(Handle* handle, int compute_type, int scale_type) {
  return Create(__func__, handle, MatmulDescriptor{{compute_type, scale_type}});
}

int cublasLtMatmulPreferenceCreate(Handle* handle) {
  return Create(__func__, handle, PreferenceDescriptor{kDefaultPreferences});
}

int cublasLtMatrixLayoutDestroy(Handle h) { return Destroy<LayoutDescriptor>(__func__, h); }
int cublasLtMatmulDescDestroy(Handle h) { return Destroy<MatmulDescriptor>(__func__, h); }
int cublasLtMatmulPreferenceDestroy(Handle h) { return Destroy<PreferenceDescriptor>(__func__, h); }

int cublasLtMatrixLayoutSetAttribute(Handle h, int attribute, const void* buffer, size_t bytes) {
  return SetAttribute<LayoutDescriptor>(__func__, h, attribute, buffer, bytes);
}

int cublasLtMatmulDescSetAttribute(Handle h, int attribute, const void* buffer, size_t bytes) {
  return SetAttribute<MatmulDescriptor>(__func__, h, attribute, buffer, bytes);
}

int cublasLtMatmulPreferenceSetAttribute(Handle h, int attribute, const void* buffer,
                                         size_t bytes) {
  return SetAttribute<PreferenceDescriptor>(__func__, h, attribute, buffer, bytes);
}

int cublasLtMatmulAlgoConfigSetAttribute(Algorithm* algorithm, int attribute, const void* buffer,
                                         size_t bytes) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_REQUIRE(attribute != CUBLASLT_ALGO_CONFIG_ID, kInvalid, "the id is read-only");
    return Set(ConfigAttribute(*algorithm, attribute), attribute, buffer, bytes);
  });
}

int cublasLtMatmulAlgoConfigGetAttribute(const Algorithm* algorithm, int attribute, void* buffer,
                                         size_t bytes, size_t* written) {
  return Call(__func__, [&] {
    Algorithm copy = *algorithm;
    return Get(ConfigAttribute(copy, attribute), attribute, buffer, bytes, written);
  });
}

int cublasLtMatmulAlgoCapGetAttribute(const Algorithm* algorithm, int attribute, void* buffer,
                                      size_t bytes, size_t* written) {
  return Call(__func__, [&]() -> Outcome {
    const Capabilities* can = CapabilitiesOf(*algorithm);
    STAND_IN_REQUIRE(can, kInvalid, "the algorithm was not made by this version of the library");
    const auto words = CapabilityWords(*can, algorithm->types);
    STAND_IN_REQUIRE(words.contains(attribute), kInvalid, "unknown attribute %d", attribute);
    return Get(std::as_bytes(std::span(words.at(attribute))), attribute, buffer, bytes, written);
  });
}

int cublasLtMatmulAlgoGetIds(Handle handle, int compute, int scale, int a, int b, int c, int d,
                             int requested, int* ids, int* count) {
  return CallWith(__func__, handle, [&]() -> Outcome {
    STAND_IN_TRY(CheckTypes({compute, scale, a, b, c, d}));
    STAND_IN_REQUIRE(requested > 0, kInvalid, "no ids are requested");
    *count = std::min(requested, static_cast<int>(AllCapabilities().size()));
    std::ranges::transform(AllCapabilities().first(*count), ids, &Capabilities::id);
    return {};
  });
}

int cublasLtMatmulAlgoInit(Handle handle, int compute, int scale, int a, int b, int c, int d,
                           int id, Algorithm* algorithm) {
  return CallWith(__func__, handle, [&]() -> Outcome {
    const GemmTypes types = {compute, scale, a, b, c, d};
    STAND_IN_TRY(CheckTypes(types));
    *algorithm = DefaultAlgorithm(id, types);
    return CapabilitiesOf(*algorithm) ? Outcome() : Decline(kInvalid, "there is no such id");
  });
}

int cublasLtMatmulAlgoCheck(Handle handle, Handle operation, Handle a, Handle b, Handle c, Handle d,
                            const Algorithm* algorithm, HeuristicResult* result) {
  return CallWith(__func__, handle, [&]() -> Outcome {
    Gemm gemm;
    STAND_IN_TRY(Describe(operation, {a, b, c, d}, gemm));
    STAND_IN_TRY(CheckAlgorithm(*algorithm, gemm));
    *result = {result->algorithm, WorkspaceBytes(*algorithm, gemm), 0, 1, {}};
    return {};
  });
}

int cublasLtMatmulAlgoGetHeuristic(Handle handle, Handle operation, Handle a, Handle b, Handle c,
                                   Handle d, Handle preference, int requested,
                                   HeuristicResult* results, int* count) {
  return CallWith(__func__, handle, [&]() -> Outcome {
    Gemm gemm;
    std::shared_ptr<PreferenceDescriptor> preferences;
    STAND_IN_TRY(Describe(operation, {a, b, c, d}, gemm));
    STAND_IN_TRY(Find(preference, preferences));
    STAND_IN_REQUIRE(requested > 0, kInvalid, "no results are requested");
    STAND_IN_TRY(WithCode(kUnsupported, CurrentContext()->RequireNoCapture()));
    *count = 0;
    for (const Algorithm& algorithm : Heuristic(gemm, *preferences)) {
      if (*count == requested) break;
      results[(*count)++] = {algorithm, WorkspaceBytes(algorithm, gemm), 0, 1, {}};
    }
    return *count > 0 ? Outcome() : Decline(kUnsupported, "no algorithm fits");
  });
}

int cublasLtMatmul(Handle handle, Handle operation, const void* alpha, DevicePointer a,
                   Handle a_layout, DevicePointer b, Handle b_layout, const void* beta,
                   DevicePointer c, Handle c_layout, DevicePointer d, Handle d_layout,
                   const Algorithm* algorithm, DevicePointer workspace, size_t workspace_bytes,
                   Handle stream) {
  const char* call = __func__;
  return CallWith(call, handle, [&]() -> Outcome {
    Gemm gemm;
    STAND_IN_TRY(Describe(operation, {a_layout, b_layout, c_layout, d_layout}, gemm));
    gemm.a.address = a;
    gemm.b.address = b;
    gemm.c.address = c;
    gemm.d.address = d;
    gemm.workspace = workspace;
    STAND_IN_TRY(CheckPointers(gemm, workspace_bytes));
    const std::vector<Algorithm> choices =
        algorithm ? std::vector{*algorithm} : Heuristic(gemm, kDefaultPreferences);
    if (choices.empty()) return Decline(kUnsupported, "no algorithm fits");
    STAND_IN_TRY(ApplyAlgorithm(choices.front(), workspace_bytes, gemm));
    STAND_IN_TRY(EnqueueGemm(call, gemm, alpha, beta, stream));
    return EnqueueInjectedFaults(call, gemm, stream);
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
