// libFuzzer targets for Gemmsmith's own parsers. `--target=NAME` chooses one; run.sh runs them.

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <random>

#include "compiler/import/errors.h"
#include "compiler/import/import.h"
#include "ir/entry.h"
#include "ir/evaluator/evaluator.h"
#include "ir/ops.h"
#include "ir/types.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "passes/autotune/backend_config.h"
#include "passes/legalize/legalize.h"
#include "runtime/files/tensor_file.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace gemmsmith {
namespace {

using llvm::StringRef;

void Require(bool holds, const llvm::Twine& what) {
  if (holds) return;
  llvm::errs() << "fuzzer: " << what << "\n";
  std::abort();
}

std::string Print(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream);
  return text;
}

// Whether evaluating it is sure to end soon.
bool IsQuick(mlir::ModuleOp module) {
  constexpr int64_t kMaxSize = 2048;
  bool quick = true;
  const auto check = [&](mlir::Value value) {
    int64_t count = 1;
    for (int64_t size : ShapeOf(value)) count *= std::max<int64_t>(size, 1);
    quick &= count <= kMaxSize;
  };
  module.walk([&](mlir::Operation* op) {
    quick &= op->getName().getStringRef() != "stablehlo.while";
    llvm::for_each(op->getResults(), check);
    for (mlir::Region& region : op->getRegions()) llvm::for_each(region.getArguments(), check);
  });
  return quick;
}

// What imports must print as something that imports, legalize to something valid, and evaluate.
void FuzzModel(StringRef bytes) {
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  const auto module = ImportText(*context, bytes.str(), "fuzz");
  if (!module.ok() || IsSymbolic(**module)) return;
  const absl::Status again = ImportText(*context, Print(**module), "printed").status();
  Require(again.ok(), again.ToString());

  const ErrorCollector errors(context.get());
  mlir::PassManager passes(context.get());
  passes.enableVerifier(false);
  passes.addPass(CreateLegalizePass());
  if (failed(passes.run(**module))) return;
  const bool valid = succeeded(mlir::verify(**module));
  Require(valid || StringRef(errors.ToStatus().ToString()).contains("of static shape"),
          errors.ToStatus().ToString());
  if (!valid || !IsQuick(**module)) return;
  std::vector<Tensor> arguments;
  for (mlir::Value argument : EntryFunction(**module).getArguments()) {
    const Tensor& tensor =
        arguments.emplace_back(*Tensor::Allocate(ToTensorSpec(TypeOf(argument))));
    for (int64_t i = 0; i < tensor.spec().elements(); ++i) {
      tensor.Set(i, static_cast<double>(i % 7 - 2));
    }
  }
  const absl::Status evaluated = EvaluateFunction(EntryFunction(**module), arguments).status();
  Require(evaluated.ok() || absl::IsResourceExhausted(evaluated), evaluated.ToString());
}

// The same, for inputs that are mutated as bytes and not as words.
void FuzzBytecode(StringRef bytes) {
  if (bytes.contains("ML\xEFR")) FuzzModel(bytes);
}

// A config that is read must be read again once it has been written.
void FuzzBackendConfig(StringRef bytes) {
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  const mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(context.get()));
  const mlir::StringAttr text = mlir::StringAttr::get(context.get(), bytes);
  WriteModuleTarget(*module, {});
  (*module)->setAttr("gemmsmith.target", text);
  ReadModuleTarget(*module).IgnoreError();

  (*module)->setAttr("backend_config", text);
  const absl::StatusOr<proto::GemmBackendConfig> config = ReadBackendConfig(*module);
  if (!config.ok()) return;
  WriteBackendConfig(*module, *config);
  const absl::Status again = ReadBackendConfig(*module).status();
  Require(again.ok(), again.ToString());
}

// Reads both ends, so that a tensor which reaches outside its file is caught.
void Touch(const Tensor& tensor) {
  if (tensor.spec().elements() == 0) return;
  const volatile double ends = tensor.Get(0) + tensor.Get(tensor.spec().elements() - 1);
  static_cast<void>(ends);
}

void FuzzSafetensors(StringRef bytes) {
  const auto tensors = ParseSafetensors(InputFile::FromBytes(bytes.str()), "fuzzed");
  if (!tensors.ok()) return;
  for (const auto& [name, stored] : *tensors) {
    if (const absl::StatusOr<Tensor> tensor = stored.Read(); tensor.ok()) Touch(*tensor);
  }
}

