#include "passes/autotune/autotuner.h"

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/checkpoint.h"
#include "base/file.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/results.h"
#include "passes/autotune/rewrite_race.h"
#include "tests/passes/autotune/fake_device.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Three problems, of which the second costs the model most and the first least.
class AutotunerTest : public testing::Test {
 protected:
  AutotunerTest() {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    folder_ = absl::StrCat(testing::TempDir(), "/", test.name());
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directories(folder_);
    for (const int m : {2, 4, 6, 4}) {
      sites_.push_back({FakeGemm(m, 4, 4), absl::StrCat("model.mlir:", sites_.size() + 1, ":3")});
    }
    options_.warn = [this](const std::string& text) { warnings_.push_back(text); };
  }

  std::string Path(absl::string_view name) const { return absl::StrCat(folder_, "/", name); }

  absl::Status Tune(bool with_device = true) {
    warnings_.clear();
    device_.runs = 0;
    device_.present = with_device;
    outcome_ = {};
    const auto configs = Autotune(sites_, device_, options_, nullptr, outcome_);
    configs_ = configs.value_or(std::vector<proto::GemmBackendConfig>());
    return configs.status();
  }

  // Tunes, and names each site's algorithm.
  std::vector<std::string> Picks(bool with_device = true) {
    EXPECT_EQ(Tune(with_device), absl::OkStatus());
    std::vector<std::string> names;
    names.reserve(configs_.size());
    for (const auto& config : configs_) names.push_back(device_.Summarize(config.algorithm()));
    EXPECT_EQ(names.size(), sites_.size());
    return names;
  }

  // Makes the last choices the ops' records.
  void Annotate() {
    for (size_t i = 0; i < sites_.size(); ++i) sites_[i].recorded = configs_[i];
  }

  std::vector<std::string> CacheFiles() const {
    std::vector<std::string> files;
    std::error_code absent;
    for (const auto& file : std::filesystem::directory_iterator(options_.cache_dir, absent)) {
      files.push_back(file.path());
    }
    return files;
  }

  std::string folder_;
  FakeDevice device_{{{"default", {3e-3}}, {"fast", {1e-3}}, {"slow", {9e-3}}}};
  std::vector<TuningSite> sites_;
  AutotuneOptions options_;
  AutotuneOutcome outcome_;
  std::vector<proto::GemmBackendConfig> configs_;
  std::vector<std::string> warnings_;
};

void Rewrite(const std::string& path, const std::function<std::string(std::string)>& edit) {
  ASSERT_EQ(WriteFile(path, edit(ReadFile(path).value())), absl::OkStatus());
}

TEST_F(AutotunerTest, TunesEqualProblemsOnceAndTheCostliestFirst) {
  std::vector<int64_t> order;
  device_.on_listing = [&](const proto::Problem& problem) { order.push_back(problem.gemm().m()); };
  EXPECT_THAT(Picks(), Each("fast"));
  EXPECT_THAT(order, ElementsAre(4, 6, 2));
  EXPECT_EQ(outcome_.gemms_tuned, 3);
  EXPECT_EQ(outcome_.candidates_timed, 9);
  EXPECT_THAT(warnings_, IsEmpty());

  const Log& log = outcome_.logs.logs(1);
  EXPECT_EQ(log.fusion_name(), "gemm f32 4x4x4 NN");
  EXPECT_THAT(log.locations(), ElementsAre("model.mlir:2:3", "model.mlir:4:3"));
  EXPECT_EQ(log.blas_version(), "fakeBLAS 1.0");
  EXPECT_EQ(log.compute_capability().major(), 9);
  EXPECT_EQ(log.results(1).gemm().algorithm(), configs_[1].selected_algorithm());
}

TEST_F(AutotunerTest, ProgressEndsOnceAndAtTheEnd) {
  std::vector<bool> finished;
  options_.progress = [&](const auto& at) { finished.push_back(at.problems_done == at.problems); };
  Picks();
  EXPECT_EQ(std::ranges::count(finished, true), 1);
  EXPECT_GT(finished.size(), 3);
  EXPECT_TRUE(finished.back());
}

