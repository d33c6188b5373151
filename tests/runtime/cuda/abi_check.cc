// Compiles only if runtime/cuda/api.h agrees with the toolkit's headers. toolkit_test compiles it.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cusolverDn.h>

#include <cstddef>
#include <type_traits>

#include "runtime/cuda/api.h"
#include "runtime/cuda/cudnn_constants.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

namespace gemmsmith::cuda {
namespace {

// A device address is a 64-bit integer to the driver, and is passed in the same way as a pointer.
template <typename Ours, typename Theirs>
constexpr bool Agrees() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Our = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Our>) {
      return true;
    } else {
      return sizeof(Our) == sizeof(std::remove_pointer_t<Theirs>);
    }
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_same_v<Theirs, CUdeviceptr>;
  } else {
    return (std::is_integral_v<Theirs> || std::is_enum_v<Theirs>) && sizeof(Ours) == sizeof(Theirs);
  }
}

template <typename... Ours>
struct Signature {
  template <typename Status, typename... Theirs>
  static constexpr bool Matches(Status (* /*function*/)(Theirs...)) {
    return sizeof(Status) == sizeof(int) && (Agrees<Ours, Theirs>() && ...);
  }
};

// C++ adds an inline overload to these two; the exported one takes a cublasComputeType_t.
constexpr cublasStatus_t (*cublasGemmEx)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                         int, int, const void*, const void*, cudaDataType, int,
                                         const void*, cudaDataType, int, const void*, void*,
                                         cudaDataType, int, cublasComputeType_t,
                                         cublasGemmAlgo_t) = ::cublasGemmEx;
constexpr cublasStatus_t (*cublasGemmStridedBatchedEx)(
    cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*, const void*,
    cudaDataType, int, long long, const void*, cudaDataType, int, long long, const void*, void*,
    cudaDataType, int, long long, int, cublasComputeType_t,
    cublasGemmAlgo_t) = ::cublasGemmStridedBatchedEx;

// The headers turn outdated names into newer ones with macros, which dlsym does not see. The one
// exception is still exported, with the same signature, and is all that CUDA 12.0 has.
constexpr bool SameName(const char* ours, const char* theirs) {
  return __builtin_strcmp(ours, theirs) == 0 || __builtin_strcmp(ours, "cuEventElapsedTime") == 0;
}

