#include "compiler/backends/cpu/microkernels/microkernels.h"

#include <type_traits>

#include "absl/strings/str_format.h"
#include "base/fingerprint.h"
#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/tile_function.h"
#include "runtime/cpu/routines/matrix.h"

namespace gemmsmith {

template <typename Spec, typename Emit>
std::string Microkernels::Add(const std::string& name, const Spec& spec, Emit emit) {
  std::string symbol = name + "_" + Fingerprint(spec.SerializeAsString(), vector_bytes_);
  sources_.push_back(
      {symbol, [=, bytes = vector_bytes_](const mlir::ModuleOp& module) {
         if constexpr (!std::is_void_v<decltype(emit(module, symbol, spec, bytes))>) {
           return emit(module, symbol, spec, bytes);
         } else {
           emit(module, symbol, spec, bytes);
           return absl::OkStatus();
         }
       }});
  return symbol;
}

std::string Microkernels::Add(const proto::TileKernelSpec& tile) {
  return Add(absl::StrFormat("%s_%dx%d%s%s", tile.dot_product() ? "dot" : "tile", tile.rows(),
                             tile.columns(), tile.rescales() ? "_rescale" : "",
                             tile.exponentiates() ? "_exp" : ""),
             tile, EmitTileKernel);
}

std::string Microkernels::Add(const proto::IntegerRowsKernelSpec& rows) {
  return Add("integer_rows", rows, EmitIntegerRowsKernel);
}

std::string Microkernels::Add(const proto::SoftmaxKernelSpec& softmax) {
  return Add("softmax", softmax, EmitSoftmaxKernel);
}

std::string Microkernels::Add(const proto::PanelKernelSpec& panel) {
  return Add("panel", panel, EmitPanelKernel);
}

std::string Microkernels::Add(const proto::WinogradKernelSpec& transform) {
  return Add("winograd", transform, EmitWinogradKernel);
}

std::string Microkernels::Add(const proto::DirectKernelSpec& direct) {
  return Add("direct", direct, EmitDirectKernel);
}

std::string Microkernels::Add(const proto::PeakKernelSpec& peak) {
  return Add("peak", peak, EmitPeakKernel);
}

proto::ElementwisePlan Microkernels::Add(proto::ScalarFunction function) {
  proto::ElementwisePlan plan;
  for (proto::MatrixLayout& input : *function.mutable_inputs()) {
    *plan.add_inputs() = Matrix(input).ToProto();
    // Row strides are arguments, so functions that differ only in them share their code.
    input = Matrix(input.type(), /*row_stride=*/0, input.column_stride()).ToProto();
  }
  plan.set_kernel(Add("elementwise", function, EmitTileFunction));
  return plan;
}

}  // namespace gemmsmith