TEST_F(AutotunerTest, RecordedChoicesAreKeptUnlessTheyAreInvalid) {
  Picks();
  Annotate();
  device_.candidates[2].seconds = {1e-4};
  EXPECT_THAT(Picks(), Each("fast"));
  EXPECT_EQ(device_.runs, 0);

  *sites_[0].recorded->mutable_algorithm() = FakeCandidate{"gone"}.algorithm();
  EXPECT_THAT(Picks(), ElementsAre("slow", "fast", "fast", "fast"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("miss in the recorded choices: there is no such")));
}

TEST_F(AutotunerTest, AskingForTuningTunesRecordsOfALowerLevel) {
  options_.level = 0;
  Picks();
  Annotate();
  options_ = {};
  EXPECT_THAT(Picks(), Each("default"));
  options_ = {.level = 4, .deterministic = true};
  EXPECT_THAT(Picks(), Each("default"));
  options_ = {.level = 2, .dump_results_file = Path("results")};
  EXPECT_THAT(Picks(), Each("fast"));
  options_ = {.level = 0, .load_results_file = Path("results")};
  EXPECT_THAT(Picks(), Each("fast"));

  Annotate();
  device_.candidates[2].seconds = {1e-4};
  options_ = {.level = 2};
  EXPECT_THAT(Picks(), Each("fast"));
  options_ = {.level = 4, .budget_seconds = 0};
  EXPECT_THAT(Picks(), Each("fast"));
  options_ = {.level = 4};
  EXPECT_THAT(Picks(), Each("slow"));

  Annotate();
  device_.candidates[0].seconds = {1e-5};
  EXPECT_THAT(Picks(), Each("slow"));
  options_ = {.exhaustive = true};
  EXPECT_THAT(Picks(), Each("default"));
}

TEST_F(AutotunerTest, AnEditedAlgorithmIsCheckedAtEveryLevel) {
  sites_.resize(1);
  Picks();
  Annotate();
  *sites_[0].recorded->mutable_algorithm() = device_.candidates[2].algorithm();
  options_.level = 0;
  EXPECT_THAT(Picks(), ElementsAre("slow"));
  EXPECT_THAT(warnings_, IsEmpty());
  EXPECT_EQ(configs_[0].autotune_level(), 4);

  EXPECT_THAT(Picks(/*with_device=*/false), ElementsAre("default"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("only its device can check it")));

  device_.candidates[2].fault = Fault::kWrongAfterFirstRun;
  EXPECT_THAT(Picks(), ElementsAre("default"));
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr("was edited"), HasSubstr("WRONG_RESULT"))));
  options_.crash_on_verification_failure = true;
  EXPECT_THAT(Tune().ToString(), HasSubstr("(slow) failed with WRONG_RESULT"));
}

