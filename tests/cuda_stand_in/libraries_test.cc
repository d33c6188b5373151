#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/fixture.h"

namespace gemmsmith::stand_in {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::IsNan;
using ::testing::Pointwise;

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

struct Operand {
  int64_t rows;
  int64_t columns;
  int64_t ld;
  DevicePointer address = 0;
  int64_t stride = 0;
  int type = CUDA_R_32F;
};

struct Product {
  Operand a, b, c, d;
  int op_a = CUBLAS_OP_N;
  int op_b = CUBLAS_OP_N;
  int batch = 1;
  int compute = CUBLAS_COMPUTE_32F;
  float alpha = 1;
  float beta = 0;
  int epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  DevicePointer bias = 0;
  DevicePointer workspace = 0;
  size_t workspace_bytes = 0;
};

using Algorithm = std::array<uint64_t, 8>;

struct Result {
  Algorithm algorithm;
  size_t workspace_bytes;
  std::array<int, 6> rest;
};

class BlasTest : public StandInTest {
 protected:
  void SetUp() override {
    StandInTest::SetUp();
    blas_ = Create("cublasCreate_v2");
    lt_ = Create("cublasLtCreate");
    ASSERT_EQ(Cu("cublasSetStream_v2", blas_, stream_), 0);
  }

  // [1 3 5; 2 4 6] * [1 -1; 0 1; 2 0] = [11 2; 14 2].
  Product Small() {
    const Operand d = {2, 2, 2, Allocate(64)};
    return {{2, 3, 2, Upload<float>({1, 2, 3, 4, 5, 6})},
            {3, 2, 3, Upload<float>({1, 0, 2, -1, 1, 0})},
            d,
            d};
  }

  // Every lead dimension is a multiple of 16 bytes.
  Product Aligned() {
    const DevicePointer ones = Upload(std::vector<float>(200, 1));
    const Operand d = {4, 4, 4, Allocate(128)};
    return {{4, 32, 4, ones}, {32, 4, 32, ones}, d, d};
  }

  // In f16, 300 * 300 - 300 * 300: the sum is 0, but each half overflows.
  Product Cancelling() {
    const Operand d = {1, 1, 1, Allocate(2), 0, CUDA_R_16F};
    return {{1, 2, 1, Upload<uint16_t>({0x5CB0, 0xDCB0}), 0, CUDA_R_16F},
            {2, 1, 2, Upload<uint16_t>({0x5CB0, 0x5CB0}), 0, CUDA_R_16F},
            d,
            d};
  }

  int Classic(const Product& p) {
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    return Cu("cublasGemmStridedBatchedEx", blas_, p.op_a, p.op_b, narrow(p.d.rows),
              narrow(p.d.columns), narrow(p.op_a == CUBLAS_OP_N ? p.a.columns : p.a.rows), &p.alpha,
              p.a.address, p.a.type, narrow(p.a.ld), p.a.stride, p.b.address, p.b.type,
              narrow(p.b.ld), p.b.stride, &p.beta, p.d.address, p.d.type, narrow(p.d.ld),
              p.d.stride, p.batch, p.compute, CUBLAS_GEMM_DEFAULT);
  }

  template <typename Object, typename T>
  static void Put(const char* setter, Object object, int attribute, T value) {
    EXPECT_EQ(Cu(setter, object, attribute, &value, sizeof(value)), 0);
  }

