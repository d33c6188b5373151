// Each of the CPU's kinds of loop, at sizes on both sides of its limits.

#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "compiler/backends/cpu/microkernels/tile_function.h"
#include "compiler/backends/cpu/schedules/cpu_kernel_generator.h"
#include "compiler/backends/cpu/schedules/schedule.h"
#include "compiler/import/import.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/cpu/loaded_object.h"
#include "tests/compiler/codegen/harness.h"

namespace gemmsmith {
namespace {

using testing::HasSubstr;

// In these, $0 and $1 are sizes, and $2 is an element type.
constexpr char kSoftmax[] = R"(
func.func @f(%x: tensor<$0x$1x$2>) -> tensor<$0x$1x$2> {
  %low = stablehlo.constant dense<-9.0> : tensor<$2>
  %zero = stablehlo.constant dense<0.0> : tensor<$2>
  %m = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$0x$2>
  %mb = stablehlo.broadcast_in_dim %m, dims = [0] : (tensor<$0x$2>) -> tensor<$0x$1x$2>
  %d = stablehlo.subtract %x, %mb : tensor<$0x$1x$2>
  %e = stablehlo.exponential %d : tensor<$0x$1x$2>
  %s = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$0x$2>
  %sb = stablehlo.broadcast_in_dim %s, dims = [0] : (tensor<$0x$2>) -> tensor<$0x$1x$2>
  %p = stablehlo.divide %e, %sb : tensor<$0x$1x$2>
  %l = stablehlo.log %p : tensor<$0x$1x$2>
  return %l : tensor<$0x$1x$2>
})";

constexpr char kResidualNorm[] = R"(
func.func @f(%a: tensor<$0x$1x$2>, %b: tensor<$0x$1x$2>, %bias: tensor<$1x$2>) -> (tensor<$0x$1x$2>, tensor<$0x$1x$2>, tensor<$0x$2>) {
  %one = stablehlo.constant dense<1.0> : tensor<$2>
  %bb = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<$1x$2>) -> tensor<$0x$1x$2>
  %t = stablehlo.add %a, %bb : tensor<$0x$1x$2>
  %x = stablehlo.add %t, %b : tensor<$0x$1x$2>
  %xx = stablehlo.multiply %x, %x : tensor<$0x$1x$2>
  %s = stablehlo.reduce(%x init: %one) applies stablehlo.add across dimensions = [1] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$0x$2>
  %q = stablehlo.reduce(%xx init: %one) applies stablehlo.add across dimensions = [1] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$0x$2>
  %r = stablehlo.rsqrt %q : tensor<$0x$2>
  %c = stablehlo.multiply %r, %s : tensor<$0x$2>
  %cb = stablehlo.broadcast_in_dim %c, dims = [0] : (tensor<$0x$2>) -> tensor<$0x$1x$2>
  %y = stablehlo.multiply %x, %cb : tensor<$0x$1x$2>
  return %y, %x, %s : tensor<$0x$1x$2>, tensor<$0x$1x$2>, tensor<$0x$2>
})";

constexpr char kSums[] = R"(
func.func @f(%x: tensor<$0x$1x$2>, %i: tensor<$2>) -> (tensor<$1x$2>, tensor<$2>) {
  %s = stablehlo.reduce(%x init: %i) applies stablehlo.add across dimensions = [0] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$1x$2>
  %t = stablehlo.reduce(%x init: %i) applies stablehlo.add across dimensions = [0, 1] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$2>
  return %s, %t : tensor<$1x$2>, tensor<$2>
})";

