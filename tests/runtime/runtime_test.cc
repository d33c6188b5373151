// The parts of the runtime that stand alone. Whole programs run in tests/compiler and tests/api.

#include <elf.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <set>
#include <thread>
#include <vector>

#include "base/file.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/executable.pb.h"
#include "runtime/cpu/loaded_object.h"
#include "runtime/cpu/relocation.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/files/input_file.h"
#include "runtime/host.h"
#include "runtime/profile.h"
#include "runtime/saved/format.h"
#include "runtime/signature.h"

namespace gemmsmith {
namespace {

using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

TEST(ThreadPoolTest, RunsEachTaskOnceAndNeverSharesAWorker) {
  for (const int threads : {1, 2, 5, 64, 130}) {
    ThreadPool pool(threads);
    for (const int64_t count : {0, 1, 2, 3, 64, 1001}) {
      std::vector<int> runs(count);
      std::vector<std::atomic<int>> inside(threads);
      pool.ParallelFor(count, [&](int64_t task, int worker) {
        EXPECT_EQ(++inside.at(worker), 1);
        ++runs.at(task);
        --inside[worker];
      });
      EXPECT_THAT(runs, Each(1));
    }
  }
}

TEST(ThreadPoolTest, RunsEachPartOnceAndCutsOnlyTheLastTasks) {
  for (const int threads : {1, 2, 5, 64}) {
    ThreadPool pool(threads);
    for (const int64_t count : {1, 2, 3, 64, 300}) {
      for (const int parts : {3, 8}) {
        std::vector<int> runs(count * parts);
        std::atomic<int> whole = 0;
        pool.ParallelFor(count, parts, [&](int64_t task, int first, int end, int /*worker*/) {
          ASSERT_TRUE(0 <= first && first < end && end <= parts);
          for (int part = first; part < end; ++part) ++runs.at(task * parts + part);
          whole += end - first == parts;
        });
        EXPECT_THAT(runs, Each(1));
        EXPECT_GE(whole, threads == 1 ? count : count - threads);
        EXPECT_TRUE(threads == 1 || whole < count);
      }
    }
  }
}

TEST(ThreadPoolTest, TakesNestedLoopsFromManyCallers) {
  for (const auto& [threads, caller_count] : {std::pair(3, 6), std::pair(64, 40)}) {
    ThreadPool pool(threads);
    std::atomic<int64_t> sum = 0;
    std::vector<std::thread> callers;
    for (int i = 0; i < caller_count; ++i) {
      callers.emplace_back([&] {
        for (int round = 0; round < 100; ++round) {
          pool.ParallelFor(4, [&](int64_t outer, int /*worker*/) {
            pool.ParallelFor(5, [&](int64_t inner, int /*worker*/) { sum += outer * 5 + inner; });
          });
        }
      });
    }
    for (std::thread& caller : callers) caller.join();
    EXPECT_EQ(sum, caller_count * 100 * (19 * 20 / 2));
  }
}

int RunningThreads() {
  int running = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    running += line.find(") R ") != std::string::npos;
  }
  return running;
}

// Returns only once every worker has come.
void MeetInside(ThreadPool& pool) {
  std::latch workers(pool.size());
  pool.ParallelFor(pool.size(),
                   [&](int64_t /*task*/, int /*worker*/) { workers.arrive_and_wait(); });
}

// If either wait never ends, the test times out.
TEST(ThreadPoolTest, WorkersFallAsleepAndWakeAgain) {
  for (const int threads : {2, 64, 130}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 2; ++round) {
      while (RunningThreads() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      MeetInside(pool);
    }
  }
}

#if !__has_feature(thread_sanitizer)  // It does not follow threads into a child.
TEST(ThreadPoolTest, AForkedChildStartsWorkersOfItsOwn) {
  auto used = std::make_unique<ThreadPool>(2);
  auto unused = std::make_unique<ThreadPool>(2);
  MeetInside(*used);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    MeetInside(*used);
    used.reset();
    unused.reset();
    _exit(0);
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}
#endif

TEST(ThreadPoolTest, UsersOfOneSizeShareAPool) {
  const std::shared_ptr<ThreadPool> pool = ThreadPool::Shared(2);
  EXPECT_EQ(ThreadPool::Shared(2), pool);
  EXPECT_EQ(ThreadPool::Shared(3)->size(), 3);
}

TEST(HostTest, DiscardsOnlyThePagesThatAreWhollyInARange) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  std::string bytes(8 * page, 'a');
  const auto first = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(bytes.data()) % page);
  DiscardPages(&bytes[first + 1], 4 * page);
  EXPECT_EQ(bytes.find('\0'), first + page);
  EXPECT_EQ(std::ranges::count(bytes, '\0'), 3 * page);
}