TEST_F(AutotunerTest, AnInterruptionEndsTheTuningAndKeepsOnlyWhatWasFinished) {
  options_.cache_dir = Path("cache");
  device_.on_listing = [](const proto::Problem& problem) {
    while (problem.gemm().m() == 6 && Checkpoint().ok()) std::this_thread::yield();
  };
  const CallScope call;
  SetInterruptCheck(
      [](void* cache) -> int { return std::filesystem::exists(static_cast<char*>(cache)); },
      options_.cache_dir.data());
  EXPECT_TRUE(absl::IsCancelled(Tune()));
  SetInterruptCheck(nullptr, nullptr);
  EXPECT_EQ(CacheFiles().size(), 1);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(AutotunerTest, WarmCacheTimesNothingAndNeedsNoDevice) {
  options_.cache_dir = Path("new/cache");
  Picks();
  for (const int level : {4, 1, 0}) {
    options_.level = level;
    EXPECT_THAT(Picks(), Each("fast"));
    EXPECT_EQ(device_.runs, 0);
    EXPECT_EQ(outcome_.cache_hits, 3);
  }
  device_.identity.clear_model();
  EXPECT_THAT(Picks(/*with_device=*/false), Each("fast"));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(AutotunerTest, ABaseCacheIsReadBeneathTheOtherAndNeverWritten) {
  const TuningSite other = {FakeGemm(8, 4, 4), "model.mlir:5:3"};
  options_.cache_dir = Path("fleet");
  Picks();
  sites_.push_back(other);
  device_.candidates[2].seconds = {1e-4};
  options_ = {.cache_dir = Path("own"), .base_cache_dir = Path("fleet")};
  EXPECT_THAT(Picks(), ElementsAre("fast", "fast", "fast", "fast", "slow"));
  EXPECT_EQ(CacheFiles().size(), 1);

  options_.exhaustive = true;
  Picks();
  options_.exhaustive = false;
  EXPECT_THAT(Picks(), Each("slow"));
  EXPECT_EQ(device_.runs, 0);
  options_ = {.level = 0, .base_cache_dir = Path("fleet")};
  EXPECT_THAT(Picks(), ElementsAre("fast", "fast", "fast", "fast", "default"));
}

TEST_F(AutotunerTest, AnEntryOutlivesAnUpgradeThatLeavesItsOwnFamilyAlone) {
  options_.cache_dir = Path("cache");
  device_.identity.add_libraries("kernels 1");
  device_.versions = {"kernels 1"};
  Picks();
  device_.identity.set_libraries(0, "fakeBLAS 2.0");
  Picks();
  EXPECT_EQ(outcome_.cache_hits, 3);
  EXPECT_THAT(warnings_, IsEmpty());
  device_.identity.set_libraries(1, "kernels 2");
  device_.versions = {"kernels 2"};
  Picks();
  EXPECT_EQ(outcome_.gemms_tuned, 3);
}

// Every product takes equally long, so the form with fewer is faster.
TEST_F(AutotunerTest, ARewritesFirstFormStandsUnlessAnotherIsMeasuredToBeFaster) {
  const RewriteForm one = {"one", {FakeGemm(2, 4, 4)}}, other = {"other", {FakeGemm(3, 4, 4)}};
  const RewriteForm two = {"two", {FakeGemm(4, 4, 4), FakeGemm(5, 4, 4)}};
  const auto race = [&](const std::vector<RewriteForm>& forms) {
    outcome_ = {};
    device_.runs = 0;
    return CreateRewriteRacer(device_, options_, outcome_)("a rewrite", "model.mlir:1:3", forms);
  };
  options_.level = 0;
  EXPECT_EQ(race({two, one}), 0);
  EXPECT_EQ(device_.runs, 0);
  options_ = {.cache_dir = Path("cache")};
  EXPECT_EQ(race({other, one}), 0);
  EXPECT_EQ(race({two, one}), 1);
  EXPECT_THAT(outcome_.logs.rewrites(0).forms(0).products(),
              ElementsAre("gemm f32 4x4x4 NN", "gemm f32 5x4x4 NN"));
  options_.level = 0;
  EXPECT_EQ(race({two, one}), 1);
  EXPECT_EQ(device_.runs, 0);
}

TEST_F(AutotunerTest, AnUncheckedEntryDoesNotServeLevelFour) {
  options_.cache_dir = Path("cache");
  device_.candidates[1].fault = Fault::kSkipsLastRow;
  options_.level = 3;
  EXPECT_THAT(Picks(), Each("fast"));
  options_.level = 4;
  EXPECT_THAT(Picks(), Each("default"));
  EXPECT_THAT(warnings_.at(0), HasSubstr("made at level 3, below level 4"));
}

TEST_F(AutotunerTest, DamagedEntriesAreReportedMissesAndAreMended) {
  options_.cache_dir = Path("cache");
  Picks();
  const auto replacing = [](const char* from, const char* to) {
    return [=](const std::string& text) { return absl::StrReplaceAll(text, {{from, to}}); };
  };
  const std::vector<std::pair<std::function<std::string(std::string)>, std::string>> damages = {
      {[](const std::string& text) { return text.substr(0, text.size() / 2); }, "is damaged"},
      {[](const std::string&) { return ""; }, "is cut short"},
      {[](const std::string&) { return "\x01\xff\xfe garbage"; }, "is damaged"},
      {replacing("method: \"fast\"", "method: \"slow\""), "algorithm is unknown or damaged"},
      {replacing("eigh {", "quantum {"), "algorithm is unknown or damaged"},
      {replacing("version: 3", "version: 4"), "has version 4"},
      {replacing("  version: 1", "  version: 2"), "the entry has version 2"},
      {replacing("fakeBLAS 1.0", "fakeBLAS 0.9"), "fakeBLAS 0.9; this is"},
      {replacing("k: 4", "k: 5"), "is not about the problem"},
  };
  for (const auto& [damage, reason] : damages) {
    SCOPED_TRACE(reason);
    Rewrite(CacheFiles().at(0), damage);
    EXPECT_THAT(Picks(), Each("fast"));
    EXPECT_EQ(outcome_.gemms_tuned, 1);
    EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr("miss in the cache"), HasSubstr(reason))));
    Picks();
    EXPECT_EQ(outcome_.cache_hits, 3);
  }
}

