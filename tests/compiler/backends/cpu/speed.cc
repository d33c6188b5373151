// Times the CPU's routines against the measured peak, with no model around them.
//
//   speed [--threads=N] [--candidates | --exhaustive] [PROBLEM [CHANGE...]]...
//
// A problem is "MxNxK" for a GEMM or "HEADSxQUERIESxKEYSxSIZE" for attention, with any of:
//   :w     B is a weight          :cold  B, or K and V, come from memory on each run
//   :nt    B is stored N x K      :bf16, :f16  B, or all of attention, has that type
//   :i8, :i4  B is a weight of codes, by channel or in groups of 32    :q  A is quantised
//   :exact    A and B are i8, and D is i32
//   :mask  a mask is added        :h     heads are interleaved, as a projection writes them
// A change is a CpuAlgorithm as text, which is merged into the default and timed beside it.
// Each time is also given as a share of the best peak that was measured between its rounds.

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "google/protobuf/text_format.h"
#include "ir/problem_info.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/host.h"
#include "runtime/roofline.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

constexpr double kSecondsEach = 0.15;
constexpr double kSampleSeconds = 2e-3;

absl::StatusOr<proto::Problem> ParseProblem(const std::string& text) {
  const auto has = [&](const std::string& word) {
    return absl::StrContains(text + ":", ":" + word + ":");
  };
  const std::string shape = text.substr(0, text.find(':'));
  std::vector<int64_t> sizes;
  for (absl::string_view size : absl::StrSplit(shape, 'x')) {
    if (!absl::SimpleAtoi(size, &sizes.emplace_back())) sizes.clear();
  }
  const ElementType type = has("bf16") ? proto::BF16 : has("f16") ? proto::F16 : proto::F32;
  proto::Problem problem;
  if (sizes.size() == 3) {
    problem = DenseGemm(sizes[0], sizes[1], sizes[2], has("w"));
    proto::GemmProblem& p = *problem.mutable_gemm();
    p.mutable_b()->set_type(type);
    if (has("nt")) {
      p.mutable_b()->set_row_stride(1);
      p.mutable_b()->set_column_stride(p.k());
    }
    if (has("exact")) {
      p.mutable_a()->set_type(proto::I8);
      p.mutable_b()->set_type(proto::I8);
      p.mutable_d()->set_type(proto::I32);
    } else if (has("i8") || has("i4")) {
      EncodeWeight(p, has("i8") ? 8 : 4, has("i8") ? p.k() : 32, has("q"));
    }
    return problem;
  }
  if (sizes.size() != 4) return absl::InvalidArgumentError("cannot read the problem " + text);
  problem = DenseAttention(type, sizes[1], sizes[2], sizes[3], sizes[3], has("mask"));
  proto::AttentionProblem& p = *problem.mutable_attention();
  p.set_batch(0, sizes[0]);
  if (has("mask")) p.mutable_score()->mutable_inputs(0)->set_batch_strides(0, 0);
  for (proto::MatrixLayout* layout : {p.mutable_q(), p.mutable_k(), p.mutable_v(), p.mutable_o()}) {
    if (!has("h")) break;
    layout->set_batch_strides(0, sizes[3]);
    layout->set_row_stride(sizes[0] * sizes[3]);
  }
  return problem;
}

// A cold operand has copies that take turns, and outgrow the caches.
struct Buffer {
  std::shared_ptr<void> memory;
  int64_t step = 0;
  int64_t copies = 1;
  char* at(int64_t turn) const { return static_cast<char*>(memory.get()) + turn % copies * step; }
};

absl::StatusOr<Buffer> Allocate(int64_t bytes, bool cold) {
  Buffer buffer = {.step = (bytes / kBufferAlignment + 1) * kBufferAlignment};
  if (cold) buffer.copies = 4 * HostCpu().last_cache_bytes / buffer.step + 1;
  GS_ASSIGN_OR_RETURN(buffer.memory, AllocateHostMemory(buffer.copies * buffer.step));
  return buffer;
}

// As f32, f16 or bf16, these bits are normal numbers of either sign.
void Fill(const Buffer& buffer) {
  auto* halves = static_cast<uint16_t*>(buffer.memory.get());
  for (uint32_t i = 0; i < buffer.copies * buffer.step / 2; ++i) {
    halves[i] = 0x3E00 ^ (i * 2654435761U >> 16 & 0x81FF);
  }
}

struct Entry {
  proto::Algorithm algorithm;
  LoadedRoutine loaded;
  std::vector<Buffer> buffers;
  Buffer workspace;
  std::vector<double> seconds;
};

class Bench {
 public:
  explicit Bench(int threads)
      : backend_(CpuBackend(threads)), pool_(ThreadPool::Shared(threads)), stream_(*pool_) {}

  absl::Status MeasurePeaks() {
    GS_ASSIGN_OR_RETURN(const double peak, MeasureFlops(*backend_.device(), probe_));
    GS_ASSIGN_OR_RETURN(const double bandwidth, MeasureBandwidth(*backend_.device()));
    absl::PrintF("%d threads: %.1f GFLOP/s, %.1f GB/s\n", pool_->size(), peak / 1e9,
                 bandwidth / 1e9);
    return absl::OkStatus();
  }

