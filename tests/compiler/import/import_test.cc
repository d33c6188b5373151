#include "compiler/import/import.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "compiler/import/limits.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/entry.h"

namespace gemmsmith {
namespace {

using absl::StrCat;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* kNegate =
    "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n"
    "  %y = stablehlo.negate %x : tensor<2xf32>\n"
    "  return %y : tensor<2xf32>\n"
    "}\n";

// The module as it prints, or the error.
std::string Import(const std::string& text, const std::string& entry = "",
                   const mlir::OpPrintingFlags& flags = {}) {
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  const auto module = ImportText(*context, text, "m.mlir", entry);
  if (!module.ok()) return std::string(module.status().message());
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  (**module)->print(stream, flags);
  return printed;
}

// `body` starts on line 2. $F, $I and $P stand for tensor<2x3xf32>, tensor<i32> and tensor<f32>.
std::string Function(const std::string& body) {
  return absl::StrReplaceAll(
      StrCat("func.func @main(%f: $F, %i: $I, %p: $P) {\n", body, "\nreturn\n}\n"),
      {{"$F", "tensor<2x3xf32>"}, {"$I", "tensor<i32>"}, {"$P", "tensor<f32>"}});
}

std::string Repeat(const std::string& text, int64_t count) {
  std::string all;
  for (int64_t i = 0; i < count; ++i) all += text;
  return all;
}

std::string Widen(const std::string& ascii, int width, bool big_endian) {
  std::string wide(ascii.size() * width, '\0');
  for (size_t i = 0; i < ascii.size(); ++i)
    wide[i * width + (big_endian ? width - 1 : 0)] = ascii[i];
  return wide;
}

TEST(TextTest, ReadsFilesAsPeopleSaveThem) {
  const std::string expected = Import(kNegate);
  ASSERT_THAT(expected, HasSubstr("stablehlo.negate"));
  const std::string windows = absl::StrReplaceAll(kNegate, {{"\n", "\r\n"}});
  for (const std::string& text :
       {windows, absl::StrReplaceAll(kNegate, {{"\n", "\r"}}), "\xEF\xBB\xBF" + windows,
        absl::StrReplaceAll(kNegate, {{" ", "\t"}}), "// größe \"(( loc(\n" + windows + "// end",
        "\xFF\xFE" + Widen(windows, 2, false), "\xFE\xFF" + Widen(windows, 2, true),
        std::string("\xFF\xFE\0\0", 4) + Widen(windows, 4, false)}) {
    EXPECT_EQ(Import(text), expected) << testing::PrintToString(text);
  }
  EXPECT_THAT(Import("\xFF\xFE" + Widen(kNegate, 2, false) + "x"), HasSubstr("Save it as UTF-8"));
  EXPECT_THAT(Import(Widen(kNegate, 2, false)), HasSubstr("no byte-order mark"));
}

TEST(TextTest, LocationsNameArgumentsAndNothingElse) {
  const std::string text = R"mlir(#early = loc("größe['a\22b']")
func.func @main(%a: tensor<f32> {tf.aliasing_output = 0 : i32} loc(#early),
                %b: tensor<f32> loc(#late), %c: tensor<f32> loc("c)"("m.py":1:2)),
                %d: tensor<f32> loc("m.py":3:4), %e: tensor<f32> loc(unknown)) {
  %0 = stablehlo.negate %a : tensor<f32> loc(callsite("f" at
      "m.py":77:1))
  %1 = stablehlo.negate %a : tensor<f32> loc(#late)
  return
}
#late = loc("late"(#early))
)mlir";
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  const auto module = ImportText(*context, text, "m.mlir");
  ASSERT_TRUE(module.ok()) << module.status();
  mlir::func::FuncOp entry = EntryFunction(**module);
  std::vector<std::string> names;
  for (unsigned i = 0; i < entry.getNumArguments(); ++i) {
    auto name = entry.getArgAttrOfType<mlir::StringAttr>(i, "gemmsmith.name");
    names.push_back(name ? name.str() : "none");
  }
  EXPECT_THAT(names, testing::ElementsAre("größe['a\"b']", "late", "c)", "none", "none"));
  EXPECT_TRUE(entry.getArgAttr(0, "tf.aliasing_output"));
  EXPECT_EQ(std::next(entry.front().begin())->getLoc(),
            mlir::FileLineColLoc::get(context.get(), "m.mlir", 7, 8));
}

TEST(TextTest, NamesOtherFormatsAndTheWayOut) {
  using namespace std::string_literals;
  const std::vector<std::pair<std::string, std::string>> files = {
      {"ML\xEFR\rMLIR22.0.0git\0"s, "is cut short or damaged"},
      {"ML\xEFR\x21StableHLO_v9.0.0\0"s, "has a newer version"},
      {"\x08\x0A\x12\x07pytorch\0"s, "is an ONNX file"},
      {"GGUF\x03\0\0\0"s, "is a GGUF file"},
      {"HloModule jit_f, entry_computation_layout={}", "without dialect='hlo'"},
      {"\x02\0\0\0\0\0\0\0{\"a\":"s, "holds tensors"},
      {"PK\x03\x04\0\0"s, "is a binary file"},
      {"", "holds no function"},
      {"module {}", "holds no function"}};
  for (const auto& [bytes, message] : files) {
    EXPECT_THAT(Import(bytes), AllOf(StartsWith("'m.mlir' "), HasSubstr(message)));
  }
}

TEST(TextTest, ReadsResourcesButNotElidedOnes) {
  const std::string text = Function("%0 = stablehlo.constant dense_resource<w> : tensor<2xi16>");
  const auto with_data = [&](const char* hex) {
    return StrCat(text, "{-# dialect_resources: {builtin: {w: \"0x02000000", hex, "\"}} #-}");
  };
  EXPECT_THAT(Import(with_data("0100FFFF")), HasSubstr("dense<[1, -1]>"));
  EXPECT_THAT(Import(with_data("0100")), HasSubstr("needs 4 bytes, but its resource has 2"));
  EXPECT_THAT(Import(text), AllOf(StartsWith("m.mlir:2:6: error:"), HasSubstr("left out")));
}

TEST(TextTest, NamesAMissingFile) {
  const absl::Status status = ReadModel("no/such.mlir").status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("no/such.mlir"));
}

TEST(TextTest, ReadsStandardInputEvenFromASocket) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  ASSERT_EQ(write(ends[1], "text", 4), 4);
  close(ends[1]);
  ASSERT_EQ(dup2(ends[0], STDIN_FILENO), STDIN_FILENO);
  EXPECT_EQ(ReadModel("-").value_or("failed"), "text");
}

TEST(SyntaxTest, CustomCallsMayStandForChloOps) {
  EXPECT_THAT(Import(Function("%0 = stablehlo.custom_call @mhlo.erf(%f) : ($F) -> $F")),
              HasSubstr("chlo.erf %arg0"));
  const std::string top = Function(
      "%0:2 = stablehlo.custom_call @mhlo.topk(%f) {mhlo.attributes = {k = 3, largest = true}} "
      ": ($F) -> ($F, tensor<2x3xi32>)");
  EXPECT_THAT(Import(top), HasSubstr("chlo.top_k(%arg0, k = 3)"));
  EXPECT_THAT(Import(absl::StrReplaceAll(top, {{"true", "false"}})), HasSubstr("unsupported"));
}

TEST(SyntaxTest, OtherSpellingsAreTheSameOps) {
  constexpr char kConvolution[] =
      "%image = stablehlo.reshape %f : ($F) -> tensor<1x3x2xf32>\n"
      "%k = stablehlo.reshape %f : ($F) -> tensor<3x2x1xf32>\n"
      "%0 = stablehlo.convolution(%image, %k) dim_numbers = ";
  constexpr char kGroups[] =
      " {batch_group_count = 1, feature_group_count = 1} "
      ": (tensor<1x3x2xf32>, tensor<3x2x1xf32>) -> tensor<1x1x1xf32>";
  const std::string usual =
      StrCat(kConvolution, "[b, 0, f]x[0, i, o]->[b, 0, f], window = {}", kGroups);
  const std::string constant = "%0 = stablehlo.constant dense<[1, 2]> : tensor<2xi64>";
  const std::string sum =
      "%z = stablehlo.constant dense<0.0> : tensor<f32>\n%0 = stablehlo.reduce(%f init: %z) "
      "applies stablehlo.add across dimensions = [0, 1] : ($F, tensor<f32>) -> tensor<f32>";
  const std::vector<std::pair<std::string, std::string>> pairs = {
      {"%0 = mhlo.add %f, %f : $F", "%0 = stablehlo.add %f, %f : $F"},
      {"%0 = mhlo.erf %f : $F", "%0 = chlo.erf %f : $F -> $F"},
      {"%0 = \"mhlo.reverse\"(%f) <{dimensions = dense<1> : tensor<1xi64>}> : ($F) -> $F",
       "%0 = stablehlo.reverse %f, dims = [1] : $F"},
      {"%0 = \"mhlo.compare\"(%f, %f) {comparison_direction = #mhlo<comparison_direction GT>} "
       ": ($F, $F) -> tensor<2x3xi1>",
       "%0 = stablehlo.compare GT, %f, %f : ($F, $F) -> tensor<2x3xi1>"},
      {absl::StrReplaceAll(sum, {{"stablehlo", "mhlo"}}), sum},
      {absl::StrReplaceAll(constant, {{"stablehlo", "arith"}}), constant},
      {absl::StrReplaceAll(constant, {{"stablehlo", "sdy"}}), constant},
      {absl::StrReplaceAll(usual, {{"{}", "{stride = [1], }"}}), usual},
      {StrCat(usual.substr(0, usual.find("%0 =")),
              "%0 = \"stablehlo.convolution\"(%image, %k) {dimension_numbers = #stablehlo.conv<raw "
              "input_batch_dimension = 0, input_feature_dimension = 2, "
              "input_spatial_dimensions = [1], kernel_input_feature_dimension = 1, "
              "kernel_output_feature_dimension = 2, kernel_spatial_dimensions = [0], "
              "output_batch_dimension = 0, output_feature_dimension = 2, "
              "output_spatial_dimensions = [1]>, ",
              &kGroups[2]),
       usual}};
  for (const auto& [other, plain] : pairs) {
    EXPECT_THAT(Import(Function(plain)), StartsWith("module"));
    EXPECT_EQ(Import(Function(other)), Import(Function(plain)));
  }
}

TEST(BytecodeTest, NoDamagedByteDoesMoreThanFail) {
  for (const char* name : {"layer.mlirbc", "layer_portable.mlirbc", "layer.jaxexport"}) {
    const std::string whole = ReadModel(StrCat("tests/compiler/import/samples/", name)).value();
    ASSERT_THAT(Import(whole), AllOf(HasSubstr("dot_general"), HasSubstr("name = \"weights\"")));
    EXPECT_THAT(Import(whole.substr(0, whole.size() / 2)), HasSubstr("damaged"));
    for (size_t i = 0; i < whole.size(); i += 3) {
      std::string damaged = whole;
      damaged[i] = static_cast<char>(damaged[i] ^ 1 << i % 8);
      EXPECT_THAT(Import(damaged), testing::AnyOf(HasSubstr("func.func"), HasSubstr("m.mlir")));
    }
  }
}

TEST(BytecodeTest, ALocationInPlaceOfAValueIsRefused) {
  EXPECT_THAT(Import(ReadModel("tests/compiler/import/samples/location_as_value.mlirbc").value()),
              HasSubstr("an attribute holds a location"));
}

TEST(SyntaxTest, RealModelsSurviveBothPrintedForms) {
  int checked = 0;
  for (const char* path :
       {"tests/models/flax_bart_generate_beam.mlir", "tests/models/flax_sd_unet.mlir",
        "tests/semantics/cases/indexing.mlir", "tests/semantics/cases/elementwise.mlir",
        "tests/semantics/cases/reductions.mlir", "tests/semantics/cases/control_flow.mlir"}) {
    const absl::StatusOr<std::string> file = ReadModel(path);
    ASSERT_TRUE(file.ok()) << file.status();
    for (absl::string_view text : absl::StrSplit(*file, "// -----\n")) {
      const std::string pretty = Import(Import(std::string(text)));
      ASSERT_THAT(pretty, StartsWith("module"));
      EXPECT_EQ(Import(pretty), pretty);
      EXPECT_EQ(Import(Import(pretty, "", mlir::OpPrintingFlags().printGenericOpForm())), pretty);
      ++checked;
    }
  }
  EXPECT_GT(checked, 40);
}

TEST(EntryTest, ChoosesAFunctionAndIgnoresWhatItNeverCalls) {
  const std::string text = absl::StrReplaceAll(kNegate, {{"@main", "@\"größe\""}}) +
                           "func.func @other(%x: tensor<?xf32>) { return }";
  EXPECT_THAT(Import(text), HasSubstr("choose one with --entry: größe, other"));
  EXPECT_THAT(Import(text, "größe"), AllOf(HasSubstr("negate"), Not(HasSubstr("other"))));
  EXPECT_THAT(Import(text, "@other"), AllOf(HasSubstr("@other"), Not(HasSubstr("negate"))));
  EXPECT_THAT(Import(kNegate, "absent"), HasSubstr("has no function @absent"));
  EXPECT_THAT(Import("func.func private @main()"), HasSubstr("has no body"));
}

TEST(EntryTest, FlattensTuples) {
  EXPECT_THAT(Import(R"(!t = tuple<tensor<f32>, tuple<tensor<i1>, tuple<>>>
                        func.func @main(%t: !t, %n: tensor<i8> loc("n")) -> !t { return %t : !t })"),
              HasSubstr("(%arg0: tensor<f32>, %arg1: tensor<i1>, %arg2: tensor<i8> "
                        "{gemmsmith.name = \"n\"}) -> (tensor<f32>, tensor<i1>)"));
}

void ExpectErrors(const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(Import(Function(body)), AllOf(StartsWith("m.mlir:2:"), HasSubstr(message))) << body;
  }
}

TEST(RefusalTest, NamesWhatIsOutOfScope) {
  ExpectErrors({
      {"%0 = stablehlo.ad %f, %f : $F", "'stablehlo.ad': check its spelling"},
      {"%0 = stablehlo.cholesky %f, lower = true : $F", "needs square floating-point matrices"},
      {"%0 = chlo.bessel_i1e %f : $F -> $F", "'chlo.bessel_i1e'"},
      {"%0 = chlo.broadcast_next_after %f, %f : ($F, $F) -> $F", "'chlo.next_after'"},
      {"%0 = stablehlo.fft %f, type = FFT, length = [3] : ($F) -> $F", "complex numbers"},
      {"%0 = \"stablehlo.all_reduce\"(%f) : ($F) -> $F", "one device"},
      {"%0 = \"stablehlo.select_and_scatter\"(%f) : ($F) -> $F", "forward pass"},
      {"%0 = \"stablehlo.rng_bit_generator\"(%f) : ($F) -> $F", "threefry"},
      {"%0 = mhlo.add_dependency %f, %f : $F", "unknown or unsupported op"},
      {"%0 = arith.addf %f, %f : $F", "only StableHLO and CHLO"},
      {"%0 = torch.aten.relu %f : $F", "only StableHLO and CHLO"},
      {"stablehlo.custom_call @mine(%f) : ($F) -> ()", "custom call @mine"},
      {"stablehlo.custom_call @xla_python_cpu_callback() : () -> ()", "Remove callbacks"},
      {"%0 = stablehlo.convert %f : ($F) -> tensor<2x3xcomplex<f32>>", "complex numbers"},
      {"%0 = stablehlo.convert %f : ($F) -> tensor<2x3x!quant.any<i8:f32>>", "only uniform"},
      {"%0 = stablehlo.convert %f : ($F) -> tensor<2x3xi4> "
       "%1 = stablehlo.popcnt %0 : tensor<2x3xi4>",
       "width of its elements"},
      {"%0 = stablehlo.convert %f : ($F) -> tensor<2x3xf8E4M3FN>", "elements must be"},
      {"%0 = stablehlo.convert %f : ($F) -> tensor<?x4xf32>", "the sizes [2, 3]"},
      {"%0 = stablehlo.convert %f : ($F) -> tensor<*xf32>", "ranks must be known"},
      {"%0 = stablehlo.custom_call @t() : () -> !stablehlo.token", "Remove callbacks"},
      {"%0 = stablehlo.abs %f {m = affine_map<(d) -> (d)>} : $F", "lowered past StableHLO"},
  });
}

TEST(RefusalTest, SaysWhatAnInvalidOpHasAndNeeds) {
  ExpectErrors({
      {"%0 = stablehlo.add %f %f : $F", "error: "},
      {"%0 = stablehlo.add %f, %g : $F", "undeclared SSA value"},
      {"%0 = stablehlo.add %f, %f #2147483648 : $F", "%f has no result #2147483648"},
      {"%0 = stablehlo.optimization_barrier %0 : $F", "does not dominate"},
      {"%0 = stablehlo.and %f, %f : $F", "not defined for elements of 'f32'"},
      {"%0 = stablehlo.reshape %f : ($F) -> tensor<5xf32>", "cannot turn 6 elements into 5"},
      {"%0 = stablehlo.transpose %f, dims = [0, 0] : ($F) -> $F", "distinct dimensions"},
      {"%0 = stablehlo.slice %f [0:2, 1:4] : ($F) -> $F", "range 1:4:1 for a dimension of size 3"},
      {"%0 = stablehlo.iota dim = 2 : $F", "rank-2"},
      {"%0 = stablehlo.dynamic_slice %f, %i, sizes = [2, 3] : ($F, $I) -> $F", "1 start indices"},
      {"%0 = stablehlo.dot_general %f, %f, contracting_dims = [1] x [0] : ($F, $F) -> $F",
       "sizes [3] with dimensions of sizes [2]"},
      {"%0 = stablehlo.dot %p, %p : ($P, $P) -> $P", "distinct dimensions"},
      {"%0 = stablehlo.pad %f, %p, low = [0, 1], high = [0, 0], interior = [0, 0] : ($F, $P) -> $F",
       "needs shape [2, 4]"},
      {"%0 = \"stablehlo.if\"(%i) ({}, {}) : ($I) -> $F", "a tensor<i1>"},
      {"%0 = stablehlo.composite \"c\" %f {decomposition = @none} : ($F) -> $F", "'none'"},
      {"%0:2 = stablehlo.custom_call @Eigh(%f) : ($F) -> ($F, $F)", "square matrices"},
      {"func.func @inner() { return }", "misplaced"},
  });
}

// @f0 calls @f1 `calls` times, and so on down to a function with one op.
std::string CallChain(int length, int calls) {
  std::string text = "func.func @main() { call @f0() : () -> () return }\n";
  for (int i = 0; i < length; ++i) {
    absl::StrAppend(&text, "func.func private @f", i, "() { ",
                    Repeat(StrCat("call @f", i + 1, "() : () -> () "), calls), "return }\n");
  }
  return StrCat(text, "func.func private @f", length, "() { return }\n");
}

TEST(LimitTest, Calls) {
  EXPECT_THAT(Import(CallChain(kMaxNesting - 5, 1)), StartsWith("module"));
  EXPECT_THAT(Import(CallChain(10 * kMaxNesting, 1)), HasSubstr("nested deeper"));
  EXPECT_THAT(Import(CallChain(100, 2)), HasSubstr("with calls inlined"));
  EXPECT_THAT(Import(absl::StrReplaceAll(CallChain(3, 1), {{"call @f3", "call @f1"}})),
              HasSubstr("recursion is not supported"));
}

TEST(LimitTest, Nesting) {
  EXPECT_THAT(Import(Function("%0 = stablehlo.constant dense<" + Repeat("[", 100000))),
              AllOf(StartsWith("m.mlir:2:"), HasSubstr("nested deeper")));
  const auto aliases = [](int count, const char* second) {
    std::string text = "!t0 = tensor<f32>\n";
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&text, "!t", i + 1, " =\n tuple\n<!t", i, second,
                      *second != 0 ? StrCat(i) : "", ">\n");
    }
    return text + kNegate;
  };
  EXPECT_THAT(Import(aliases(10, ", !t")), StartsWith("module"));
  EXPECT_THAT(Import(aliases(60, ", !t")), HasSubstr("aliases expand"));
  EXPECT_THAT(Import(aliases(1000, "")), HasSubstr("nested deeper"));
}

TEST(LimitTest, Shapes) {
  const auto iota = [](const std::string& shape) {
    return Import(Function("%0 = stablehlo.iota dim = 0 : tensor<" + shape + "f32>"));
  };
  EXPECT_THAT(iota(Repeat("1x", kMaxRank)), StartsWith("module"));
  EXPECT_THAT(iota(Repeat("1x", kMaxRank + 1)), HasSubstr("rank is past the limit"));
  EXPECT_THAT(iota("4294967296x4294967296x"), HasSubstr("past the limit of"));
  EXPECT_THAT(iota("0x4294967296x4294967296x"), HasSubstr("past the limit of"));
}

TEST(LimitTest, Size) {
  EXPECT_THAT(Import(Repeat("%a=", kMaxOps + 1)), HasSubstr("more than the limit of 1000000 ops"));
  const std::string path = testing::TempDir() + "/sparse.mlir";
  std::ofstream(path).close();
  std::filesystem::resize_file(path, kMaxModelBytes + 1);
  EXPECT_THAT(std::string(ReadModel(path).status().message()), HasSubstr("Pass the weights"));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace gemmsmith