TEST_F(AutotunerTest, AnotherLibraryOrALostAlgorithmIsAReportedMiss) {
  options_.cache_dir = Path("cache");
  Picks();
  device_.identity.set_libraries(0, "fakeBLAS 2.0");
  Picks();
  EXPECT_EQ(outcome_.gemms_tuned, 3);
  EXPECT_THAT(warnings_,
              ElementsAre(HasSubstr("and 2 others: miss in the cache: the entry is for")));
  EXPECT_EQ(CacheFiles().size(), 6);

  device_.candidates[1].name = "renamed";
  EXPECT_THAT(Picks(), Each("renamed"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("not valid here")));
}

TEST_F(AutotunerTest, ACacheThatCannotBeWrittenOnlyWarns) {
  ASSERT_EQ(WriteFile(Path("file"), ""), absl::OkStatus());
  options_.cache_dir = Path("file/cache");
  EXPECT_THAT(Picks(), Each("fast"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("not cached")));
}

TEST_F(AutotunerTest, EachResultIsOnDiskBeforeTheNextProblemStarts) {
  options_.cache_dir = Path("cache");
  options_.dump_results_file = Path("results.pb");
  std::vector<size_t> cached;
  std::vector<size_t> dumped;
  device_.on_listing = [&](const proto::Problem&) {
    cached.push_back(CacheFiles().size());
    dumped.push_back(ResultSet::Read(Path("results.pb")).value_or(ResultSet()).size());
  };
  Picks();
  EXPECT_THAT(cached, ElementsAre(0, 1, 2));
  EXPECT_THAT(dumped, ElementsAre(0, 1, 2));
}

TEST_F(AutotunerTest, ResultsFilesAreSortedAndLoadInBothEncodings) {
  for (const char* name : {"results.textproto", "results.pb"}) {
    options_ = {.dump_results_file = Path(name)};
    Picks();
    const std::string first = ReadFile(Path(name)).value();
    std::ranges::reverse(sites_);
    Picks();
    EXPECT_EQ(ReadFile(Path(name)).value(), first);

    options_ = {.load_results_file = Path(name), .require_complete_results = true};
    EXPECT_THAT(Picks(), Each("fast"));
    EXPECT_EQ(device_.runs, 0);
  }
}

TEST_F(AutotunerTest, NoCutOrChangedByteOfAResultsFileGivesAnotherAlgorithm) {
  sites_.resize(1);
  std::mt19937 random(1);
  for (const char* name : {"results.textproto", "results.pb"}) {
    options_ = {.dump_results_file = Path(name)};
    Picks();
    const std::string whole = ReadFile(Path(name)).value();
    options_ = {.level = 0, .load_results_file = Path(name)};
    for (size_t size = 0; size + 1 < whole.size(); size += 1 + random() % 8) {
      Rewrite(Path(name), [&](const std::string&) { return whole.substr(0, size); });
      EXPECT_THAT(Picks(), ElementsAre("default")) << name << " cut to " << size;
      Rewrite(Path(name), [&](const std::string&) {
        return std::string(whole).replace(size, 1, 1, static_cast<char>(random()));
      });
      EXPECT_NE(Picks().at(0), "slow");
    }
  }
}