  absl::Status Run(const std::string& name, const std::vector<std::string>& changes,
                   const std::string& search) {
    GS_ASSIGN_OR_RETURN(const proto::Problem problem, ParseProblem(name));
    GS_ASSIGN_OR_RETURN(auto algorithms, backend_.Candidates(problem, search == "--exhaustive"));
    if (search.empty()) algorithms.resize(1);
    for (const std::string& change : changes) {
      algorithms.push_back(algorithms[0]);
      if (!google::protobuf::TextFormat::MergeFromString(change, algorithms.back().mutable_cpu())) {
        return absl::InvalidArgumentError("cannot read the change " + change);
      }
    }
    GS_ASSIGN_OR_RETURN(std::vector<Entry> entries,
                        Prepare(problem, algorithms, absl::StrContains(name, ":cold")));
    GS_ASSIGN_OR_RETURN(const double first, Time(entries[0], 1));
    const auto runs = static_cast<int>(kSampleSeconds / first) + 1;
    std::vector<double> peaks;
    for (int round = 0; round < std::max(7.0, kSecondsEach / (first * runs)); ++round) {
      GS_ASSIGN_OR_RETURN(peaks.emplace_back(),
                          MeasureFlops(*backend_.device(), probe_, /*rounds=*/1));
      for (Entry& entry : entries) {
        GS_ASSIGN_OR_RETURN(entry.seconds.emplace_back(), Time(entry, runs));
      }
    }
    std::ranges::sort(peaks);
    for (Entry& entry : entries) {
      std::ranges::sort(entry.seconds);
      const double median = entry.seconds[entry.seconds.size() / 2];
      const double flops = FlopsOf(problem);
      absl::PrintF("%-22s median %9.1f us %5.1f%% %5.1f GB/s  best %9.1f us %5.1f%%  %s\n", name,
                   median * 1e6, 100 * flops / median / peaks.back(),
                   TrafficOf(problem) / median / 1e9, entry.seconds[0] * 1e6,
                   100 * flops / entry.seconds[0] / peaks.back(),
                   backend_.Summarize(entry.algorithm));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::vector<Entry>> Prepare(const proto::Problem& problem,
                                             const std::vector<proto::Algorithm>& algorithms,
                                             bool cold) {
    std::vector<Buffer> buffers;
    for (const Matrices& operand : OperandsOf(problem)) {
      GS_ASSIGN_OR_RETURN(auto buffer, Allocate(operand.SpanBytes(), cold && !buffers.empty()));
      Fill(buffers.emplace_back(buffer));
    }
    GS_ASSIGN_OR_RETURN(buffers.emplace_back(), Allocate(ResultsOf(problem)[0].SpanBytes(), false));
    std::map<std::string, Buffer> packed;
    std::vector<Entry> entries;
    for (const proto::Algorithm& algorithm : algorithms) {
      Entry& entry = entries.emplace_back(Entry{.algorithm = algorithm, .buffers = buffers});
      GS_ASSIGN_OR_RETURN(entry.loaded, backend_.Load(problem, algorithm));
      const proto::RoutinePlan& plan = entry.loaded.plan;
      GS_ASSIGN_OR_RETURN(entry.workspace, Allocate(plan.workspace_bytes(), false));
      for (const proto::PackedOperand& operand : plan.packed()) {
        Buffer& to = packed[operand.layout()];
        if (to.memory == nullptr) {
          GS_ASSIGN_OR_RETURN(to, Allocate(operand.bytes(), cold));
          for (int64_t copy = 0; copy < to.copies; ++copy) {
            GS_RETURN_IF_ERROR(entry.loaded.routine->Pack(
                stream_, operand.index(), buffers[operand.index()].at(0), to.at(copy)));
          }
        }
        entry.buffers[operand.index()] = to;
      }
      GS_RETURN_IF_ERROR(Time(entry, 1).status());
    }
    return entries;
  }

  absl::StatusOr<double> Time(const Entry& entry, int runs) {
    std::vector<DeviceAddress> pointers(entry.buffers.size());
    GS_ASSIGN_OR_RETURN(const double seconds, stream_.Time([&]() -> absl::Status {
      for (int run = 0; run < runs; ++run, ++turn_) {
        for (size_t i = 0; i < pointers.size(); ++i) pointers[i] = entry.buffers[i].at(turn_);
        GS_RETURN_IF_ERROR(entry.loaded.routine->Run(stream_, pointers, entry.workspace.at(0)));
      }
      return absl::OkStatus();
    }));
    return seconds / runs;
  }

  const CodegenBackend& backend_;
  proto::PeakProbe probe_ = backend_.CompilePeakProbe(proto::F32).value();
  std::shared_ptr<ThreadPool> pool_;
  CpuStream stream_;
  int64_t turn_ = 0;
};

absl::Status Main(const std::vector<std::string>& arguments) {
  int threads = AvailableCores();
  std::string search;
  std::vector<std::pair<std::string, std::vector<std::string>>> problems;
  for (const std::string& argument : arguments) {
    absl::string_view rest = argument;
    if (absl::ConsumePrefix(&rest, "--threads=") && absl::SimpleAtoi(rest, &threads)) continue;
    if (argument == "--candidates" || argument == "--exhaustive") {
      search = argument;
    } else if (absl::StrContains(argument, '{') && !problems.empty()) {
      problems.back().second.push_back(argument);
    } else {
      problems.push_back({argument, {}});
    }
  }
  Bench bench(threads);
  GS_RETURN_IF_ERROR(bench.MeasurePeaks());
  for (const auto& [name, changes] : problems) GS_RETURN_IF_ERROR(bench.Run(name, changes, search));
  return absl::OkStatus();
}

}  // namespace
}  // namespace gemmsmith

int main(int argc, char** argv) {
  const absl::Status status = gemmsmith::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << "speed: error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