TEST(InputFileTest, PartsNeverComeFromTwoVersionsOfAFile) {
  const std::string path = testing::TempDir() + "/versions";
  for (const char* rewritten : {"", "new", "new!", "newer"}) {
    ASSERT_TRUE(WriteFile(path, "old!").ok());
    std::filesystem::last_write_time(path, {});
    const InputFile file = *InputFile::Open(path, FileAccess::kCopy);
    const std::shared_ptr<void> part = *file.Read(0, 2, 1);
    std::ofstream(path) << rewritten;
    EXPECT_EQ(std::string(static_cast<char*>(part.get()), 2), "ol");
    EXPECT_THAT(file.Read(2, 2, 1).status().ToString(), testing::HasSubstr("was written while"));
  }
  const InputFile file = *InputFile::Open(path, FileAccess::kCopy);
  ASSERT_TRUE(WriteFile(path, "renamed over it").ok());
  EXPECT_EQ(file.ReadString(0, 100).value(), "newer");
}

TEST(HostTest, CountsEachPhysicalCoreInTheAffinityMaskOnce) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  cpu_set_t growing;
  CPU_ZERO(&growing);
  std::set<std::string> cores;  // Each as the list of its hardware threads.
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const absl::StatusOr<std::string> siblings = ReadFile(
        "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list");
    cores.insert(siblings.value_or(std::to_string(cpu)));
    CPU_SET(cpu, &growing);
    ASSERT_EQ(sched_setaffinity(0, sizeof(growing), &growing), 0);
    EXPECT_EQ(AvailableCores(), std::min<int64_t>(std::ssize(cores), ReadCgroupLimits().cores));
  }
}

TEST(HostTest, TakesTheTightestLimitOfAGroupAndItsAncestors) {
  const std::string root = testing::TempDir() + "/cgroup";
  ASSERT_TRUE(CreateFolder(root + "/pod/job").ok());
  for (const auto& [name, text] : {std::pair("/self", "0::/pod/job\n"),
                                   {"/pod/cpu.max", "250000 100000\n"},
                                   {"/pod/memory.max", "max\n"},
                                   {"/pod/job/cpu.max", "max 100000\n"},
                                   {"/pod/job/memory.max", "4096\n"}}) {
    ASSERT_TRUE(WriteFile(root + name, text).ok());
  }
  const CgroupLimits limits = ReadCgroupLimits(root + "/self", root);
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory_bytes, 4096);
  EXPECT_EQ(ReadCgroupLimits(root + "/absent", root).cores, INT64_MAX);
}

TEST(HostTest, RefusesMoreMemoryThanTheMachineHas) {
  EXPECT_THAT(MessageOf(AllocateHostMemory(int64_t{1} << 50).status()),
              HasSubstr("out of host memory for 1.0 PiB"));
}

TEST(SignatureTest, SelectsNamesAndRanges) {
  Signature signature;
  for (const char* name : {"", "lm-head", "", "mask"}) {
    signature.arguments.push_back({.spec = {}, .name = name});
  }
  EXPECT_THAT(*signature.Select("mask, arg0-arg1"), ElementsAre(3, 0, 1));
  EXPECT_THAT(*signature.Select("lm-head-arg2"), ElementsAre(1, 2));
  EXPECT_THAT(MessageOf(signature.Select("arg4").status()), HasSubstr("arg0 to arg3"));
  EXPECT_THAT(MessageOf(signature.Select("arg2-arg0").status()), HasSubstr("runs backwards"));
}