// Ties go to the later element only if the order is kept.
constexpr char kLastArgmax[] = R"(
func.func @f(%x: tensor<$0x$1x$2>, %low: tensor<$2>, %none: tensor<i32>) -> (tensor<$0x$2>, tensor<$0xi32>) {
  %n = stablehlo.iota dim = 1 : tensor<$0x$1xi32>
  %r:2 = stablehlo.reduce(%x init: %low), (%n init: %none) across dimensions = [1] : (tensor<$0x$1x$2>, tensor<$0x$1xi32>, tensor<$2>, tensor<i32>) -> (tensor<$0x$2>, tensor<$0xi32>)
   reducer(%a: tensor<$2>, %b: tensor<$2>) (%i: tensor<i32>, %j: tensor<i32>) {
    %stays = stablehlo.compare GT, %a, %b : (tensor<$2>, tensor<$2>) -> tensor<i1>
    %v = stablehlo.select %stays, %a, %b : tensor<i1>, tensor<$2>
    %k = stablehlo.select %stays, %i, %j : tensor<i1>, tensor<i32>
    stablehlo.return %v, %k : tensor<$2>, tensor<i32>
  }
  return %r#0, %r#1 : tensor<$0x$2>, tensor<$0xi32>
})";

constexpr char kTranspose[] = R"(
func.func @f(%x: tensor<3x$0x$1x$2>, %y: tensor<3x$1x$0x$2>) -> tensor<3x$1x$0x$2> {
  %t = stablehlo.transpose %x, dims = [0, 2, 1] : (tensor<3x$0x$1x$2>) -> tensor<3x$1x$0x$2>
  %s = stablehlo.add %t, %y : tensor<3x$1x$0x$2>
  return %s : tensor<3x$1x$0x$2>
})";

constexpr char kPool[] = R"(
func.func @f(%x: tensor<$0x$1x$2>, %low: tensor<$2>) -> tensor<3x$1x$2> {
  %p = stablehlo.pad %x, %low, low = [0, 1], high = [0, 1], interior = [0, 0] : (tensor<$0x$1x$2>, tensor<$2>) -> tensor<$0x$3x$2>
  %w = gemmsmith.windows %p {strides = array<i64: 2, 1>, dilations = array<i64: 2, 1>} : (tensor<$0x$3x$2>) -> tensor<3x$1x2x3x$2>
  %m = stablehlo.reduce(%w init: %low) applies stablehlo.maximum across dimensions = [2, 3] : (tensor<3x$1x2x3x$2>, tensor<$2>) -> tensor<3x$1x$2>
  return %m : tensor<3x$1x$2>
})";

constexpr char kTopK[] = R"(
func.func @f(%x: tensor<3x$0x$2>) -> (tensor<3x$1x$2>, tensor<3x$1xi32>) {
  %n = stablehlo.negate %x : tensor<3x$0x$2>
  %v, %i = chlo.top_k(%n, k = $1) : tensor<3x$0x$2> -> (tensor<3x$1x$2>, tensor<3x$1xi32>)
  return %v, %i : tensor<3x$1x$2>, tensor<3x$1xi32>
})";

// The rows are those of a beam search: several rows of scores, end to end, with their own offsets.
constexpr char kBeams[] = R"(
func.func @f(%x: tensor<2x3x$0x$2>, %y: tensor<2x3x$0x$2>, %p: tensor<i1>, %s: tensor<2x3x$2>) -> (tensor<2x9x$2>, tensor<2x9xi32>) {
  %q = stablehlo.not %p : tensor<i1>
  %pb = stablehlo.broadcast_in_dim %p, dims = [] : (tensor<i1>) -> tensor<2x3x$0xi1>
  %qb = stablehlo.broadcast_in_dim %q, dims = [] : (tensor<i1>) -> tensor<2x3x$0xi1>
  %sb = stablehlo.broadcast_in_dim %s, dims = [0, 1] : (tensor<2x3x$2>) -> tensor<2x3x$0x$2>
  %a = stablehlo.select %pb, %x, %sb : tensor<2x3x$0xi1>, tensor<2x3x$0x$2>
  %b = stablehlo.select %qb, %a, %y : tensor<2x3x$0xi1>, tensor<2x3x$0x$2>
  %c = stablehlo.add %a, %b : tensor<2x3x$0x$2>
  %d = stablehlo.add %c, %sb : tensor<2x3x$0x$2>
  %r = stablehlo.reshape %d : (tensor<2x3x$0x$2>) -> tensor<2x$1x$2>
  %v, %i = chlo.top_k(%r, k = 9) : tensor<2x$1x$2> -> (tensor<2x9x$2>, tensor<2x9xi32>)
  return %v, %i : tensor<2x9x$2>, tensor<2x9xi32>
})";