TEST_F(AutotunerTest, AResultsFileThatCannotBeReadWholeIsNotReplaced) {
  options_ = {.dump_results_file = Path("results.textproto")};
  Picks();
  const std::string text = ReadFile(Path("results.textproto")).value();
  options_ = {.dump_results_file = Path("results.pb")};
  Picks();
  const std::string binary = ReadFile(Path("results.pb")).value();
  for (const std::string& contents :
       {absl::StrReplaceAll(text, {{"version: 3", "version: 4"}}),
        absl::StrReplaceAll(text, {{"  version: 1", "  version: 2"}}),
        absl::StrReplaceAll(text, {{"alpha:", "group_size: 32 alpha:"}}),
        text.substr(0, text.size() / 2), binary.substr(0, binary.size() / 2),
        binary + "\x78\x01" /* Field 15. */}) {
    ASSERT_EQ(WriteFile(Path("old"), contents), absl::OkStatus());
    for (const std::string& loaded : {std::string(), Path("old")}) {
      options_ = {.load_results_file = loaded, .dump_results_file = Path("old")};
      EXPECT_THAT(Tune().ToString(), HasSubstr("cannot read whole"));
      EXPECT_EQ(device_.runs, 0);
      EXPECT_EQ(ReadFile(Path("old")).value(), contents);
    }
  }
  ASSERT_EQ(WriteFile(Path("old"), ""), absl::OkStatus());
  options_ = {.dump_results_file = Path("old")};
  EXPECT_THAT(Picks(), Each("fast"));
}

TEST_F(AutotunerTest, RequiringCompleteResultsNamesWhatIsMissing) {
  options_.dump_results_file = Path("results.pb");
  Picks();
  sites_.push_back({FakeGemm(9, 4, 4), "model.mlir:9:3"});
  options_ = {.load_results_file = Path("results.pb"), .require_complete_results = true};
  EXPECT_THAT(Tune().ToString(),
              HasSubstr("1 of 4 problems, first for gemm f32 9x4x4 NN at model.mlir:9:3"));
  EXPECT_EQ(device_.runs, 0);

  options_ = {.load_results_file = Path("absent.pb")};
  EXPECT_THAT(Tune().ToString(), HasSubstr("absent.pb"));
}

TEST_F(AutotunerTest, MergedShardsAreCompleteOnAHostWithoutTheDevice) {
  for (const int count : {1, 2, 5}) {
    ResultSet merged;
    int64_t tuned = 0;
    for (int index = 0; index < count; ++index) {
      options_ = {.dump_results_file = Path("shard"), .shard_index = index, .shard_count = count};
      Picks();
      EXPECT_LE(outcome_.gemms_tuned, (3 + count - 1) / count);
      tuned += outcome_.gemms_tuned;
      merged.Merge(ResultSet::Read(Path("shard")).value());
    }
    EXPECT_EQ(tuned, 3);
    ASSERT_EQ(merged.Write(Path("merged")), absl::OkStatus());
    options_ = {.load_results_file = Path("merged"), .require_complete_results = true};
    EXPECT_THAT(Picks(), Each("fast"));
  }
  device_.identity.clear_model();
  device_.identity.clear_libraries();
  EXPECT_THAT(Picks(/*with_device=*/false), Each("fast"));
  EXPECT_THAT(configs_.at(0).libraries(), ElementsAre("fakeBLAS 1.0"));
  device_.identity.set_architecture("sm_80");
  EXPECT_FALSE(Tune(/*with_device=*/false).ok());
}

TEST_F(AutotunerTest, MergingKeepsTheBetterCheckedResultInEitherOrder) {
  device_.candidates[1].fault = Fault::kSkipsLastRow;
  for (const int level : {1, 4}) {
    options_ = {.level = level, .dump_results_file = Path(absl::StrCat(level))};
    Picks();
  }
  for (const auto& [first, second] : {std::pair("1", "4"), std::pair("4", "1")}) {
    ResultSet merged = ResultSet::Read(Path(first)).value();
    merged.Merge(ResultSet::Read(Path(second)).value());
    ASSERT_EQ(merged.Write(Path("merged")), absl::OkStatus());
    EXPECT_EQ(ReadFile(Path("merged")).value(), ReadFile(Path("4")).value());
  }
}

TEST_F(AutotunerTest, DeterministicIgnoresTheCacheButTakesPinnedResults) {
  options_ = {.cache_dir = Path("cache"), .dump_results_file = Path("results")};
  Picks();
  options_ = {.deterministic = true, .cache_dir = Path("cache")};
  EXPECT_THAT(Picks(), Each("default"));
  EXPECT_EQ(device_.runs, 0);
  options_.load_results_file = Path("results");
  EXPECT_THAT(Picks(), Each("fast"));
}

