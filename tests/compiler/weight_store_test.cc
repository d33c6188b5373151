// Models that are bound to equal weights share what is prepared from them.

#include "runtime/weight_store.h"

#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/executable.pb.h"
#include "runtime/cpu/cpu_device.h"
#include "tests/compiler/programs.h"
#include "tests/runtime/cuda/stand_in.h"

namespace gemmsmith {
namespace {

// (x . (u OP v)) . w + the first rows of a table that is read in place.
constexpr char kModel[] = R"(
!w = tensor<96x96xf32>
!x = tensor<ROWSx96xf32>
func.func @main(%u: !w, %v: !w, %w: !w, %table: !w, %x: !x) -> !x {
  %0 = stablehlo.OP %u, %v : !w
  %1 = stablehlo.dot %x, %0 : (!x, !w) -> !x
  %2 = stablehlo.dot %1, %w : (!x, !w) -> !x
  %3 = stablehlo.slice %table [0:ROWS, 0:96] : (!w) -> !x
  %4 = stablehlo.add %2, %3 : !x
  return %4 : !x
})";

int64_t Stored() { return WeightStore::Global().Count(); }

// Its parameter says whether it runs on the GPU.
class WeightStoreTest : public StandInTest, public testing::WithParamInterface<bool> {
 protected:
  Compilation Compiled(int rows, const char* op = "add") {
    const std::string text =
        absl::StrReplaceAll(kModel, {{"ROWS", std::to_string(rows)}, {"OP", op}});
    return Compile(text, "arg0-arg3", "", GetParam() ? backend : nullptr);
  }

  // The weights are given without an owner, so the model must copy what it needs.
  absl::StatusOr<Model> Bind(const Executable& executable) const {
    return executable.BindWeightBuffers([&](int i) { return Buffer{weights_[i].data()}; });
  }

  Model BindAndCheck(Compilation compilation) {
    const Model model = Must(Bind(Must(compilation.Load())));
    std::vector<Tensor> arguments = Arguments(compilation.signature());
    std::copy_n(weights_.begin(), 4, arguments.begin());
    EXPECT_EQ(Values(Must(model.Run({&arguments[4], 1}))),
              Values(Must(compilation.Evaluate(arguments))));
    return model;
  }

  void SetUp() override {
    StandInTest::SetUp();
    weights_ = Arguments(Compiled(1).signature(), /*seed=*/1);
  }

