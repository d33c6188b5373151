// The installed CUDA toolkit, for the tests that are skipped without one.

#ifndef GEMMSMITH_TESTS_RUNTIME_CUDA_TOOLKIT_H_
#define GEMMSMITH_TESTS_RUNTIME_CUDA_TOOLKIT_H_

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gemmsmith {

inline std::string InToolkit(const std::string& path) {
  const char* home = std::getenv("CUDA_HOME");
  return std::string(home != nullptr ? home : "/usr/local/cuda") + "/" + path;
}

inline bool HasToolkit() { return std::filesystem::exists(InToolkit("bin/ptxas")); }

// Expects the command to succeed, and returns all that it printed.
inline std::string OutputOf(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor)
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  std::string output;
  std::array<char, 256> line = {};
  while (pipe != nullptr && fgets(line.data(), line.size(), pipe) != nullptr) output += line.data();
  EXPECT_TRUE(pipe != nullptr && pclose(pipe) == 0) << command << "\n" << output;
  return output;
}

inline void ExpectAssemblesWithoutSpills(const std::string& ptx, const std::string& architecture) {
  const std::string path = testing::TempDir() + "/module.ptx";
  std::ofstream(path) << ptx;
  const std::string output = OutputOf(
      "'" + InToolkit("bin/ptxas") + "' -v -o /dev/null -arch=" + architecture + " '" + path + "'");
  EXPECT_THAT(output, testing::HasSubstr(" 0 bytes spill stores"));
  EXPECT_THAT(output, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill")));
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_RUNTIME_CUDA_TOOLKIT_H_
