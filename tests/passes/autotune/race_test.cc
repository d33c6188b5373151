#include "passes/autotune/race.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "passes/autotune/messages.h"
#include "tests/passes/autotune/fake_device.h"

namespace gemmsmith {
namespace {

using Result = proto::AutotuneResult;
using testing::ElementsAre;
using testing::HasSubstr;

// It has an alpha, a C and gaps in D, so that every fault can show.
proto::Problem FullGemm(ElementType type = proto::F32) {
  proto::Problem problem = FakeGemm(5, 7, 16, type, /*gap=*/2);
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gemm.set_alpha(0.125);
  gemm.set_beta(2);
  *gemm.mutable_c() = gemm.d();
  return problem;
}

RaceResult Race(FakeDevice& device, const RaceOptions& options = {},
                const proto::Problem& problem = FullGemm()) {
  return RunRace(device, problem, device.Candidates(problem, false).value(), options).value();
}

std::vector<Result::Verdict> Verdicts(const RaceResult& race) {
  std::vector<Result::Verdict> verdicts;
  verdicts.reserve(race.results.size());
  for (const Result& result : race.results) verdicts.push_back(result.verdict());
  return verdicts;
}

struct FaultCase {
  std::string name;
  Fault fault;
  Result::FailureKind kind;
  std::string message;
};

class FaultTest : public testing::TestWithParam<FaultCase> {};

// The sound candidates share their packed B and their workspace with the faulty one, and must not
// be blamed for what it did to them.
TEST_P(FaultTest, FastestCandidateLoses) {
  const FakeCandidate faulty = {"faulty", {1e-4}, GetParam().fault, 64, /*packs=*/true};
  const FakeCandidate slow = {"slow", {1.5e-3}, Fault::kNone, 64, /*packs=*/true};
  const FakeCandidate sound = {"sound", {1e-3}, Fault::kNone, 64, /*packs=*/true};
  for (const ElementType type : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
    for (const int position : {0, 1, 2}) {
      SCOPED_TRACE(testing::Message() << ElementTypeName(type) << " at " << position);
      FakeDevice device({slow, sound});
      device.candidates.insert(device.candidates.begin() + position, faulty);
      const RaceResult race = Race(device, {}, FullGemm(type));

      ASSERT_TRUE(race.winner.has_value());
      EXPECT_EQ(race.results[race.winner.value_or(0)].summary(), "sound");
      for (const Result& result : race.results) {
        EXPECT_EQ(result.has_failure(), result.summary() == "faulty") << result.DebugString();
      }
      EXPECT_EQ(race.results[position].verdict(), Result::FAILED);
      EXPECT_EQ(race.results[position].failure().kind(), GetParam().kind);
      EXPECT_THAT(race.results[position].failure().msg(), HasSubstr(GetParam().message));
      EXPECT_EQ(device.bytes_held, 0);
    }
  }
}

constexpr Result::FailureKind kWrong = Result::WRONG_RESULT;
constexpr Result::FailureKind kStray = Result::REDZONE_MODIFIED;

INSTANTIATE_TEST_SUITE_P(
    Race, FaultTest,
    testing::ValuesIn(std::vector<FaultCase>{
        {"WritesNothing", Fault::kWritesNothing, kWrong, "35 of 35 elements of D were not written"},
        {"SkipsLastRow", Fault::kSkipsLastRow, kWrong, "the first is [4, 0]"},
        {"WritesPastEnd", Fault::kWritesPastEnd, kStray, "from the end of D"},
        {"WritesBeforeStart", Fault::kWritesBeforeStart, kStray, "to -1 from the start of D"},
        {"WritesBetweenRows", Fault::kWritesBetweenRows, kStray, "of D, first at offset 7"},
        {"OverrunsWorkspace", Fault::kOverrunsWorkspace, kStray, "the end of the workspace"},
        {"DamagesInput", Fault::kDamagesInput, kStray, "changed its input A, first at element 3"},
        {"DamagesPackedInput", Fault::kDamagesPackedInput, kStray, "changed its input packed B"},
        {"OverrunsPacking", Fault::kOverrunsPacking, kStray, "from the end of packed B"},
        {"DropsOneTerm", Fault::kDropsOneTerm, kWrong, "of 35 elements are wrong"},
        {"IgnoresAlpha", Fault::kIgnoresAlpha, kWrong, "of 35 elements are wrong"},
        {"IgnoresC", Fault::kIgnoresC, kWrong, "of 35 elements are wrong"},
        {"AddsToOutput", Fault::kAddsToOutput, kWrong, "elements"},
        {"ReadsWorkspace", Fault::kReadsWorkspace, kWrong, "elements"},
        {"WrongAfterFirstRun", Fault::kWrongAfterFirstRun, kWrong, "of 35 elements are wrong"},
        {"CannotPrepare", Fault::kCannotPrepare, Result::DISQUALIFIED, "it does not load"},
        {"CannotRun", Fault::kCannotRun, Result::DISQUALIFIED, "the launch failed"},
    }),
    [](const auto& info) { return info.param.name; });

TEST(Race, ATieGoesToAFarSmallerWorkspace) {
  const auto winner = [](int64_t first_bytes, double second_seconds) {
    FakeDevice device({{"first", {1e-3}, Fault::kNone, first_bytes},
                       {"second", {second_seconds}, Fault::kNone, 1 << 20}});
    return Race(device).winner;
  };
  EXPECT_EQ(winner(4 << 20, 1.001e-3), 1);
  EXPECT_EQ(winner(4 << 20, 1.5e-3), 0);
  EXPECT_EQ(winner((1 << 20) + 4096, 1e-3), 0);
}

TEST(Race, ToleranceAdmitsRoundingAndNoDroppedTerm) {
  for (const ElementType type : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
    for (const int64_t k : {1, 64, 3072, 20000}) {
      SCOPED_TRACE(testing::Message() << ElementTypeName(type) << " K = " << k);
      FakeDevice device({{"drops", {0.1}, Fault::kDropsOneTerm}, {"sound", {0.2}}});
      proto::Problem problem = FakeGemm(3, 5, k, type);
      problem.mutable_gemm()->set_alpha(0.125);
      EXPECT_THAT(Verdicts(Race(device, {}, problem)),
                  ElementsAre(Result::FAILED, Result::SELECTED));
    }
  }
}

// It comes first and is the fastest, so no other candidate's result could have exposed it.
TEST(Race, OneWrongElementInTheMiddleOfALargeResultLoses) {
  FakeDevice device({{"flawed", {0.1}, Fault::kDropsOneTermOfOneElement}, {"sound", {0.2}}});
  const RaceResult race = Race(device, {}, FakeGemm(2048, 2048, 1));
  EXPECT_THAT(Verdicts(race), ElementsAre(Result::FAILED, Result::SELECTED));
  EXPECT_THAT(race.results[0].failure().msg(),
              testing::AllOf(HasSubstr("D[1025, 1021]"), HasSubstr("1 of 4194304 elements")));
}

TEST(Race, OneMissingTermOfOneElementShowsInEveryTypeAndBehindAnEpilogue) {
  const auto tanh = [](const proto::ScalarFunction&, std::vector<Estimate> values, const auto&) {
    for (auto& [value, error] : values) value = std::tanh(value);
    return values;
  };
  for (const ElementType type : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
    FakeDevice device({{"sound", {0.2}}, {"flawed", {0.9}, Fault::kDropsOneTermOfOneElement}});
    device.epilogue = [](double x) { return std::tanh(x); };
    proto::Problem problem = FakeGemm(100, 90, 8, type);
    problem.mutable_gemm()->set_beta(0.5);
    *problem.mutable_gemm()->mutable_c() = problem.gemm().d();
    problem.mutable_gemm()->mutable_epilogue()->set_mlir("tanh");
    EXPECT_THAT(Verdicts(Race(device, {.scalar_reference = tanh}, problem)),
                ElementsAre(Result::SELECTED, Result::FAILED))
        << ElementTypeName(type);
  }
}

TEST(Race, TheWinnersOwnPackingIsCheckedOnEveryElement) {
  FakeDevice device({{"sound", {0.15}, Fault::kNone, 64, /*packs=*/true},
                     {"flawed", {0.1}, Fault::kPacksOneElementWrongly, 64, /*packs=*/true}});
  const RaceResult race = Race(device, {}, FakeGemm(1, 10000, 2));
  EXPECT_THAT(Verdicts(race), ElementsAre(Result::SELECTED, Result::FAILED));
  EXPECT_THAT(race.results[1].failure().msg(), HasSubstr("1 of 10000 elements"));
}

TEST(Race, AMistakeThatFallsInStepWithTheShortPeriodStillLoses) {
  FakeDevice device({{"flawed", {0.1}, Fault::kRepeatsAfter29Rows}, {"sound", {0.15}}});
  const RaceResult race = Race(device, {}, FakeGemm(64, 8, 8));
  EXPECT_THAT(Verdicts(race), ElementsAre(Result::FAILED, Result::SELECTED));
  EXPECT_THAT(race.results[0].failure().msg(), HasSubstr("sampled elements are wrong"));
}

TEST(Race, NoCandidateWinsIfAllFail) {
  FakeDevice device({{"a", {1e-3}, Fault::kSkipsLastRow}, {"b", {1e-3}, Fault::kCannotRun}});
  EXPECT_EQ(Race(device).winner, std::nullopt);
}

TEST(Race, EachLevelAddsOneThing) {
  for (const int level : {1, 2, 3, 4}) {
    SCOPED_TRACE(level);
    FakeDevice device({{"sound", {1e-3}}, {"wrong", {1e-4}, Fault::kIgnoresC}});
    const RaceResult race = Race(device, {.level = level});
    EXPECT_EQ(device.first_elements_of_a == std::set<double>{0}, level < 2);
    EXPECT_EQ(device.saw_stale_output, level == 2);
    EXPECT_EQ(race.winner, level == 4 ? 0 : 1);
  }
}

TEST(Race, SaysWhyEachLoserLost) {
  FakeDevice device({{"far", {5e-3}},
                     {"near", {1.3e-3}},
                     {"best", {1e-3}},
                     {"tie", {0.995e-3}},
                     {"late", {1e-4}}});
  const RaceResult race = Race(device, {.effort = {.candidates = 4}});
  EXPECT_THAT(Verdicts(race), ElementsAre(Result::DROPPED, Result::SLOWER, Result::SELECTED,
                                          Result::NEAR_TIE, Result::NOT_TIMED));
  EXPECT_DOUBLE_EQ(ToSeconds(race.results[0].run_time()), 5e-3);
  EXPECT_EQ(race.results[0].samples(), 1);
  EXPECT_EQ(race.results[2].samples(), Effort().rounds);
  EXPECT_FALSE(race.results[4].has_run_time());
}

TEST(Race, KeepsTheDefaultUnlessItIsBeatenByMoreThanTheNoise) {
  FakeDevice quiet({{"default", {1e-3}}, {"rival", {0.97e-3}}});
  EXPECT_EQ(Race(quiet).winner, 1);

  FakeDevice noisy({{"default", {0.9e-3, 1e-3, 1.1e-3}}, {"rival", {1.07e-3, 0.97e-3, 0.87e-3}}});
  EXPECT_THAT(Verdicts(Race(noisy)), ElementsAre(Result::SELECTED, Result::NEAR_TIE));

  noisy.candidates[1].seconds = {0.9e-3, 0.8e-3, 0.7e-3};
  EXPECT_EQ(Race(noisy).winner, 1);

  // A machine that slows both in the same rounds hides nothing.
  noisy.candidates[1].seconds = {0.87e-3, 0.97e-3, 1.07e-3};
  EXPECT_EQ(Race(noisy).winner, 1);
}

TEST(Race, AnInterruptionDoesNotDecide) {
  for (size_t run = 0; run < 8; ++run) {
    FakeDevice device({{"steady", {1.2e-3}}, {"interrupted", std::vector(100, 1e-3)}});
    device.candidates[1].seconds[run] = 20e-3;
    EXPECT_EQ(Race(device).winner, 1) << "interrupted in run " << run;
  }
}

TEST(Race, ABusyMomentDoesNotPutTheDefaultOut) {
  FakeDevice device({{"default", std::vector(100, 1e-3)}, {"rival", {1.2e-3}}});
  std::fill_n(device.candidates[0].seconds.begin(), 3, 3e-3);
  EXPECT_EQ(Race(device).winner, 0);
}

TEST(Race, OneRoundDoesNotPutTheDefaultBehind) {
  FakeDevice device({{"default", std::vector(100, 0.1)}, {"rival", {0.11}}});
  std::fill_n(device.candidates[0].seconds.begin(), 3, 0.15);
  EXPECT_EQ(Race(device, {.effort = {.rounds = 1}}).winner, 0);
}

TEST(Race, ASlowFirstRunDoesNotCount) {
  for (const double seconds : {1e-5, 1e-3, 0.1}) {
    FakeDevice device({{"eager", {1.5 * seconds}}, {"lazy", std::vector(5000, seconds)}});
    device.candidates[1].seconds[0] = 2;
    EXPECT_EQ(Race(device).winner, 1) << seconds;
  }
}

TEST(Race, TimedRunsTakeFactorsThatHaveLeftTheCache) {
  FakeDevice device({{"a", {1e-3}}, {"b", {1e-3}}});
  constexpr int64_t kBytesOfB = 32 * 32 * 4;
  Race(device, {}, FakeGemm(1, 32, 32));
  EXPECT_GT(std::ssize(device.addresses_of_b) * kBytesOfB, device.cache_bytes());
}

TEST(Race, StaysWithinTheMemoryBudget) {
  constexpr int64_t kBudget = 1 << 20;
  FakeDevice device({{"small", {1e-3}}, {"greedy", {1e-4}, Fault::kNone, kBudget}});
  const RaceResult race = Race(device, {.memory_budget_bytes = kBudget});
  EXPECT_EQ(race.winner, 0);
  EXPECT_TRUE(race.out_of_memory);
  EXPECT_EQ(race.results[1].failure().kind(), Result::DISQUALIFIED);
  EXPECT_LE(device.most_bytes_held, kBudget);
}

TEST(Race, ChecksOneCandidateHoweverShortTheTime) {
  FakeDevice device({{"wrong", {1e-4}, Fault::kIgnoresC}, {"sound", {1e-3}}, {"best", {5e-4}}});
  const RaceResult race = Race(device, {.budget_seconds = 0});
  EXPECT_THAT(Verdicts(race), ElementsAre(Result::FAILED, Result::SELECTED, Result::NOT_TIMED));
  EXPECT_TRUE(race.out_of_time);
}

}  // namespace
}  // namespace gemmsmith
