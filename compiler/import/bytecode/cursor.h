// Reads the numbers and blobs of MLIR's bytecode. After the first fault every read gives 0 or
// nothing, so callers need check only once, at the end.

#ifndef GEMMSMITH_COMPILER_IMPORT_BYTECODE_CURSOR_H_
#define GEMMSMITH_COMPILER_IMPORT_BYTECODE_CURSOR_H_

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "compiler/import/limits.h"
#include "llvm/ADT/StringRef.h"

namespace gemmsmith::bytecode {

// What all the cursors on one file share.
class Progress {
 public:
  explicit Progress(llvm::StringRef file)
      : start_(file.data()), text_left_(kMaxAliasBytes + kMaxTextPerByte * std::ssize(file)) {}

  const char* start() const { return start_; }

  void Fail(const std::string& why = "is cut short or damaged") {
    if (ok()) fault_ = why;
  }
  bool ok() const { return fault_.empty(); }
  const std::string& fault() const { return fault_; }

  // Every piece of text that is made passes through here. Gives it back, unless it is too much.
  llvm::StringRef Spend(llvm::StringRef text) {
    text_left_ -= static_cast<int64_t>(text.size());
    if (text_left_ < 0) Fail("stands for more text than the limit");
    return ok() ? text : "";
  }

 private:
  const char* start_;
  std::string fault_;
  int64_t text_left_;
};

class Cursor {
 public:
  struct Flagged {
    uint64_t number;
    bool flag;
  };

  Cursor(llvm::StringRef bytes, Progress& progress) : rest_(bytes), progress_(&progress) {}

  bool AtEnd() const { return rest_.empty() || !progress_->ok(); }
  llvm::StringRef rest() const { return rest_; }

  llvm::StringRef Bytes(uint64_t count) {
    if (count > rest_.size()) progress_->Fail();
    if (!progress_->ok()) return "";
    const llvm::StringRef taken = rest_.take_front(count);
    rest_ = rest_.drop_front(count);
    return taken;
  }

  uint8_t Byte() { return static_cast<uint8_t>(LittleEndian(Bytes(1))); }

  // The first byte's trailing zeros count the bytes that follow.
  uint64_t Number() {
    const uint8_t first = Byte();
    const int more = std::countr_zero(first);
    const uint64_t high = LittleEndian(Bytes(more));
    return more == 8 ? high : (high << 8 | first) >> (more + 1);
  }

  int64_t Signed() {
    const uint64_t zigzag = Number();
    return static_cast<int64_t>((zigzag >> 1) ^ -(zigzag & 1));
  }

  Flagged NumberAndFlag() {
    const uint64_t both = Number();
    return {both >> 1, (both & 1) != 0};
  }

  // The length of a list whose items follow, and take a byte or more each.
  uint64_t Bounded(uint64_t count) {
    if (count > rest_.size()) progress_->Fail();
    return progress_->ok() ? count : 0;
  }
  uint64_t Count() { return Bounded(Number()); }

  llvm::StringRef Blob() { return Bytes(Number()); }

  // To a multiple of `alignment` from the start of the file.
  void Align(uint64_t alignment) {
    if (!std::has_single_bit(alignment)) return progress_->Fail();
    Bytes(-static_cast<uint64_t>(rest_.data() - progress_->start()) & (alignment - 1));
  }

  // An element of a table, or a default one if the table is too short.
  template <typename Item>
  Item At(const std::vector<Item>& table, uint64_t index) {
    if (index >= table.size()) progress_->Fail();
    return progress_->ok() ? table[index] : Item();
  }

  static uint64_t LittleEndian(llvm::StringRef bytes) {
    uint64_t value = 0;
    for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
    return value;
  }

 private:
  llvm::StringRef rest_;
  Progress* progress_;
};

}  // namespace gemmsmith::bytecode

#endif  // GEMMSMITH_COMPILER_IMPORT_BYTECODE_CURSOR_H_
