#include "compiler/upgrade.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/cpu_backend.h"
#include "compiler/backends/cuda/cuda_backend.h"
#include "compiler/lowering/program_builder.h"
#include "proto/executable_v1.pb.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/saved/format.h"

namespace gemmsmith {
namespace {

absl::Status Require(bool condition) {
  return condition ? absl::OkStatus() : absl::DataLossError("its program is malformed");
}

// For the device that the file was compiled for, whatever this machine has.
absl::StatusOr<std::unique_ptr<CodegenBackend>> BackendFor(const proto::TargetDescription& target,
                                                           const proto::ExecutableV1::Cpu& old) {
  if (target.kind() == "cuda") return CreateAbsentCudaBackend(target.architecture());
  const std::map<std::string, std::string> levels = {{"x86-64", "x86-64"},
                                                     {"x86-64-avx2", "x86-64-v3"},
                                                     {"x86-64-avx512", "x86-64-v4"},
                                                     {"arm64-neon", "arm64"}};
  GS_RETURN_IF_ERROR(Require(levels.contains(target.architecture()) && old.vector_bytes() >= 16));
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Device> host, CreateCpuDevice(/*threads=*/1));
  return CreateCpuBackend(host, {.features = {levels.at(target.architecture())},
                                 .vector_bytes = old.vector_bytes(),
                                 .vector_registers = old.vector_registers(),
                                 .l1_bytes = old.l1_bytes(),
                                 .l2_bytes = old.l2_bytes()});
}

// Each of SSE4a's four instructions is a prefix of 66, F2 or F3, perhaps REX, and then 0F and one
// of 2B, 78 and 79. Other bytes may look the same, which only keeps a needless requirement.
bool MayUseSse4a(absl::string_view code) {
  for (size_t i = 2; i + 1 < code.size(); ++i) {
    if (code[i] != 0x0F || !absl::StrContains("\x2B\x78\x79", code[i + 1])) continue;
    const bool has_rex = (code[i - 1] & 0xF0) == 0x40;
    if (absl::StrContains("\x66\xF2\xF3", code[i - 1 - has_rex])) return true;
  }
  return false;
}

// A fusion's code cannot be made again, and may use whatever its compiler's processor had. SSE4a is
// all that keeps a file made on today's AMD processors from Intel's, and LLVM seldom uses it.
void RequireOldFeatures(const proto::ExecutableV1& old, proto::KernelModule& module) {
  for (const std::string& feature : old.cpu_features()) {
    if (feature == "sse4a" && !MayUseSse4a(module.code())) continue;
    module.add_cpu_features(feature == "avx10" ? "avx10.1" : feature == "apx" ? "apxf" : feature);
  }
}

// Version 1 had one entry, and planned its routines as it loaded. They are planned here instead,
// with new kernels.
absl::StatusOr<proto::Executable> FromVersion1(const ExecutableParts& parts) {
  GS_ASSIGN_OR_RETURN(proto::Executable source, ParseExecutable(parts));
  source.DiscardUnknownFields();
  proto::ExecutableV1 old;
  GS_RETURN_IF_ERROR(
      Require(old.ParseFromArray(parts.message.data(), static_cast<int>(parts.message.size())) &&
              old.stages_size() == proto::Stage_ARRAYSIZE));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<CodegenBackend> backend,
                      BackendFor(source.target(), old.cpu()));
  ProgramBuilder builder(*backend);
  proto::Executable& program = builder.program();
  program.mutable_target()->Swap(source.mutable_target());
  program.mutable_constants()->swap(*source.mutable_constants());
  program.mutable_kernels()->Swap(source.mutable_kernels());
  for (proto::KernelModule& module : *source.mutable_modules()) {
    RequireOldFeatures(old, module);
    builder.AddModule(std::move(module));
  }
  for (int i = 0; i < source.routines_size(); ++i) {
    GS_ASSIGN_OR_RETURN(const int number, builder.AddRoutine(source.routines(i).problem(),
                                                             source.routines(i).algorithm()));
    GS_RETURN_IF_ERROR(
        Require(number == i && std::ranges::equal(program.routines(i).plan().packed(),
                                                  old.routines(i).packed_bytes(), {},
                                                  &proto::PackedOperand::bytes)));
  }

  proto::Entry& entry = *program.add_entries();
  entry.set_name("main");
  entry.mutable_arguments()->Swap(old.mutable_arguments());
  entry.mutable_results()->Swap(old.mutable_results());
  entry.mutable_stages()->Swap(old.mutable_stages());
  entry.add_prepared()->set_bytes(entry.stages(proto::WEIGHT_STAGE).kept_bytes());
  for (proto::StageProgram& stage : *entry.mutable_stages()) {
    const int64_t arena_end = AlignBuffer(stage.arena_bytes());
    const auto migrate = [&](proto::Thunk& thunk) {
      for (proto::Slice& slice : *thunk.mutable_buffers()) {
        if (slice.space() == proto::Slice::KEPT && slice.index() == proto::WEIGHT_STAGE)
          slice.set_space(proto::Slice::PREPARED);
      }
      if (!thunk.has_routine() || thunk.routine() < 0 || thunk.routine() >= old.routines_size() ||
          thunk.buffers().empty())
        return;
      // A workspace that has outgrown its place moves to the end of the arena.
      const int64_t workspace = program.routines(thunk.routine()).plan().workspace_bytes();
      if (workspace <= old.routines(thunk.routine()).workspace_bytes()) return;
      thunk.mutable_buffers()->rbegin()->set_offset(arena_end);
      stage.set_arena_bytes(std::max(stage.arena_bytes(), arena_end + workspace));
    };
    for (proto::Thunk& thunk : *stage.mutable_body()->mutable_thunks())
      ForEachThunk(thunk, migrate);
  }
  return builder.Finish();
}

}  // namespace

absl::StatusOr<std::string> UpgradeExecutable(absl::string_view bytes, const std::string& name) {
  const absl::StatusOr<ExecutableParts> parts = SplitExecutable(bytes);
  if (!parts.ok())
    return absl::Status(parts.status().code(),
                        absl::StrFormat("'%s' %s", name, parts.status().message()));
  if (parts->version == kExecutableVersion) return std::string(bytes);
  absl::StatusOr<proto::Executable> program = FromVersion1(*parts);
  if (program.ok()) return SerializeExecutable(*std::move(program));
  return ErrorAt(absl::StrFormat("cannot upgrade '%s'", name), program.status());
}

}  // namespace gemmsmith