TEST_F(AutotunerTest, ShortBudgetsGiveTheDefaultWhichIsNotKept) {
  options_.cache_dir = Path("cache");
  options_.dump_results_file = Path("results");
  options_.budget_seconds = 0;
  EXPECT_THAT(Picks(), Each("default"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("since --autotune-budget ran out")));

  options_.budget_seconds = 1000;
  options_.memory_budget_bytes = 1000;
  EXPECT_THAT(Picks(), Each("default"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("--autotune-memory-budget")));
  EXPECT_THAT(CacheFiles(), IsEmpty());
  EXPECT_EQ(ResultSet::Read(Path("results")).value().size(), 0);
}

TEST_F(AutotunerTest, TimeSpentOnEarlierRacesCountsAgainstTheBudget) {
  AutotuneOutcome outcome = {.seconds = 1001};
  ASSERT_TRUE(Autotune(sites_, device_, {.budget_seconds = 1000}, nullptr, outcome).ok());
  EXPECT_EQ(outcome.candidates_timed, 0);
}

TEST_F(AutotunerTest, TimeSpentOnOneProblemIsLostToTheRest) {
  options_.budget_seconds = 0.05;
  device_.on_listing = [](const proto::Problem&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  Picks();
  EXPECT_EQ(outcome_.logs.logs(0).source(), Log::HEURISTIC);
  EXPECT_EQ(outcome_.logs.logs(2).source(), Log::HEURISTIC);
}

TEST_F(AutotunerTest, AWrongCandidateWarnsOrEndsTheCompileAfterTheLogIsWritten) {
  device_.candidates[1].fault = Fault::kWritesPastEnd;
  EXPECT_THAT(Picks(), Each("default"));
  EXPECT_THAT(warnings_.at(0),
              AllOf(HasSubstr("at model.mlir:2:3"), HasSubstr("REDZONE_MODIFIED")));

  options_.crash_on_verification_failure = true;
  options_.log_file = Path("log.pb");
  EXPECT_THAT(Tune().ToString(), HasSubstr("(fast) failed with REDZONE_MODIFIED"));
  proto::AutotuningLogs logs;
  ASSERT_EQ(ReadMessage(options_.log_file, logs), absl::OkStatus());
  EXPECT_EQ(logs.logs(1).results(1).failure().kind(), proto::AutotuneResult::REDZONE_MODIFIED);
}

TEST_F(AutotunerTest, ADefaultThatIsKnownToBeWrongIsNeverUsed) {
  device_.candidates = {{"default", {1e-3}, Fault::kDropsOneTerm}};
  EXPECT_THAT(Tune().ToString(), HasSubstr("it is the default and no other passed"));

  device_.candidates[0].fault = Fault::kCannotPrepare;
  EXPECT_THAT(Tune().ToString(), HasSubstr("no candidate could be timed: it does not load"));
}

TEST_F(AutotunerTest, TheFallbackAfterAFailedRaceIsChecked) {
  options_.memory_budget_bytes = 1000;
  device_.candidates[0].fault = Fault::kDropsOneTerm;
  EXPECT_THAT(Tune().ToString(),
              AllOf(HasSubstr("WRONG_RESULT"), HasSubstr("it was the fallback")));
}

TEST_F(AutotunerTest, WeightsAreColdOnlyIfTheyOutgrowTheCache) {
  sites_ = {{FakeGemm(1, 40, 40), "a"}, {FakeGemm(1, 4, 4), "b"}};
  sites_[0].problem.mutable_gemm()->mutable_b()->set_constant(true);
  Picks();
  EXPECT_FALSE(outcome_.logs.logs(0).cold_weights());
  sites_.resize(4, TuningSite(sites_[0]));
  Picks();
  EXPECT_TRUE(outcome_.logs.logs(0).cold_weights());
  EXPECT_FALSE(outcome_.logs.logs(1).cold_weights());
}

TEST_F(AutotunerTest, RefusesOptionsOutOfRange) {
  for (const AutotuneOptions& options : std::vector<AutotuneOptions>{
           {.level = 6}, {.budget_seconds = -1}, {.shard_index = 2, .shard_count = 2}}) {
    options_ = options;
    EXPECT_TRUE(absl::IsInvalidArgument(Tune()));
  }
}

}  // namespace
}  // namespace gemmsmith
