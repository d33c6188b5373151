// The part of the CUDA driver, cuBLAS, cuBLASLt, cuSOLVER and cuDNN that we call, declared without
// their headers. tests/runtime/cuda/abi_check.cc compares all of it with an installed toolkit.

#ifndef GEMMSMITH_RUNTIME_CUDA_API_H_
#define GEMMSMITH_RUNTIME_CUDA_API_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace gemmsmith::cuda {

// Any of the libraries' opaque pointers. Device addresses are pointers too, and enums are ints.
using Handle = void*;

// An attribute's number, with the type that the library insists on.
template <typename T>
struct Attribute {
  using Type = T;
  int id;
};

// The driver.
inline constexpr int kErrorInvalidValue = 1;
inline constexpr int kErrorOutOfMemory = 2;
inline constexpr int kErrorStubLibrary = 34;
inline constexpr int kErrorNoDevice = 100;
// A kernel's fault is the first of these, or lies between the other two. It lasts until the process
// ends.
inline constexpr int kErrorIllegalAddress = 700;
inline constexpr int kErrorHardwareStack = 714;
inline constexpr int kErrorLaunchFailed = 719;
inline constexpr int kDeviceMultiprocessors = 16;
inline constexpr int kDeviceL2Bytes = 38;
inline constexpr int kDeviceCapabilityMajor = 75;
inline constexpr int kDeviceCapabilityMinor = 76;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kCaptureThreadLocal = 1;
inline constexpr int kJitErrorLog = 5;
inline constexpr int kJitErrorLogBytes = 6;
inline constexpr int kMemoryOnDevice = 2;

struct KernelNode {
  Handle function = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned shared_bytes = 0;
  void** arguments = nullptr;
  std::array<Handle, 3> unused = {};
};

struct CopyNode {
  struct End {
    std::array<size_t, 4> origin = {};
    int memory = kMemoryOnDevice;
    void* host = nullptr;
    void* device = nullptr;
    std::array<Handle, 2> unused = {};
    size_t pitch = 0;
    size_t height = 1;
  };

  End from;
  End to;
  std::array<size_t, 3> extent = {};
};

// cuBLAS.
inline constexpr int kDataF32 = 0;
inline constexpr int kDataF64 = 1;
inline constexpr int kDataF16 = 2;
inline constexpr int kDataI8 = 3;
inline constexpr int kDataI32 = 10;
inline constexpr int kDataBf16 = 14;
inline constexpr int kComputeF32 = 68;
inline constexpr int kComputeF64 = 70;
inline constexpr int kComputeI32 = 72;
inline constexpr int kComputeTf32 = 77;
inline constexpr int kOpN = 0;
inline constexpr int kOpT = 1;
inline constexpr int kFillLower = 0;
inline constexpr int kMathWithoutReducedPrecision = 16;
inline constexpr int kGemmDefault = -1;
inline constexpr int kGemmLastAlgorithm = 23;
inline constexpr int kGemmFirstTensorAlgorithm = 100;
inline constexpr int kGemmLastTensorAlgorithm = 115;

// cuBLASLt.
inline constexpr uint32_t kEpilogueNone = 1;
inline constexpr uint32_t kEpilogueRelu = 2;
inline constexpr uint32_t kEpilogueBias = 4;
inline constexpr uint32_t kEpilogueGelu = 32;
inline constexpr uint32_t kReduceInPlace = 1;
inline constexpr uint32_t kReduceInComputeType = 2;
inline constexpr uint32_t kReduceInOutputType = 4;
inline constexpr uint64_t kAccumulatesInF16 = 1U << 8;
inline constexpr uint64_t kNarrowsF32Inputs = 7U << 16;  // To f16, bf16 or TF32.

inline constexpr Attribute<int32_t> kLayoutBatchCount{5};
inline constexpr Attribute<int64_t> kLayoutBatchStride{6};
inline constexpr Attribute<int32_t> kMatmulTransposeA{3};
inline constexpr Attribute<int32_t> kMatmulTransposeB{4};
inline constexpr Attribute<uint32_t> kMatmulEpilogue{7};
inline constexpr Attribute<const void*> kMatmulBias{8};
inline constexpr Attribute<uint64_t> kPreferWorkspace{1};
inline constexpr Attribute<uint32_t> kPreferReductions{3};
inline constexpr std::array<Attribute<uint32_t>, 4> kPreferAlignments{{{5}, {6}, {7}, {8}}};