void FuzzNpy(StringRef bytes) {
  const absl::StatusOr<Tensor> tensor = ParseNpy(InputFile::FromBytes(bytes.str()), "fuzzed");
  if (tensor.ok()) Touch(*tensor);
}

void (*target)(StringRef) = nullptr;

// Changing bytes at random seldom gets past a parser. This changes a number or a word, at one place
// or at all of them, into a telling value or another of its kind from the same text.
std::string MutateToken(StringRef text, std::minstd_rand& random) {
  constexpr std::array<StringRef, 10> kNumbers = {"0",
                                                  "1",
                                                  "2",
                                                  "3",
                                                  "-1",
                                                  "17",
                                                  "2147483648",
                                                  "281474976710656",
                                                  "9223372036854775807",
                                                  "-9223372036854775808"};
  constexpr std::array<StringRef, 8> kTypes = {"i1>",   "i8>",  "ui16>", "i64>",
                                               "bf16>", "f16>", "f32>",  "f64>"};
  std::array<std::vector<StringRef>, 4> kinds;  // Numbers, element types, values and other words.
  for (StringRef rest = text; !rest.empty();) {
    const auto in_word = [](char c) { return llvm::isAlnum(c) || StringRef("%._").contains(c); };
    StringRef token = rest.take_while(llvm::isDigit(rest[0]) ? llvm::isDigit : +in_word);
    if (token.empty() || token[0] == 'x') {
      token = rest.take_front();
    } else if (rest.substr(token.size()).starts_with(">") && !llvm::isDigit(token[0])) {
      kinds[1].push_back(token = rest.take_front(token.size() + 1));
    } else {
      kinds[llvm::isDigit(token[0]) ? 0 : token[0] == '%' ? 2 : 3].push_back(token);
    }
    rest = rest.drop_front(token.size());
  }
  const auto any = [&](llvm::ArrayRef<StringRef> list) { return list[random() % list.size()]; };
  const size_t kind = random() % kinds.size();
  if (kinds[kind].empty()) return text.str();
  const StringRef chosen = any(kinds[kind]);
  const StringRef replacement = any(kind == 0   ? llvm::ArrayRef(kNumbers)
                                    : kind == 1 ? llvm::ArrayRef(kTypes)
                                                : llvm::ArrayRef(kinds[kind]));
  const bool everywhere = random() % 2 == 0;
  std::string mutated = text.str();
  for (StringRef token : llvm::reverse(kinds[kind])) {
    if (everywhere ? token == chosen : token.data() == chosen.data()) {
      mutated.replace(token.data() - text.data(), token.size(), replacement.str());
    }
  }
  return mutated;
}

}  // namespace
}  // namespace gemmsmith

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  for (llvm::StringRef word : llvm::ArrayRef(*words, *count)) {
    if (word == "--target=model") gemmsmith::target = gemmsmith::FuzzModel;
    if (word == "--target=bytecode") gemmsmith::target = gemmsmith::FuzzBytecode;
    if (word == "--target=backend_config") gemmsmith::target = gemmsmith::FuzzBackendConfig;
    if (word == "--target=safetensors") gemmsmith::target = gemmsmith::FuzzSafetensors;
    if (word == "--target=npy") gemmsmith::target = gemmsmith::FuzzNpy;
  }
  gemmsmith::Require(gemmsmith::target != nullptr,
                     "give --target=model, bytecode, backend_config, safetensors or npy");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  gemmsmith::target({data, size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 3 == 0 || gemmsmith::target == gemmsmith::FuzzBytecode)
    return LLVMFuzzerMutate(data, size, max_size);
  std::string text = gemmsmith::MutateToken(llvm::toStringRef(llvm::ArrayRef(data, size)), random);
  // A tensor file's header follows its length, so that must change with it.
  if (gemmsmith::target == gemmsmith::FuzzSafetensors && std::min(text.size(), size) > 8) {
    text[0] = static_cast<char>(text[0] + text.size() - size);
  } else if (gemmsmith::target == gemmsmith::FuzzNpy && std::min(text.size(), size) > 8) {
    text[8] = static_cast<char>(text[8] + text.size() - size);
  }
  return text.copy(reinterpret_cast<char*>(data), max_size);
}