#define SPELL(name) #name
#define CHECK_FUNCTION(name, ...)                              \
  static_assert(Signature<__VA_ARGS__>::Matches(name), #name); \
  static_assert(SameName(#name, SPELL(name)), #name);

GS_CUDA_DRIVER_FUNCTIONS(CHECK_FUNCTION)
GS_CUBLAS_FUNCTIONS(CHECK_FUNCTION)
GS_CUBLAS_LT_FUNCTIONS(CHECK_FUNCTION)
GS_CUSOLVER_FUNCTIONS(CHECK_FUNCTION)
#if CUSOLVER_VERSION >= 11701
GS_CUSOLVER_OPTIONAL_FUNCTIONS(CHECK_FUNCTION)
#endif

#ifdef CUDNN_MAJOR
GS_CUDNN_FUNCTIONS(CHECK_FUNCTION)
#define CHECK_CONSTANT(name, value) static_assert(::name == (value), #name);
GS_CUDNN_CONSTANTS(CHECK_CONSTANT)
#endif

static_assert(sizeof(KernelNode) == sizeof(CUDA_KERNEL_NODE_PARAMS));
static_assert(offsetof(KernelNode, block) == offsetof(CUDA_KERNEL_NODE_PARAMS, blockDimX));
static_assert(offsetof(KernelNode, arguments) == offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
static_assert(sizeof(CopyNode) == sizeof(CUDA_MEMCPY3D));
static_assert(offsetof(CopyNode, from.memory) == offsetof(CUDA_MEMCPY3D, srcMemoryType));
static_assert(offsetof(CopyNode, to.device) == offsetof(CUDA_MEMCPY3D, dstDevice));
static_assert(offsetof(CopyNode, to.pitch) == offsetof(CUDA_MEMCPY3D, dstPitch));
static_assert(offsetof(CopyNode, extent) == offsetof(CUDA_MEMCPY3D, WidthInBytes));

static_assert(sizeof(LtResult) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(LtResult, workspace_bytes) ==
              offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(LtResult, state) == offsetof(cublasLtMatmulHeuristicResult_t, state));

#define SAME(ours, theirs) static_assert(static_cast<int64_t>(ours) == static_cast<int64_t>(theirs))

SAME(kErrorInvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME(kErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME(kErrorStubLibrary, CUDA_ERROR_STUB_LIBRARY);
SAME(kErrorNoDevice, CUDA_ERROR_NO_DEVICE);
SAME(kErrorIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME(kErrorHardwareStack, CUDA_ERROR_HARDWARE_STACK_ERROR);
SAME(kErrorLaunchFailed, CUDA_ERROR_LAUNCH_FAILED);
SAME(kMemoryOnDevice, CU_MEMORYTYPE_DEVICE);
SAME(kDeviceMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(kDeviceL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
SAME(kDeviceCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(kDeviceCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
SAME(kEventWithoutTiming, CU_EVENT_DISABLE_TIMING);
SAME(kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
SAME(kJitErrorLog, CU_JIT_ERROR_LOG_BUFFER);
SAME(kJitErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);

SAME(kDataF32, CUDA_R_32F);
SAME(kDataF64, CUDA_R_64F);
SAME(kDataF16, CUDA_R_16F);
SAME(kDataI8, CUDA_R_8I);
SAME(kDataI32, CUDA_R_32I);
SAME(kDataBf16, CUDA_R_16BF);
SAME(kComputeF32, CUBLAS_COMPUTE_32F);
SAME(kComputeF64, CUBLAS_COMPUTE_64F);
SAME(kComputeI32, CUBLAS_COMPUTE_32I);
SAME(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32);
SAME(kOpN, CUBLAS_OP_N);
SAME(kOpT, CUBLAS_OP_T);
SAME(kFillLower, CUBLAS_FILL_MODE_LOWER);
SAME(kMathWithoutReducedPrecision, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
SAME(kGemmDefault, CUBLAS_GEMM_DEFAULT);
SAME(kGemmLastAlgorithm, CUBLAS_GEMM_ALGO23);
SAME(kGemmFirstTensorAlgorithm, CUBLAS_GEMM_ALGO0_TENSOR_OP);
SAME(kGemmLastTensorAlgorithm, CUBLAS_GEMM_ALGO15_TENSOR_OP);

SAME(kEpilogueNone, CUBLASLT_EPILOGUE_DEFAULT);
SAME(kEpilogueRelu, CUBLASLT_EPILOGUE_RELU);
SAME(kEpilogueBias, CUBLASLT_EPILOGUE_BIAS);
SAME(kEpilogueGelu, CUBLASLT_EPILOGUE_GELU);
SAME(kEpilogueRelu | kEpilogueBias, CUBLASLT_EPILOGUE_RELU_BIAS);
SAME(kEpilogueGelu | kEpilogueBias, CUBLASLT_EPILOGUE_GELU_BIAS);
SAME(kReduceInPlace, CUBLASLT_REDUCTION_SCHEME_INPLACE);
SAME(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
SAME(kReduceInOutputType, CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
SAME(kAccumulatesInF16, CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F);
SAME(kNarrowsF32Inputs, CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16F |
                            CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16BF |
                            CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32);

SAME(kLayoutBatchCount.id, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
SAME(kLayoutBatchStride.id, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
SAME(kMatmulTransposeA.id, CUBLASLT_MATMUL_DESC_TRANSA);
SAME(kMatmulTransposeB.id, CUBLASLT_MATMUL_DESC_TRANSB);
SAME(kMatmulEpilogue.id, CUBLASLT_MATMUL_DESC_EPILOGUE);
SAME(kMatmulBias.id, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
SAME(kPreferWorkspace.id, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
SAME(kPreferReductions.id, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
SAME(kPreferAlignments[0].id, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
SAME(kPreferAlignments[1].id, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
SAME(kPreferAlignments[2].id, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
SAME(kPreferAlignments[3].id, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);

SAME(kConfigId.id, CUBLASLT_ALGO_CONFIG_ID);
SAME(kConfigTile.id, CUBLASLT_ALGO_CONFIG_TILE_ID);
SAME(kConfigSplitK.id, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
SAME(kConfigReduction.id, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME);
SAME(kConfigSwizzle.id, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING);
SAME(kConfigCustomOption.id, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION);
SAME(kConfigStages.id, CUBLASLT_ALGO_CONFIG_STAGES_ID);
SAME(kConfigInnerShape.id, CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID);
SAME(kConfigClusterShape.id, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID);

SAME(kCanSplitK.id, CUBLASLT_ALGO_CAP_SPLITK_SUPPORT);
SAME(kCanReduce.id, CUBLASLT_ALGO_CAP_REDUCTION_SCHEME_MASK);
SAME(kCanSwizzle.id, CUBLASLT_ALGO_CAP_CTA_SWIZZLING_SUPPORT);
SAME(kCanRunOutOfPlace.id, CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT);
SAME(kCanTiles.id, CUBLASLT_ALGO_CAP_TILE_IDS);
SAME(kCanCustomOptions.id, CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX);
SAME(kCanStages.id, CUBLASLT_ALGO_CAP_STAGES_IDS);
SAME(kCanNumerics.id, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS);
SAME(kCanAlignments[0].id, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES);
SAME(kCanAlignments[1].id, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_B_BYTES);
SAME(kCanAlignments[2].id, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_C_BYTES);
SAME(kCanAlignments[3].id, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES);

SAME(kWithEigenvectors, CUSOLVER_EIG_MODE_VECTOR);

}  // namespace
}  // namespace gemmsmith::cuda