  std::vector<Tensor> weights_;
};

TEST_P(WeightStoreTest, OtherShapesHoldNoSecondCopyAndTheLastFreesIt) {
  std::vector<Model> models;
  for (const int rows : {8, 20, 32, 64}) {
    models.push_back(BindAndCheck(Compiled(rows)));
    EXPECT_EQ(Stored(), 3) << rows;
  }
  models.erase(models.begin(), models.end() - 1);
  models.push_back(BindAndCheck(Compiled(8)));
  EXPECT_EQ(Stored(), 3);
  models.clear();
  EXPECT_EQ(Stored(), 0);
}

TEST_P(WeightStoreTest, AWeightThatChangedInPlaceIsPreparedAgain) {
  std::vector<Model> models = {BindAndCheck(Compiled(8))};
  const Tensor x = Arguments(Compiled(8).signature())[4];
  const auto before = Values(Must(models[0].Run({&x, 1})));
  for (int i = 0; i < 4; ++i) {
    weights_[i].Set(500, weights_[i].Get(500) + 1);
    models.push_back(BindAndCheck(Compiled(8)));
    EXPECT_EQ(Stored(), 4 + i);
  }
  EXPECT_EQ(Values(Must(models[0].Run({&x, 1}))), before);
}

TEST_P(WeightStoreTest, AnotherTransformOrOrderOfSourcesIsAnotherWeight) {
  const Model sum = BindAndCheck(Compiled(8));
  const Model difference = BindAndCheck(Compiled(8, "subtract"));
  std::swap(weights_[0], weights_[1]);
  const Model negated = BindAndCheck(Compiled(8, "subtract"));
  EXPECT_EQ(Stored(), 5);
}

// The edited program fails if it runs any step of its weight stage.
TEST_P(WeightStoreTest, WorkThatIsStoredIsNotDoneAgain) {
  Compilation compilation = Compiled(8);
  proto::Executable program = *Must(compilation.Lower());
  for (proto::Thunk& thunk :
       *program.mutable_entries(0)->mutable_stages(0)->mutable_body()->mutable_thunks()) {
    thunk.set_assertion("a step ran");
  }
  const Executable edited =
      Must(Executable::Load(program, GetParam() ? gpu : std::shared_ptr(*CreateCpuDevice(1))));
  EXPECT_THAT(Bind(edited).status().ToString(), testing::HasSubstr("a step ran"));
  const Model model = BindAndCheck(Compiled(20));
  EXPECT_EQ(Bind(edited).status(), absl::OkStatus());
}

TEST_P(WeightStoreTest, ThreadsThatBindAtOnceEndWithOneCopy) {
  const Executable executable = Must(Compiled(8).Load());
  std::vector<absl::StatusOr<Model>> models(6);
  {
    std::vector<std::jthread> threads;
    for (auto& model : models) threads.emplace_back([&] { model = Bind(executable); });
  }
  for (const auto& model : models) EXPECT_EQ(model.status(), absl::OkStatus());
  EXPECT_EQ(Stored(), 3);
}

INSTANTIATE_TEST_SUITE_P(, WeightStoreTest, testing::Bool());

// Looks up COUNT rows of a table, and multiplies by its first USED rows.
constexpr char kTied[] = R"(
!table = tensor<SIZEx67xTYPE>
!x = tensor<COUNTx67xTYPE>
!y = tensor<2xUSEDxf32>
func.func @main(%table: !table, %ids: tensor<COUNTx1xi32>) -> (!x, !y) {
  %x = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1, 67>,
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
                                            start_index_map = [0], index_vector_dim = 1>}
      : (!table, tensor<COUNTx1xi32>) -> !x
  %two = stablehlo.slice %x [0:2, 0:67] : (!x) -> tensor<2x67xTYPE>
  %fixed = stablehlo.slice %table [23:25, 0:67] : (!table) -> tensor<2x67xTYPE>
  %sum = stablehlo.add %two, %fixed : tensor<2x67xTYPE>
  %used = stablehlo.slice %table [0:USED, 0:67] : (!table) -> tensor<USEDx67xTYPE>
  %y = stablehlo.dot_general %sum, %used, contracting_dims = [1] x [1]
      : (tensor<2x67xTYPE>, tensor<USEDx67xTYPE>) -> !y
  return %x, %y : !x, !y
})";

TEST(TiedTableTest, IsHeldOnceIfItIsLargeAllPackedAndLittleRead) {
  struct Case {
    const char* type;
    int size, used, count, forms;
  };
  for (const Case& c : {Case{"f32", 4001, 4001, 70, 1},
                        {"bf16", 8003, 8003, 70, 1},
                        {"f32", 4001, 4000, 70, 2},
                        {"f32", 4001, 4001, 2000, 2},
                        {"f32", 401, 401, 70, 2}}) {
    const std::string text = absl::StrReplaceAll(kTied, {{"TYPE", c.type},
                                                         {"SIZE", std::to_string(c.size)},
                                                         {"USED", std::to_string(c.used)},
                                                         {"COUNT", std::to_string(c.count)}});
    SCOPED_TRACE(text);
    Compilation compilation = Compile(text, "arg0");
    const std::vector<Tensor> arguments = Arguments(compilation.signature());
    // The last rows fill no whole panel.
    for (int i = 0; i < c.count; ++i) arguments[1].Set(i, c.size - 1 - i * i % c.size);
    const Model model = Must(Must(compilation.Load()).BindWeightBuffers([&](int) {
      return Buffer{arguments[0].data()};
    }));
    EXPECT_TRUE(Values(Must(model.Run({&arguments[1], 1}))) ==
                Values(Must(compilation.Evaluate(arguments))));
    EXPECT_EQ(Stored(), c.forms);
  }
}

}  // namespace
}  // namespace gemmsmith