inline constexpr Attribute<int32_t> kConfigId{0};
inline constexpr Attribute<uint32_t> kConfigTile{1};
inline constexpr Attribute<int32_t> kConfigSplitK{2};
inline constexpr Attribute<uint32_t> kConfigReduction{3};
inline constexpr Attribute<uint32_t> kConfigSwizzle{4};
inline constexpr Attribute<uint32_t> kConfigCustomOption{5};
inline constexpr Attribute<uint32_t> kConfigStages{6};
inline constexpr Attribute<uint16_t> kConfigInnerShape{7};
inline constexpr Attribute<uint16_t> kConfigClusterShape{8};

inline constexpr Attribute<int32_t> kCanSplitK{0};
inline constexpr Attribute<uint32_t> kCanReduce{1};
inline constexpr Attribute<uint32_t> kCanSwizzle{2};
inline constexpr Attribute<int32_t> kCanRunOutOfPlace{4};
inline constexpr Attribute<uint32_t> kCanTiles{6};  // A list.
inline constexpr Attribute<int32_t> kCanCustomOptions{7};
inline constexpr Attribute<uint32_t> kCanStages{13};  // A list.
inline constexpr Attribute<uint64_t> kCanNumerics{15};
inline constexpr std::array<Attribute<uint32_t>, 4> kCanAlignments{{{16}, {17}, {18}, {19}}};

struct LtAlgorithm {
  std::array<uint64_t, 8> data;
};

struct LtResult {
  LtAlgorithm algorithm;
  size_t workspace_bytes;
  int state;
  float waves;
  std::array<int, 4> reserved;
};

// cuSOLVER.
inline constexpr int kWithEigenvectors = 1;

// X(symbol, parameter types). Each returns a status, where 0 is success.
// clang-format off
#define GS_CUDA_DRIVER_FUNCTIONS(X) \
  X(cuInit, unsigned) \
  X(cuDriverGetVersion, int*) \
  X(cuGetErrorName, int, const char**) \
  X(cuDeviceGetCount, int*) \
  X(cuDeviceGet, int*, int) \
  X(cuDeviceGetName, char*, int, int) \
  X(cuDeviceGetAttribute, int*, int, int) \
  X(cuDeviceTotalMem_v2, size_t*, int) \
  X(cuDevicePrimaryCtxRetain, Handle*, int) \
  X(cuDevicePrimaryCtxRelease_v2, int) \
  X(cuCtxPushCurrent_v2, Handle) \
  X(cuCtxPopCurrent_v2, Handle*) \
  X(cuMemAlloc_v2, void**, size_t) \
  X(cuMemFree_v2, void*) \
  X(cuMemGetInfo_v2, size_t*, size_t*) \
  X(cuMemcpyHtoDAsync_v2, void*, const void*, size_t, Handle) \
  X(cuMemcpyDtoHAsync_v2, void*, const void*, size_t, Handle) \
  X(cuMemcpyDtoDAsync_v2, void*, const void*, size_t, Handle) \
  X(cuMemsetD8Async, void*, unsigned char, size_t, Handle) \
  X(cuStreamCreate, Handle*, unsigned) \
  X(cuStreamDestroy_v2, Handle) \
  X(cuStreamSynchronize, Handle) \
  X(cuStreamWaitEvent, Handle, Handle, unsigned) \
  X(cuStreamBeginCapture_v2, Handle, int) \
  X(cuStreamEndCapture, Handle, Handle*) \
  X(cuGraphCreate, Handle*, unsigned) \
  X(cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, size_t, const KernelNode*) \
  X(cuGraphAddMemcpyNode, Handle*, Handle, const Handle*, size_t, const CopyNode*, Handle) \
  X(cuGraphAddChildGraphNode, Handle*, Handle, const Handle*, size_t, Handle) \
  X(cuGraphExecKernelNodeSetParams_v2, Handle, Handle, const KernelNode*) \
  X(cuGraphExecMemcpyNodeSetParams, Handle, Handle, const CopyNode*, Handle) \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t) \
  X(cuGraphLaunch, Handle, Handle) \
  X(cuGraphDestroy, Handle) \
  X(cuGraphExecDestroy, Handle) \
  X(cuEventCreate, Handle*, unsigned) \
  X(cuEventRecord, Handle, Handle) \
  X(cuEventSynchronize, Handle) \
  X(cuEventElapsedTime, float*, Handle, Handle) \
  X(cuEventDestroy_v2, Handle) \
  X(cuModuleLoadDataEx, Handle*, const void*, unsigned, int*, void**) \
  X(cuModuleGetFunction, Handle*, Handle, const char*) \
  X(cuModuleUnload, Handle) \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, void**, void**)

