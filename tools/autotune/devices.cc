// The command that lists the devices.

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compiler/backends/backends.h"
#include "passes/autotune/results.h"
#include "runtime/opencl/api.h"
#include "tools/autotune/commands.h"

namespace gemmsmith {

absl::Status Devices(const CommandLine& /*line*/, Console& console) {
  std::string text;
  const auto list = [&](const std::string& name) {
    const auto backend = OpenBackend({.name = name});
    if (backend.ok())
      absl::StrAppend(&text, name, ": ", DescribeTarget((*backend)->description()), "\n");
    return backend.status();
  };
  if (const absl::Status status = list("cpu"); !status.ok()) return status;
  const absl::Status first_gpu = list("cuda:0");
  if (!first_gpu.ok()) console.Note(absl::StrCat("cuda: ", first_gpu.message()));
  for (int ordinal = 1; first_gpu.ok() && list(absl::StrCat("cuda:", ordinal)).ok();) ++ordinal;

  const auto devices = opencl::ListDevices();
  if (!devices.ok()) console.Note(absl::StrCat("opencl: ", devices.status().message()));
  for (size_t i = 0; devices.ok() && i < devices->size(); ++i) {
    const opencl::DeviceInfo& x = (*devices)[i];
    absl::StrAppendFormat(&text,
                          "opencl:%d: %s (%s), %s\n  %d compute units, work-groups of %d, %d bytes "
                          "of local memory, %d MiB of memory\n"
                          "  vectors of %d floats, %s f64, subnormals %s\n",
                          i, x.name, x.is_gpu ? "a GPU" : "no GPU", x.driver, x.compute_units,
                          x.work_group_size, x.local_bytes, x.memory_bytes >> 20, x.vector_lanes,
                          x.has_f64 ? "with" : "no", x.has_subnormals ? "kept" : "flushed");
  }
  return Print(text);
}

}  // namespace gemmsmith