constexpr char kSort[] = R"(
func.func @f(%x: tensor<$0x$1x$2>) -> (tensor<$0x$1x$2>, tensor<$0x$1xi32>) {
  %n = stablehlo.iota dim = 0 : tensor<$0x$1xi32>
  %r:2 = "stablehlo.sort"(%x, %n) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<$2>, %b: tensor<$2>, %i: tensor<i32>, %j: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<$2>, tensor<$2>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<$0x$1x$2>, tensor<$0x$1xi32>) -> (tensor<$0x$1x$2>, tensor<$0x$1xi32>)
  return %r#0, %r#1 : tensor<$0x$1x$2>, tensor<$0x$1xi32>
})";

// Rows of a table, and single elements within a batch. Some indices are out of range.
constexpr char kGather[] = R"(
func.func @f(%x: tensor<$0x$1x$2>, %i: tensor<7x1xi32>, %j: tensor<21x$0x1xui8>) -> (tensor<7x$1x$2>, tensor<21x$0x$2>) {
  %a = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, $1>}> : (tensor<$0x$1x$2>, tensor<7x1xi32>) -> tensor<7x$1x$2>
  %b = "stablehlo.gather"(%x, %j) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [1], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>}> : (tensor<$0x$1x$2>, tensor<21x$0x1xui8>) -> tensor<21x$0x$2>
  return %a, %b : tensor<7x$1x$2>, tensor<21x$0x$2>
})";

// Overlapping windows, of which the last must win, and then sums at repeated indices.
constexpr char kScatter[] = R"(
func.func @f(%x: tensor<$0x$1x$2>, %i: tensor<40x1xi64>, %u: tensor<40x2x$1x$2>, %j: tensor<$0x9xi32>, %v: tensor<$0x9x$2>) -> tensor<$0x$1x$2> {
  %a = "stablehlo.scatter"(%x, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<$2>, %new: tensor<$2>):
    %d = stablehlo.subtract %new, %old : tensor<$2>
    stablehlo.return %d : tensor<$2>
  }) : (tensor<$0x$1x$2>, tensor<40x1xi64>, tensor<40x2x$1x$2>) -> tensor<$0x$1x$2>
  %b = "stablehlo.scatter"(%a, %j, %v) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 2>}> ({
  ^bb0(%old: tensor<$2>, %new: tensor<$2>):
    %s = stablehlo.add %new, %old : tensor<$2>
    stablehlo.return %s : tensor<$2>
  }) : (tensor<$0x$1x$2>, tensor<$0x9xi32>, tensor<$0x9x$2>) -> tensor<$0x$1x$2>
  return %b : tensor<$0x$1x$2>
})";

struct Case {
  int first;
  int second;
  const char* type = "f32";
};

std::string Instances(const char* function, const std::vector<Case>& cases) {
  std::string text;
  for (const Case& c : cases) {
    text += absl::StrReplaceAll(absl::Substitute(function, c.first, c.second, c.type, c.second + 2),
                                {{"@f", absl::StrCat("@f", text.size())}});
  }
  return text;
}

void Check(const char* function, const std::vector<Case>& cases, Inputs inputs = Inputs::kSmall) {
  ExpectKernelsAgreeWithEvaluator(Instances(function, cases), inputs);
}

TEST(KernelsTest, Softmax) {
  Check(kSoftmax,
        {{1, 1}, {50, 3}, {5, 31}, {5, 32}, {70, 33}, {2, 17000}, {3, 77, "f64"}, {3, 77, "bf16"}});
}

TEST(KernelsTest, ResidualNorm) { Check(kResidualNorm, {{1, 768}, {41, 2}, {9, 197}}); }

