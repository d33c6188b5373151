// Every elementwise op, on the values where implementations tend to differ.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "gtest/gtest.h"
#include "tests/compiler/codegen/harness.h"

namespace gemmsmith {
namespace {

// A function of %a, %b and %c, which returns every value that is added to it.
class Function {
 public:
  explicit Function(const std::string& element) : type_(TensorOf(element)) {}

  static std::string TensorOf(absl::string_view element) {
    return absl::StrCat("tensor<", kEdgePairs, "x", element, ">");
  }

  // In `op`, $0 is the arguments' type and $1 the result's.
  std::string Add(const std::string& op, const std::string& result = "") {
    types_.push_back(result.empty() ? type_ : result);
    names_.push_back(absl::StrCat("%v", names_.size()));
    absl::StrAppend(&body_, names_.back(), " = ", absl::Substitute(op, type_, types_.back()), "\n");
    return names_.back();
  }

  void AddEach(absl::string_view names, absl::string_view prefix, absl::string_view suffix) {
    for (absl::string_view name : absl::StrSplit(names, ' '))
      Add(absl::StrCat(prefix, name, suffix));
  }

  void AddComparisons(absl::string_view order) {
    for (const char* direction : {"EQ", "NE", "LT", "LE", "GT", "GE"}) {
      Add(absl::StrCat("stablehlo.compare ", direction, ", %a, %b", order, " : ($0, $0) -> $1"),
          TensorOf("i1"));
    }
  }

  void Check() const {
    ExpectKernelsAgreeWithEvaluator(
        absl::Substitute("func.func @main(%a: $0, %b: $0, %c: $0) -> ($1) {\n$2 return $3 : $1\n}",
                         type_, absl::StrJoin(types_, ", "), body_, absl::StrJoin(names_, ", ")),
        Inputs::kEdges);
  }

 private:
  std::string type_;
  std::string body_;
  std::vector<std::string> names_;
  std::vector<std::string> types_;
};

const std::vector<std::string> kTypes = {"i1",  "i8",   "ui8", "i16",  "ui16", "i32", "ui32",
                                         "i64", "ui64", "f16", "bf16", "f32",  "f64"};

bool IsFloatName(const std::string& type) { return type.find('f') != std::string::npos; }

class ElementwiseTest : public testing::TestWithParam<std::string> {};

TEST_P(ElementwiseTest, Arithmetic) {
  Function function(GetParam());
  function.AddEach("add multiply maximum minimum", "stablehlo.", " %a, %b : $0");
  function.Add("stablehlo.clamp %a, %b, %c : $0");
  function.AddComparisons("");
  if (GetParam() != "i1") {
    function.AddEach("subtract divide remainder power", "stablehlo.", " %a, %b : $0");
    function.AddEach("abs negate sign", "stablehlo.", " %a : $0");
  }
  if (IsFloatName(GetParam())) {
    function.AddComparisons(", TOTALORDER");
    function.AddEach("ceil floor round_nearest_afz round_nearest_even sqrt rsqrt", "stablehlo.",
                     " %a : $0");
    function.Add("stablehlo.is_finite %a : ($0) -> $1", Function::TensorOf("i1"));
    function.AddEach("e5m2 e4m3 e8m7 e2m0 e11m52",
                     "stablehlo.reduce_precision %a, format = ", " : $0");
  } else {
    function.AddEach("and or xor", "stablehlo.", " %a, %b : $0");
    function.Add("stablehlo.not %a : $0");
  }
  if (!IsFloatName(GetParam()) && GetParam() != "i1") {
    function.AddEach("left right_arithmetic right_logical", "stablehlo.shift_", " %a, %b : $0");
    function.AddEach("popcnt count_leading_zeros", "stablehlo.", " %a : $0");
  }
  function.Check();
}

TEST_P(ElementwiseTest, Conversions) {
  Function function(GetParam());
  for (const std::string& type : kTypes) {
    function.Add("stablehlo.convert %a : ($0) -> $1", Function::TensorOf(type));
  }
  const std::string same_width = "i" + GetParam().substr(GetParam().find_first_of("1368"));
  function.Add("stablehlo.bitcast_convert %a : ($0) -> $1", Function::TensorOf(same_width));
  function.Check();
}

INSTANTIATE_TEST_SUITE_P(, ElementwiseTest, testing::ValuesIn(kTypes),
                         [](const auto& info) { return info.param; });

// MathTest has their accuracy. This shows that each op reaches the right one.
TEST(FloatOpsTest, Functions) {
  Function function("f32");
  function.AddEach(
      "cbrt cosine exponential exponential_minus_one log log_plus_one logistic sine tan tanh",
      "stablehlo.", " %a : $0");
  function.AddEach("acos acosh asin asinh atan atanh cosh erf erf_inv erfc sinh square", "chlo.",
                   " %a : $0 -> $0");
  function.Add("stablehlo.atan2 %a, %b : $0");
  for (const char* exponent : {"-1.0", "-0.5", "0.5", "1.0", "2.0", "3.0", "4.0"}) {
    const std::string constant =
        function.Add(absl::StrCat("stablehlo.constant dense<", exponent, "> : $0"));
    function.Add(absl::StrCat("stablehlo.power %a, ", constant, " : $0"));
  }
  function.Check();
}

}  // namespace
}  // namespace gemmsmith
