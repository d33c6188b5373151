#include "tools/autotune/peak.h"

#include <algorithm>
#include <map>
#include <string>

#include "base/status_macros.h"
#include "runtime/roofline.h"

namespace gemmsmith {

absl::StatusOr<proto::DevicePeak> MeasurePeak(const CodegenBackend& backend,
                                              std::span<const ElementType> types) {
  proto::DevicePeak peak;
  peak.set_version(kPeakVersion);
  *peak.mutable_target() = backend.description();
  std::map<std::string, double> measured;  // Several types may have one probe.
  for (const ElementType type : types) {
    if (type == proto::F64 && backend.capabilities().lacks_f64 && types.size() > 1) continue;
    GS_ASSIGN_OR_RETURN(const proto::PeakProbe probe, backend.CompilePeakProbe(type));
    double& flops = measured[probe.SerializeAsString()];
    if (flops == 0) {
      GS_ASSIGN_OR_RETURN(flops, MeasureFlops(*backend.device(), probe));
    }
    proto::DevicePeak::Compute& compute = *peak.add_compute();
    compute.set_type(type);
    compute.set_flops_per_second(flops);
  }
  GS_ASSIGN_OR_RETURN(const double bandwidth, MeasureBandwidth(*backend.device()));
  peak.set_bytes_per_second(bandwidth);
  return peak;
}

Roofline RooflineOf(const proto::DevicePeak& peak, ElementType type) {
  const auto compute = std::ranges::find(peak.compute(), type, &proto::DevicePeak::Compute::type);
  return {compute == peak.compute().end() ? 0 : compute->flops_per_second(),
          peak.bytes_per_second()};
}

}  // namespace gemmsmith
