// The kernels are linked to a small server, and both processes map the buffers at one address.

#include "tests/compiler/backends/cpu/emulated_arm.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <regex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "ir/problem_info.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/cpu/routines/matrix.h"
#include "runtime/cpu/routines/routines.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

constexpr int64_t kSharedBytes = 16 << 20;
constexpr uintptr_t kFreeAddress = 0x20'0000'0000;  // Far from all that qemu maps for itself.
constexpr size_t kMostKernels = 32;

// It answers each call, a kernel's number and three arguments, once that has returned.
constexpr char kServer[] = R"(
  static long Ask(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
        x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
  }
  void _start(void) {
    enum { kRead = 63, kWrite = 64, kExit = 93, kMap = 222, kReadWrite = 3, kSharedFixed = 0x11 };
    long call[4];
    Ask(kMap, ADDRESS, BYTES, kReadWrite, kSharedFixed, MEMORY);
    while (Ask(kRead, SOCKET, (long)call, sizeof call, 0, 0) == sizeof call) {
      kernels[call[0]](call[1], call[2], call[3]);
      Ask(kWrite, SOCKET, (long)call, 1, 0, 0);
    }
    Ask(kExit, 0, 0, 0, 0, 0);
  })";

class Emulator {
 public:
  Emulator() {
    current = this;
    EXPECT_EQ(ftruncate(memory_, kSharedBytes), 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    shared_ = static_cast<char*>(mmap(reinterpret_cast<void*>(kFreeAddress), kSharedBytes,
                                      PROT_READ | PROT_WRITE, MAP_SHARED, memory_, 0));
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets_.data()), 0);
  }
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator() {
    shutdown(sockets_[0], SHUT_RDWR);
    if (server_ != nullptr) pclose(server_);
    close(sockets_[0]);
    munmap(shared_, kSharedBytes);
    close(memory_);
  }

  absl::Status Start(const CompiledRoutine& compiled, const char* processor) {
    const std::string stem = testing::TempDir() + "/arm";
    std::string objects;
    for (int i = 0; const proto::KernelModule& module : compiled.modules) {
      const std::string path = absl::StrCat(stem, i++, ".o");
      GS_RETURN_IF_ERROR(WriteFile(path, module.code()));
      absl::StrAppend(&objects, " ", path);
    }
    GS_RETURN_IF_ERROR(WriteFile(stem + ".c", TableOf(compiled.plan) + kServer));
    const std::string command = absl::StrFormat(
        "clang-22 --target=aarch64-linux-gnu -O1 -ffreestanding -nostdlib -static -fuse-ld=lld-22 "
        "-DADDRESS=%dL -DBYTES=%d -DMEMORY=%d -DSOCKET=%d %s.c%s -o %s && "
        "ulimit -c 0 && exec qemu-aarch64 -cpu %s %s",
        reinterpret_cast<uintptr_t>(shared_), kSharedBytes, memory_, sockets_[1], stem, objects,
        stem, processor, stem);
    server_ = popen(command.c_str(), "w");  // NOLINT(bugprone-command-processor)
    close(sockets_[1]);
    return absl::OkStatus();
  }

  char* Allocate(int64_t bytes) {
    char* first = shared_ + std::exchange(used_, RoundUp(used_ + bytes, kBufferAlignment));
    return static_cast<char*>(std::memset(first, 0xFF, bytes));
  }

  absl::flat_hash_map<std::string, void*> addresses;
  absl::Status status;

 private:
  // A tile's arguments lie on the caller's stack, so they are copied.
  template <size_t kNumber>
  static void Forward(char* first, int64_t second, int64_t third) {
    char* shared = current->shared_;
    if (first < shared || first >= shared + kSharedBytes)
      first = static_cast<char*>(std::memcpy(shared, first, sizeof(TileArguments)));
    std::array<int64_t, 4> call = {kNumber, reinterpret_cast<intptr_t>(first), second, third};
    if (send(current->sockets_[0], call.data(), sizeof call, MSG_NOSIGNAL) < 0 ||
        recv(current->sockets_[0], call.data(), 1, 0) != 1) {
      current->status = absl::AbortedError("the emulator has stopped");
    }
  }

  // In C. Each kernel's name ends in a fingerprint.
  std::string TableOf(const proto::RoutinePlan& plan) {
    const auto forwards = []<size_t... kNumbers>(std::index_sequence<kNumbers...>) {
      return std::array{reinterpret_cast<void*>(&Forward<kNumbers>)...};
    }(std::make_index_sequence<kMostKernels>());
    const std::string text = plan.cpu_gemm().DebugString();
    const std::regex symbol(R"re("(\w+_[0-9a-f]{8,})")re");
    std::string declarations = "typedef void Kernel(long, long, long);";
    std::string table;
    for (std::sregex_iterator name(text.begin(), text.end(), symbol), end; name != end; ++name) {
      if (!addresses.try_emplace(name->str(1), forwards.at(addresses.size())).second) continue;
      absl::StrAppend(&declarations, "Kernel ", name->str(1), ";");
      absl::StrAppend(&table, name->str(1), ",");
    }
    return absl::StrCat(declarations, "static Kernel* const kernels[] = {", table, "};");
  }

  static inline Emulator* current = nullptr;
  int memory_ = memfd_create("buffers", 0);
  char* shared_ = nullptr;
  int64_t used_ = RoundUp(sizeof(TileArguments), kBufferAlignment);
  std::array<int, 2> sockets_ = {};
  FILE* server_ = nullptr;
};

}  // namespace

const Backend& ArmBackend() {
  static const Backend* const backend = [] {
    CpuInfo cpu = SmallCpu(16, 32);
    cpu.features = {"arm64", "asimddp"};
    return CreateCpuBackend(*CreateCpuDevice(3), cpu).release();
  }();
  return *backend;
}

absl::Status RunOnEmulatedArm(const proto::Problem& problem, const proto::Algorithm& algorithm,
                              const std::vector<void*>& buffers, const char* processor) {
  GS_ASSIGN_OR_RETURN(const CompiledRoutine compiled, ArmBackend().Compile(problem, algorithm));
  Emulator emulator;
  GS_RETURN_IF_ERROR(emulator.Start(compiled, processor));
  Symbols symbols(emulator.addresses);
  const std::unique_ptr<Routine> routine = LoadGemm(compiled.plan.cpu_gemm(), symbols);
  GS_RETURN_IF_ERROR(symbols.status());

  ThreadPool pool(1);
  CpuStream stream(pool);
  std::vector<DeviceAddress> shared;
  int64_t bytes = 0;
  for (const Matrices& matrices : BuffersOf(problem)) {
    bytes = matrices.SpanBytes();
    shared.emplace_back(std::memcpy(emulator.Allocate(bytes), buffers[shared.size()], bytes));
  }
  for (const proto::PackedOperand& operand : compiled.plan.packed()) {
    void* to = emulator.Allocate(operand.bytes());
    GS_RETURN_IF_ERROR(routine->Pack(stream, operand.index(), shared[operand.index()], to));
    shared[operand.index()] = to;
  }
  GS_RETURN_IF_ERROR(
      routine->Run(stream, shared, emulator.Allocate(compiled.plan.workspace_bytes())));
  std::memcpy(buffers.back(), shared.back().pointer(), bytes);
  return emulator.status;
}

}  // namespace gemmsmith
