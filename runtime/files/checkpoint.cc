// Finds the safetensors files of a checkpoint, as transformers and diffusers save one.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "runtime/files/stored_tensor.h"
#include "runtime/files/tensor_file.h"

namespace gemmsmith {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsualNames[] = {"model.safetensors", "diffusion_pytorch_model.safetensors",
                                       "weights.safetensors"};
constexpr char kIndexEnding[] = ".index.json";
constexpr int64_t kMaxIndexBytes = 100'000'000;  // As for the header of one file.

absl::StatusOr<fs::path> FindIn(const fs::path& folder) {
  for (const std::string name : kUsualNames) {
    for (const fs::path& path : {folder / name, folder / (name + kIndexEnding)}) {
      if (std::error_code error; fs::exists(path, error)) return path;
    }
  }
  return absl::NotFoundError(absl::StrCat("the folder '", folder.string(), "' has none of ",
                                          absl::StrJoin(kUsualNames, ", "),
                                          ", nor an index of one; name the file itself"));
}

struct Checkpoint {
  std::string index;  // Empty if there is one file.
  std::set<std::string> shards;
};

absl::StatusOr<Checkpoint> FindCheckpoint(fs::path path) {
  if (std::error_code error; fs::is_directory(path, error)) {
    GS_ASSIGN_OR_RETURN(path, FindIn(path));
  }
  if (!path.string().ends_with(kIndexEnding)) return Checkpoint{.shards = {path}};
  GS_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxIndexBytes));
  const auto index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto invalid = absl::InvalidArgumentError(absl::StrCat(
      path.string(),
      ": an index needs a \"weight_map\" that names a file beside it for each tensor"));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) return invalid;
  Checkpoint checkpoint = {.index = path};
  for (const nlohmann::json& name : *map) {
    if (!name.is_string() || fs::path(name.get<std::string>()).has_parent_path()) return invalid;
    checkpoint.shards.insert(path.parent_path() / name.get<std::string>());
  }
  return checkpoint;
}

}  // namespace

std::vector<std::string> FilesOfCheckpoint(const std::string& path) {
  const Checkpoint checkpoint = FindCheckpoint(path).value_or(Checkpoint{.shards = {path}});
  std::vector<std::string> files(checkpoint.shards.begin(), checkpoint.shards.end());
  if (!checkpoint.index.empty()) files.push_back(checkpoint.index);
  return files;
}

absl::StatusOr<StoredTensors> OpenSafetensors(const std::string& path, FileAccess access) {
  GS_ASSIGN_OR_RETURN(const Checkpoint checkpoint, FindCheckpoint(path));
  StoredTensors all;
  for (const std::string& shard : checkpoint.shards) {
    GS_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(shard, access));
    GS_ASSIGN_OR_RETURN(StoredTensors tensors, ParseSafetensors(file, shard));
    all.merge(tensors);
    if (tensors.empty()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        tensors.begin()->second.place, " is in another shard too; download the checkpoint again"));
  }
  return all;
}

}  // namespace gemmsmith