#define GS_CUBLAS_FUNCTIONS(X) \
  X(cublasCreate_v2, Handle*) \
  X(cublasDestroy_v2, Handle) \
  X(cublasSetStream_v2, Handle, Handle) \
  X(cublasSetWorkspace_v2, Handle, void*, size_t) \
  X(cublasSetMathMode, Handle, int) \
  X(cublasGemmEx, Handle, int, int, int, int, int, const void*, const void*, int, int, \
    const void*, int, int, const void*, void*, int, int, int, int) \
  X(cublasGemmStridedBatchedEx, Handle, int, int, int, int, int, const void*, const void*, int, \
    int, int64_t, const void*, int, int, int64_t, const void*, void*, int, int, int64_t, int, int, \
    int)

#define GS_CUBLAS_LT_FUNCTIONS(X) \
  X(cublasLtCreate, Handle*) \
  X(cublasLtDestroy, Handle) \
  X(cublasLtMatrixLayoutCreate, Handle*, int, uint64_t, uint64_t, int64_t) \
  X(cublasLtMatrixLayoutDestroy, Handle) \
  X(cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, size_t) \
  X(cublasLtMatmulDescCreate, Handle*, int, int) \
  X(cublasLtMatmulDescDestroy, Handle) \
  X(cublasLtMatmulDescSetAttribute, Handle, int, const void*, size_t) \
  X(cublasLtMatmulPreferenceCreate, Handle*) \
  X(cublasLtMatmulPreferenceDestroy, Handle) \
  X(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, size_t) \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, \
    LtResult*, int*) \
  X(cublasLtMatmulAlgoGetIds, Handle, int, int, int, int, int, int, int, int*, int*) \
  X(cublasLtMatmulAlgoInit, Handle, int, int, int, int, int, int, int, LtAlgorithm*) \
  X(cublasLtMatmulAlgoCheck, Handle, Handle, Handle, Handle, Handle, Handle, const LtAlgorithm*, \
    LtResult*) \
  X(cublasLtMatmulAlgoCapGetAttribute, const LtAlgorithm*, int, void*, size_t, size_t*) \
  X(cublasLtMatmulAlgoConfigSetAttribute, LtAlgorithm*, int, const void*, size_t) \
  X(cublasLtMatmulAlgoConfigGetAttribute, const LtAlgorithm*, int, void*, size_t, size_t*) \
  X(cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, \
    const void*, const void*, Handle, void*, Handle, const LtAlgorithm*, void*, size_t, Handle)

#define GS_CUSOLVER_TYPED_FUNCTIONS(X, prefix) \
  X(prefix##syevjBatched_bufferSize, Handle, int, int, int, const void*, int, const void*, int*, \
    Handle, int) \
  X(prefix##syevjBatched, Handle, int, int, int, void*, int, void*, void*, int, int*, Handle, int) \
  X(prefix##syevd_bufferSize, Handle, int, int, int, const void*, int, const void*, int*) \
  X(prefix##syevd, Handle, int, int, int, void*, int, void*, void*, int, int*)

#define GS_CUSOLVER_FUNCTIONS(X) \
  X(cusolverDnCreate, Handle*) \
  X(cusolverDnDestroy, Handle) \
  X(cusolverDnSetStream, Handle, Handle) \
  X(cusolverDnCreateSyevjInfo, Handle*) \
  X(cusolverDnDestroySyevjInfo, Handle) \
  X(cusolverDnCreateParams, Handle*) \
  X(cusolverDnDestroyParams, Handle) \
  GS_CUSOLVER_TYPED_FUNCTIONS(X, cusolverDnS) \
  GS_CUSOLVER_TYPED_FUNCTIONS(X, cusolverDnD)

#define GS_CUDNN_FUNCTIONS(X) \
  X(cudnnCreate, Handle*) \
  X(cudnnDestroy, Handle) \
  X(cudnnSetStream, Handle, Handle) \
  X(cudnnBackendCreateDescriptor, int, Handle*) \
  X(cudnnBackendDestroyDescriptor, Handle) \
  X(cudnnBackendSetAttribute, Handle, int, int, int64_t, const void*) \
  X(cudnnBackendGetAttribute, Handle, int, int, int64_t, int64_t*, void*) \
  X(cudnnBackendFinalize, Handle) \
  X(cudnnBackendExecute, Handle, Handle, Handle)

// Absent before CUDA 12.6 Update 2.
#define GS_CUSOLVER_OPTIONAL_FUNCTIONS(X) \
  X(cusolverDnXsyevBatched_bufferSize, Handle, Handle, int, int, int64_t, int, const void*, \
    int64_t, int, const void*, int, size_t*, size_t*, int64_t) \
  X(cusolverDnXsyevBatched, Handle, Handle, int, int, int64_t, int, void*, int64_t, int, void*, \
    int, void*, size_t, void*, size_t, int*, int64_t)
// clang-format on

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_API_H_