TEST(KernelsTest, Sums) {
  Check(kSums,
        {{1500, 35}, {3, 3}, {4, 70001}, {600000, 2, "i32"}, {9, 33, "i1"}, {40, 40, "ui8"}});
}

TEST(KernelsTest, ReductionKeepsOrder) {
  Check(kLastArgmax, {{3, 5}, {30, 6}, {2, 64}, {2, 1001}});
}

TEST(KernelsTest, Transpose) {
  Check(kTranspose,
        {{8, 16}, {5, 7}, {77, 197}, {3, 50}, {19, 33, "f64"}, {19, 33, "f16"}, {19, 33, "i1"}});
}

TEST(KernelsTest, Pool) { Check(kPool, {{7, 4}, {8, 37}}); }

TEST(KernelsTest, TopK) {
  Check(kTopK, {{1, 1}, {5, 5}, {1001, 8}, {300, 128}, {300, 129}, {99, 7, "i8"}});
  Check(kBeams, {{4, 12}, {77, 231}});
  Check(kTopK, {{40, 30}, {200, 150}, {40, 30, "bf16"}}, Inputs::kEdges);
}

TEST(KernelsTest, Sort) { Check(kSort, {{1, 3}, {2, 1}, {37, 5}, {64, 2, "ui8"}, {8193, 2}}); }

TEST(KernelsTest, Gather) { Check(kGather, {{5, 37}, {19, 3, "bf16"}}); }

TEST(KernelsTest, Scatter) { Check(kScatter, {{6, 3}, {9, 1101}, {9, 37, "i8"}}); }

TEST(KernelsTest, WideConcatenate) {
  std::string parts;
  std::string types;
  for (int i = 0; i < 129; ++i) {
    absl::StrAppend(&parts, i % 3 == 0 ? "%a, " : "%b, ");
    absl::StrAppend(&types, i == 0 ? "" : ", ", "tensor<2x9xf32>");
  }
  ExpectKernelsAgreeWithEvaluator(absl::Substitute(R"(
func.func @f(%a: tensor<2x9xf32>, %b: tensor<2x9xf32>) -> tensor<2x1161xf32> {
  %c = stablehlo.concatenate $0 dim = 1 : ($1) -> tensor<2x1161xf32>
  return %c : tensor<2x1161xf32>
})",
                                                   parts, types));
}

class GeneratorTest : public testing::Test {
 protected:
  std::vector<FusionOp> Fuse(const std::string& text) {
    module_ = ParseAndFuse(*context_, text);
    std::vector<FusionOp> fusions;
    module_->walk([&](FusionOp fusion) { fusions.push_back(fusion); });
    return fusions;
  }

