// Compiles layer.mlir in this process, runs it, and saves it for run_layer.

#include <gemmsmith/gemmsmith.h>

#include <cstdio>

namespace {

gemmsmith::Status CompileAndRun(const char* model_path, const char* executable_path) {
  auto compilation = gemmsmith::Compilation::FromFile(model_path, {{"weight-args", "w"}});
  if (!compilation) return compilation.error();
  const auto executable = compilation->Load();
  if (!executable) return executable.error();

  const float w[] = {1, -1, 2, -2, 3, 2};
  const auto model = executable->BindWeights({{w, {3, 2}}});
  if (!model) return model.error();

  const float x[] = {1, 2, 3, 4, 5, 6};
  float y[4];
  if (auto status = model->Run({{x, {2, 3}}}, {{y, {2, 2}}}); !status) return status;
  std::printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  return compilation->Save(executable_path);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: compile_layer layer.mlir layer.gsx\n");
    return 2;
  }
  const gemmsmith::Status status = CompileAndRun(argv[1], argv[2]);
  if (!status) std::fprintf(stderr, "%s\n", status.message());
  return status ? 0 : 1;
}