  // The operation, then the layouts of A, B, C and D.
  static std::vector<Handle> Describe(const Product& p) {
    std::vector<Handle> h = {Create("cublasLtMatmulDescCreate", p.compute, CUDA_R_32F)};
    const char* set = "cublasLtMatmulDescSetAttribute";
    Put(set, h[0], CUBLASLT_MATMUL_DESC_TRANSA, p.op_a);
    Put(set, h[0], CUBLASLT_MATMUL_DESC_TRANSB, p.op_b);
    Put(set, h[0], CUBLASLT_MATMUL_DESC_EPILOGUE, p.epilogue);
    Put(set, h[0], CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
    set = "cublasLtMatrixLayoutSetAttribute";
    for (const Operand& x : {p.a, p.b, p.c, p.d}) {
      h.push_back(Create("cublasLtMatrixLayoutCreate", x.type, x.rows, x.columns, x.ld));
      Put(set, h.back(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, p.batch);
      Put(set, h.back(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.stride);
    }
    return h;
  }

  int Lt(const Product& p, const Algorithm* algorithm = nullptr) {
    const std::vector<Handle> h = Describe(p);
    return Cu("cublasLtMatmul", lt_, h[0], &p.alpha, p.a.address, h[1], p.b.address, h[2], &p.beta,
              p.c.address, h[3], p.d.address, h[4], algorithm, p.workspace, p.workspace_bytes,
              stream_);
  }

  int Heuristic(const Product& p, uint32_t alignment, Result& best) {
    const std::vector<Handle> h = Describe(p);
    const Handle preference = Create("cublasLtMatmulPreferenceCreate");
    const char* set = "cublasLtMatmulPreferenceSetAttribute";
    Put(set, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, p.workspace_bytes);
    Put(set, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment);
    int count = 0;
    return Cu("cublasLtMatmulAlgoGetHeuristic", lt_, h[0], h[1], h[2], h[3], h[4], preference, 1,
              &best, &count);
  }

  Algorithm Init(const Product& p, int id) {
    Algorithm algorithm = {};
    EXPECT_EQ(Cu("cublasLtMatmulAlgoInit", lt_, p.compute, CUDA_R_32F, p.a.type, p.b.type, p.c.type,
                 p.d.type, id, &algorithm),
              0);
    return algorithm;
  }

  std::vector<float> D(const Product& p, size_t count = 4) {
    return Download<float>(p.d.address, count);
  }

  // What both libraries must do alike.
  template <typename Check>
  void ForBoth(Check check) {
    check([this](const Product& p) { return Classic(p); }, Small());
    check([this](const Product& p) { return Lt(p); }, Small());
  }

  Handle blas_ = 0;
  Handle lt_ = 0;
};

TEST_F(BlasTest, ArithmeticIsColumnMajor) {
  ForBoth([&](auto multiply, Product p) {
    ASSERT_EQ(multiply(p), 0);
    EXPECT_THAT(D(p), ElementsAre(11, 14, 2, 2));
    p.a = {3, 2, 4, Upload<float>({1, 3, 5, NAN, 2, 4, 6})};
    p.b = {2, 3, 2, Upload<float>({1, -1, 0, 1, 2, 0})};
    p.op_a = p.op_b = CUBLAS_OP_T;
    p.alpha = 3;
    p.beta = -1;
    ASSERT_EQ(multiply(p), 0);
    EXPECT_THAT(D(p), ElementsAre(22, 28, 4, 4));
  });
}

TEST_F(BlasTest, RefusesIllegalLayoutsTypesAndPointers) {
  ForBoth([&](auto multiply, const Product& good) {
    Product p = good;
    std::swap(p.a.ld, p.b.ld);
    EXPECT_REFUSED(multiply(p), kInvalid, "the ld of B is 2, but it is stored with 3 rows");
    (p = good).a.ld = 3;
    EXPECT_REFUSED(multiply(p), kInvalid, "A is out of bounds");
    (p = good).a.type = CUDA_R_16F;
    EXPECT_REFUSED(multiply(p), kUnsupported, "do not go with compute type");
    (p = good).b.address = reinterpret_cast<DevicePointer>(&p) & ~uint64_t{15};
    EXPECT_REFUSED(multiply(p), kInvalid, "is not device memory");
    (p = good).a.address = good.d.address + 12;
    EXPECT_REFUSED(multiply(p), kInvalid, "A overlaps D");
  });
}

TEST_F(BlasTest, BatchesOfDMayInterleaveButNotOverlap) {
  ForBoth([&](auto multiply, Product p) {
    p.batch = 2;
    p.a = {1, 1, 1, Upload<float>({2, 3}), 1};
    p.b = {1, 2, 1, Upload<float>({1, 10, 100, 1000}), 2};
    p.c = p.d = {1, 2, 2, p.d.address, 1};
    ASSERT_EQ(multiply(p), 0);
    EXPECT_THAT(D(p), ElementsAre(2, 300, 20, 3000));
    p.c.stride = p.d.stride = 2;
    EXPECT_REFUSED(multiply(p), kInvalid, "the batches of D overlap");
  });
}

TEST_F(BlasTest, OnlyLtBroadcastsAnInput) {
  Product p = Small();
  p.batch = 2;
  p.c.stride = p.d.stride = 4;
  EXPECT_REFUSED(Classic(p), kInvalid, "batch stride of 0");
  ASSERT_EQ(Lt(p), 0);
  EXPECT_THAT(D(p, 8), ElementsAre(11, 14, 2, 2, 11, 14, 2, 2));
}

TEST_F(BlasTest, Tf32LosesBitsOnlyWhenAskedFor) {
  ForBoth([&](auto multiply, Product p) {
    p.a.address = Upload<float>({1 + 0x1p-12, 0, 0, 0, 0, 0});
    ASSERT_EQ(multiply(p), 0);
    EXPECT_EQ(D(p)[0], 1 + 0x1p-12);
    p.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    ASSERT_EQ(multiply(p), 0);
    EXPECT_EQ(D(p)[0], 1);
  });
}

TEST_F(BlasTest, PartialSumsOverflowUnlessThatIsForbidden) {
  const Product p = Cancelling();
  ASSERT_EQ(Classic(p), 0);
  EXPECT_THAT(Download<uint16_t>(p.d.address, 1), ElementsAre(0x7C00));
  ASSERT_EQ(Cu("cublasSetMathMode", blas_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), 0);
  ASSERT_EQ(Classic(p), 0);
  EXPECT_THAT(Download<uint16_t>(p.d.address, 1), ElementsAre(0));
}

TEST_F(BlasTest, SettingTheStreamDiscardsTheWorkspace) {
  const Product p = Small();
  EXPECT_REFUSED(Cu("cublasSetWorkspace_v2", blas_, p.a.address + 16, size_t{4}), kInvalid, "256");
  ASSERT_EQ(Cu("cublasSetWorkspace_v2", blas_, p.a.address, size_t{4}), 0);
  EXPECT_REFUSED(Classic(p), kInvalid, "A overlaps the workspace");
  ASSERT_EQ(Cu("cublasSetStream_v2", blas_, stream_), 0);
  EXPECT_EQ(Classic(p), 0);
}

TEST_F(BlasTest, TheBiasFollowsTheRowsOfDAndGeluIsTheTanhForm) {
  Product p = Small();
  p.bias = Upload<float>({-3, 0.7, 0});
  p.epilogue = CUBLASLT_EPILOGUE_BIAS | CUBLASLT_EPILOGUE_RELU;
  ASSERT_EQ(Lt(p), 0);
  EXPECT_THAT(D(p), ElementsAre(8, 14.7F, 0, 2.7F));
  p.epilogue = CUBLASLT_EPILOGUE_BIAS | CUBLASLT_EPILOGUE_GELU;
  ASSERT_EQ(Lt(p), 0);
  EXPECT_THAT(D(p), Pointwise(FloatNear(1e-5), {8.0, 14.7, -0.158808, 2.691112}));
  p.bias += 4;
  EXPECT_REFUSED(Lt(p), kUnsupported, "the bias is misaligned");
  p.bias = 0;
  EXPECT_REFUSED(Lt(p), kInvalid, "the bias, 0, is not device memory");
  p.epilogue = 0;
  EXPECT_REFUSED(Lt(p), kInvalid, "unknown epilogue 0");
}

TEST_F(BlasTest, LtChecksCAndTheSizesOfAttributes) {
  Product p = Small();
  p.c.ld = 4;
  EXPECT_REFUSED(Lt(p), kInvalid, "C is D, but their layouts differ");
  p.c.ld = 0;
  EXPECT_REFUSED(Lt(p), kInvalid, "the ld of C is 0");
  const uint32_t value = 0;
  EXPECT_REFUSED(Cu("cublasLtMatrixLayoutSetAttribute", Describe(p)[1], CUBLASLT_MATRIX_LAYOUT_LD,
                    &value, sizeof(value)),
                 kInvalid, "has 8 bytes, not 4");
  Algorithm algorithm = Init(p, 0);
  EXPECT_REFUSED(Cu("cublasLtMatmulAlgoConfigSetAttribute", &algorithm,
                    CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, &value, sizeof(value)),
                 kInvalid, "has 2 bytes, not 4");
}

TEST_F(BlasTest, TheHeuristicTakesTheCallersWordOnAlignment) {
  Product p = Aligned();
  p.a.address += 4;
  Result best = {};
  ASSERT_EQ(Heuristic(p, 256, best), 0);
  EXPECT_REFUSED(Lt(p, &best.algorithm), kUnsupported, "A is misaligned");
  ASSERT_EQ(Heuristic(p, 4, best), 0);
  ASSERT_EQ(Lt(p, &best.algorithm), 0);
  EXPECT_EQ(D(p)[0], 32);
}

TEST_F(BlasTest, AnAlgorithmNeedsItsWorkspaceVersionAndCapabilities) {
  Product p = Aligned();
  p.workspace = Allocate(p.workspace_bytes = 1024);
  Result best = {};
  ASSERT_EQ(Heuristic(p, 256, best), 0);
  p.workspace_bytes = best.workspace_bytes;
  ASSERT_EQ(Lt(p, &best.algorithm), 0);
  EXPECT_EQ(D(p)[0], 32);
  --p.workspace_bytes;
  EXPECT_REFUSED(Lt(p, &best.algorithm), kInvalid, "but the algorithm needs");

  const Algorithm no_tile = Init(p, 1);
  EXPECT_REFUSED(Lt(p, &no_tile), kUnsupported, "does not have that configuration");
  const Algorithm in_place = Init(p, 13);
  p.c.address += 64;
  EXPECT_REFUSED(Lt(p, &in_place), kUnsupported, "out of place");
  Set("CUBLAS_VERSION", "130200");
  EXPECT_REFUSED(Lt(p, &in_place), kInvalid, "not made by this version");
}

TEST_F(BlasTest, InjectsFaultsIntoLtOnly) {
  Product p = Small();
  Set("FAULT", "wrong_result,overrun");
  ASSERT_EQ(Classic(p), 0);
  EXPECT_THAT(D(p, 5), ElementsAre(11, 14, 2, 2, IsNan()));
  ASSERT_EQ(Lt(p), 0);
  EXPECT_THAT(D(p, 5), ElementsAre(11, 14, 2, -1000, -1000));

  p.epilogue = CUBLASLT_EPILOGUE_RELU;
  p.alpha = NAN;
  Set("FAULT", "damage_input");
  ASSERT_EQ(Lt(p), 0);
  EXPECT_THAT(D(p)[0], IsNan());
  EXPECT_THAT(Download<float>(p.a.address, 2), ElementsAre(-1000, 2));
  Set("FAULT", "relu_drops_nan");
  ASSERT_EQ(Lt(p), 0);
  EXPECT_EQ(D(p)[0], 0);

  Result best = {};
  for (const char* fault : {"no_epilogue", "no_heuristic"}) {
    Set("FAULT", fault);
    EXPECT_EQ(Heuristic(p, 256, best), kUnsupported);
  }
}

class SolverTest : public StandInTest {
 protected:
  void SetUp() override {
    StandInTest::SetUp();
    solver_ = Create("cusolverDnCreate");
    jacobi_ = Create("cusolverDnCreateSyevjInfo");
    ASSERT_EQ(Cu("cusolverDnSetStream", solver_, stream_), 0);
    // The upper triangle of the first is that of [5 -2; -2 2]. The second is not finite.
    a_ = Upload<float>({5, NAN, -2, 2, NAN, 0, 0, 0});
    w_ = Allocate(16);
    info_ = Allocate(8);
    ASSERT_EQ(Cu("cusolverDnSsyevjBatched_bufferSize", solver_, CUSOLVER_EIG_MODE_VECTOR,
                 CUBLAS_FILL_MODE_UPPER, 2, a_, 2, w_, &size_, jacobi_, 2),
              0);
    work_ = Allocate(sizeof(float) * size_);
  }

  int Solve(int lda, int size, void* host_info = nullptr) {
    return Cu("cusolverDnSsyevjBatched", solver_, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_UPPER,
              2, a_, lda, w_, work_, size,
              host_info != nullptr ? reinterpret_cast<DevicePointer>(host_info) : info_, jacobi_,
              2);
  }

  Handle solver_ = 0, jacobi_ = 0;
  DevicePointer a_ = 0, w_ = 0, info_ = 0, work_ = 0;
  int size_ = 0;
};

TEST_F(SolverTest, ReadsOneTriangleAndReportsEachMatrix) {
  ASSERT_EQ(Solve(2, size_), 0);
  EXPECT_THAT(Download<float>(w_, 4), ElementsAre(1, 6, 0, 0));
  EXPECT_THAT(Download<int>(info_, 2), ElementsAre(0, 1));
  const std::vector<float> vectors = Download<float>(a_, 4);
  EXPECT_FLOAT_EQ(vectors[1] / vectors[0], 2);
  EXPECT_FLOAT_EQ(vectors[2] / vectors[3], -2);
}

TEST_F(SolverTest, RefusesBadBuffersAndCapture) {
  constexpr int kBad = CUSOLVER_STATUS_INVALID_VALUE;
  std::array<int, 2> host = {};
  EXPECT_REFUSED(Solve(1, size_), kBad, "lda is 1");
  EXPECT_REFUSED(Solve(2, size_ - 1), kBad, "the workspace has");
  EXPECT_REFUSED(Solve(2, size_, &host), kBad, "is not device memory");
  ASSERT_EQ(BeginCapture(), 0);
  EXPECT_REFUSED(Solve(2, size_), CUSOLVER_STATUS_EXECUTION_FAILED, "captured");
}

}  // namespace
}  // namespace gemmsmith::stand_in