  std::unique_ptr<mlir::MLIRContext> context_ = CreateContext();
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

TEST_F(GeneratorTest, EqualFusionsCompileOnce) {
  const auto generator = CreateHostGenerator();
  std::vector<std::string> symbols;
  for (FusionOp fusion : Fuse(Instances(kSoftmax, {{4, 8}, {4, 9}, {4, 8}}))) {
    symbols.push_back(generator->Add(fusion)->launches(0).symbol());
  }
  ASSERT_EQ(symbols.size(), 3);
  EXPECT_EQ(symbols[0], symbols[2]);
  EXPECT_THAT(generator->Finish()->at(0).symbols(), testing::ElementsAre(symbols[0], symbols[1]));
}

TEST_F(GeneratorTest, CompilesForOtherMachines) {
  const std::vector<FusionOp> fusions =
      Fuse(Instances(kSoftmax, {{4, 77}}) +
           absl::StrReplaceAll(Instances(kTranspose, {{20, 20}}), {{"@f", "@t"}}));
  for (const char* name : {"neoverse-n1", "skylake-avx512"}) {
    const NamedCpu cpu = NamedCpu::Find(name).value();
    const auto generator =
        CreateCpuKernelGenerator(cpu.machine, cpu.info.vector_bytes, /*threads=*/1);
    for (FusionOp fusion : fusions) ASSERT_TRUE(generator->Add(fusion).ok());
    EXPECT_THAT(generator->Finish()->at(0).code(), testing::StartsWith("\177ELF"));
  }
}

TEST_F(GeneratorTest, ChoosesTheContiguousLoop) {
  const auto schedule = [&](const char* function, Case sizes) {
    return ChooseSchedule(PlanFusion(Fuse(Instances(function, {sizes}))[0])->at(0),
                          /*vector_bytes=*/32);
  };
  const Schedule norm = schedule(kResidualNorm, {128, 768});
  EXPECT_EQ(norm.column_lanes, 32);
  EXPECT_GE(norm.tasks, 16);
  EXPECT_EQ(schedule(kSums, {512, 768}).loops.back().lanes, 32);
  EXPECT_EQ(schedule(kTranspose, {64, 64}).transposed.size(), 1);
}

TEST_F(GeneratorTest, RefusesAnUpdateThatIsNotInPlace) {
  const std::vector<FusionOp> fusions = Fuse(Instances(kScatter, {{6, 3}}));
  FusionOp fusion = fusions[0];
  fusion.removeInPlaceAttr();
  EXPECT_THAT(std::string(CreateHostGenerator()->Add(fusion).status().message()),
              HasSubstr("in_place"));
}

TEST_F(GeneratorTest, TileFunctionWorksInPlaceWithAnyStrides) {
  proto::ScalarFunction function;
  function.set_mlir(R"(
    func.func @main(%x: tensor<f32>, %a: tensor<f32>, %b: tensor<f32>, %keep: tensor<i1>) -> tensor<f32> {
      %p = stablehlo.multiply %x, %a : tensor<f32>
      %s = stablehlo.select %keep, %p, %b : tensor<i1>, tensor<f32>
      return %s : tensor<f32>
    })");
  constexpr int kRows = 3;
  for (auto [type, stride] : {std::pair(proto::F32, 0), {proto::F32, kRows}, {proto::I1, 1}}) {
    proto::MatrixLayout& input = *function.add_inputs();
    input.set_type(type);
    input.set_column_stride(stride);
  }
  module_ = mlir::ModuleOp::create(mlir::UnknownLoc::get(context_.get()));
  ASSERT_TRUE(EmitTileFunction(*module_, "tile", function, HostCpu().vector_bytes).ok());
  const LoadedObject code =
      LoadedObject::Load(CompileForCpu(*module_, HostMachine()).value()).value();
  const auto run =
      reinterpret_cast<void (*)(void*, int64_t, void*, int64_t, int64_t, int64_t, void* const*,
                                const int64_t*)>(code.exports().at("tile"));
  for (const int columns : {1, 7, 16, 45}) {
    const Tensor tile = AllocateGuarded({proto::F32, {kRows, columns}});
    const Tensor b = AllocateGuarded({proto::F32, {columns, kRows}});
    const Tensor keep = AllocateGuarded({proto::I1, {columns}});
    float a[kRows] = {2, 3, 5};
    for (int i = 0; i < kRows * columns; ++i) {
      tile.Set(i, i);
      b.Set(i, -i);
      keep.Set(i % columns, i % columns % 3 != 0);
    }
    void* const inputs[] = {a, b.data(), keep.data()};
    const int64_t row_strides[] = {1, 1, 0};
    run(tile.data(), columns, tile.data(), columns, kRows, columns, inputs, row_strides);
    for (int i = 0; i < kRows * columns; ++i) {
      const int row = i / columns;
      const int column = i % columns;
      ASSERT_EQ(tile.Get(i), column % 3 != 0 ? i * a[row] : -(column * kRows + row)) << columns;
    }
  }
  function.mutable_inputs()->RemoveLast();
  EXPECT_FALSE(EmitTileFunction(*module_, "short", function, 32).ok());
}

}  // namespace
}  // namespace gemmsmith
