// The options of a compile, by the names that opt-tool and the C, C++ and Python APIs share.

#ifndef GEMMSMITH_COMPILER_OPTIONS_H_
#define GEMMSMITH_COMPILER_OPTIONS_H_

#include <string>
#include <vector>

#include "base/flags.h"
#include "compiler/compile.h"

namespace gemmsmith {

// The caller acts on the last two, since it reads the files and shows the messages.
struct CompileFlags {
  CompileOptions compile;
  std::vector<std::string> weights_files;
  bool explain = false;
};

// `to` must outlive `flags`.
void AddCompileFlags(FlagSet& flags, CompileFlags& to);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_OPTIONS_H_