TEST(ProfileTest, RanksOpsAndNamesTheNearerLimit) {
  proto::OpInfo gemm;
  gemm.set_name("gemm");
  gemm.set_source("a\"b.mlir:7");
  gemm.set_flops(50'000'000);
  gemm.set_bytes(1000);
  proto::OpInfo copy;
  copy.set_name("copy");
  copy.set_bytes(8'000'000);
  Profile profile;
  profile.Record(copy, 1e-3);
  for (const double seconds : {50e-3, 1e-3, 0.9e-3}) profile.Record(gemm, seconds);
  for (int i = 0; i < 2; ++i) profile.CountCall();
  const Roofline roofline = {.flops_per_second = 100e9, .bytes_per_second = 10e9};
  EXPECT_THAT(profile.Table(roofline),
              ContainsRegex("75.0% +1000.0 +3 +50.0 .* 50% of compute +gemm +a\"b.mlir:7\n"
                            " 25.0% .* 80% of memory +copy.*\n"
                            "2 ops, 2.000 ms for each call: 75.0% gemm, 25.0% copy"));
  EXPECT_THAT(profile.Trace(roofline), HasSubstr(R"("source": "a\"b.mlir:7")"));
}

TEST(FormatTest, NoticesEveryFlippedBitAndEveryCut) {
  proto::Executable program;
  program.mutable_target()->set_kind("cpu");
  program.set_constants("constants");
  const std::string file = SerializeExecutable(program);
  EXPECT_EQ(ParseExecutable(file)->SerializeAsString(), program.SerializeAsString());
  for (size_t bit = 0; bit < 8 * file.size(); ++bit) {
    std::string damaged = file;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    EXPECT_FALSE(ParseExecutable(damaged).ok()) << bit;
    EXPECT_FALSE(ParseExecutable(file.substr(0, bit / 8)).ok()) << bit;
  }
  std::string newer = file;
  newer[8] = 99;
  EXPECT_THAT(MessageOf(ParseExecutable(newer).status()), HasSubstr("format version 99"));
}

uint32_t Relocated(uint16_t machine, uint32_t word, const Relocation& relocation) {
  EXPECT_EQ(Relocate(machine, relocation, std::as_writable_bytes(std::span(&word, 1))),
            absl::OkStatus());
  return word;
}

// The expected words are LLVM's encodings of the instructions beside them.
TEST(RelocationTest, PatchesArmInstructions) {
  auto patch = [](uint32_t word, uint32_t type) {
    return Relocated(EM_AARCH64, word, {.type = type, .place = 0x9ffc, .symbol = 0x4ab0});
  };
  EXPECT_EQ(patch(0x90000008, R_AARCH64_ADR_PREL_PG_HI21), 0xf0ffffc8);     // adrp x8, #-0x5000
  EXPECT_EQ(patch(0x91000108, R_AARCH64_ADD_ABS_LO12_NC), 0x912ac108);      // add x8, x8, #0xab0
  EXPECT_EQ(patch(0x3dc00100, R_AARCH64_LDST128_ABS_LO12_NC), 0x3dc2ad00);  // ldr q0, [x8, #0xab0]
  EXPECT_EQ(patch(0x94000000, R_AARCH64_CALL26), 0x97ffeaad);               // bl #-0x554c
}

TEST(RelocationTest, CallsFarFunctionsThroughTheirLinks) {
  Relocation call = {.type = R_X86_64_PLT32,
                     .place = 0x1100,
                     .symbol = uint64_t{1} << 40,
                     .addend = -4,
                     .link = 0x1000,
                     .imported = true};
  EXPECT_EQ(static_cast<int32_t>(Relocated(EM_X86_64, 0, call)), 0x1008 - 0x1104);
  call.type = R_X86_64_PC32;
  std::byte word[4] = {};
  EXPECT_THAT(MessageOf(Relocate(EM_X86_64, call, word)), HasSubstr("out of range"));
}

TEST(LoadedObjectTest, RefusesWhatIsNoObject) {
  EXPECT_THAT(MessageOf(LoadedObject::Load("short").status()), HasSubstr("cut short"));
  EXPECT_THAT(MessageOf(LoadedObject::Load(std::string(100, 'x')).status()),
              HasSubstr("not an object for this processor"));
}

}  // namespace
}  // namespace gemmsmith
