#include "compiler/kernels/cpu/jit.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/TargetSelect.h"

namespace gemmsmith {
namespace {

absl::Status ToStatus(llvm::Error error) {
  if (!error) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("cannot load generated code: ", llvm::toString(std::move(error))));
}

}  // namespace

Jit::Jit(std::unique_ptr<llvm::orc::LLJIT> jit) : jit_(std::move(jit)) {}
Jit::~Jit() = default;

absl::StatusOr<std::unique_ptr<Jit>> Jit::Create() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  // The objects have no constructors or unwind tables, so they need no platform support.
  auto jit = llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create();
  if (!jit) return ToStatus(jit.takeError());
  return std::unique_ptr<Jit>(new Jit(std::move(*jit)));
}

absl::Status Jit::Add(absl::string_view object) {
  const llvm::StringRef bytes(object.data(), object.size());
  llvm::orc::JITDylib& library = jit_->getMainJITDylib();
  return ToStatus(jit_->addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(bytes)));
}

absl::StatusOr<void*> Jit::Find(absl::string_view symbol) {
  auto address = jit_->lookup(llvm::StringRef(symbol.data(), symbol.size()));
  if (!address) return ToStatus(address.takeError());
  return address->toPtr<void*>();
}

}  // namespace gemmsmith
