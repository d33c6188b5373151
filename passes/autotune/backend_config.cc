#include "passes/autotune/backend_config.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "base/proto_text.h"
#include "mlir/IR/Builders.h"

namespace gemmsmith {
namespace {

constexpr int kConfigVersion = 1;
constexpr int kModuleVersion = 1;

constexpr llvm::StringLiteral kConfigName = "backend_config";
constexpr llvm::StringLiteral kVersionName = "gemmsmith.version";
constexpr llvm::StringLiteral kTargetName = "gemmsmith.target";

void SetText(mlir::Operation* op, llvm::StringRef name, const google::protobuf::Message& message) {
  op->setAttr(name, mlir::StringAttr::get(op->getContext(), ToOneLine(message)));
}

absl::Status ParseAttribute(mlir::Operation* op, llvm::StringRef name,
                            google::protobuf::Message& message) {
  const auto text = op->getAttrOfType<mlir::StringAttr>(name);
  if (!text) return absl::InvalidArgumentError(absl::StrCat(name.str(), " is not a string"));
  const absl::Status status = ParseProtoText(text.str(), message);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat(name.str(), " does not parse: ", status.message()));
}

}  // namespace

absl::StatusOr<proto::GemmBackendConfig> ReadBackendConfig(mlir::Operation* op) {
  if (!op->getAttr(kConfigName)) return absl::NotFoundError("the op has no backend_config");
  proto::GemmBackendConfig config;
  if (absl::Status status = ParseAttribute(op, kConfigName, config); !status.ok()) return status;
  if (config.version() != kConfigVersion) {
    return absl::InvalidArgumentError(absl::StrCat("backend_config has version ", config.version(),
                                                   ", and this build reads version ",
                                                   kConfigVersion));
  }
  if (config.algorithm().device_case() == proto::Algorithm::DEVICE_NOT_SET) {
    return absl::InvalidArgumentError("backend_config names no algorithm");
  }
  return config;
}

void WriteBackendConfig(mlir::Operation* op, proto::GemmBackendConfig config) {
  config.set_version(kConfigVersion);
  SetText(op, kConfigName, config);
}

bool IsAnnotated(mlir::ModuleOp module) { return module->hasAttr(kVersionName); }

absl::StatusOr<proto::TargetDescription> ReadModuleTarget(mlir::ModuleOp module) {
  if (!IsAnnotated(module)) return absl::NotFoundError("the module is not annotated");
  const auto version = module->getAttrOfType<mlir::IntegerAttr>(kVersionName);
  if (!version || version.getValue() != kModuleVersion) {
    return absl::InvalidArgumentError(
        absl::StrCat("this build reads annotated MLIR whose gemmsmith.version is ", kModuleVersion,
                     "; compile the original model again"));
  }
  proto::TargetDescription target;
  if (absl::Status status = ParseAttribute(module, kTargetName, target); !status.ok())
    return status;
  return target;
}

void WriteModuleTarget(mlir::ModuleOp module, const proto::TargetDescription& target) {
  module->setAttr(kVersionName, mlir::Builder(module).getI64IntegerAttr(kModuleVersion));
  SetText(module, kTargetName, target);
}

}  // namespace gemmsmith
