#include "runtime/cpu/loaded_object.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/cpu/relocation.h"

namespace gemmsmith {
namespace {

#if defined(__x86_64__)
constexpr uint16_t kMachine = EM_X86_64;
#else
constexpr uint16_t kMachine = EM_AARCH64;
#endif

constexpr uint64_t kMaxAlignment = 4096;  // What any mapping has.

absl::Status Require(bool condition, absl::string_view fault) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(fault);
}

absl::StatusOr<absl::string_view> Part(absl::string_view file, uint64_t offset, uint64_t bytes) {
  GS_RETURN_IF_ERROR(
      Require(offset <= file.size() && bytes <= file.size() - offset, "the object is cut short"));
  return file.substr(offset, bytes);
}

template <typename Entry>
absl::StatusOr<std::vector<Entry>> Table(absl::string_view file, uint64_t offset, uint64_t bytes) {
  GS_ASSIGN_OR_RETURN(const absl::string_view part, Part(file, offset, bytes));
  std::vector<Entry> table(part.size() / sizeof(Entry));
  part.copy(reinterpret_cast<char*>(table.data()), table.size() * sizeof(Entry));
  return table;
}

// The image holds a link for each symbol, and then the sections.
class Linker {
 public:
  explicit Linker(absl::string_view file) : file_(file) {}

  absl::StatusOr<std::shared_ptr<void>> Link(absl::flat_hash_map<std::string, void*>& exports) {
    GS_RETURN_IF_ERROR(ReadTables());
    GS_ASSIGN_OR_RETURN(const size_t bytes, LayOut());
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map memory");
    std::shared_ptr<void> image(mapped, [bytes](void* data) { munmap(data, bytes); });
    image_ = static_cast<std::byte*>(mapped);
    for (size_t i = 0; i < sections_.size(); ++i) {
      if (!offsets_[i]) continue;
      std::memcpy(image_ + *offsets_[i], file_.data() + sections_[i].sh_offset,
                  sections_[i].sh_size);
    }
    GS_RETURN_IF_ERROR(ResolveSymbols(exports));
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_RELA) GS_RETURN_IF_ERROR(ApplyRelocations(section));
    }
    __builtin___clear_cache(static_cast<char*>(mapped), static_cast<char*>(mapped) + bytes);
    if (mprotect(mapped, bytes, PROT_READ | PROT_EXEC) != 0) {
      return absl::ErrnoToStatus(errno,
                                 "the system does not let this process make memory executable");
    }
    return image;
  }

 private:
  absl::Status ReadTables() {
    GS_ASSIGN_OR_RETURN(const auto headers, Table<Elf64_Ehdr>(file_, 0, sizeof(Elf64_Ehdr)));
    const Elf64_Ehdr& header = headers.front();
    GS_RETURN_IF_ERROR(Require(absl::StartsWith(file_, ELFMAG) && header.e_type == ET_REL &&
                                   header.e_ident[EI_CLASS] == ELFCLASS64 &&
                                   header.e_machine == kMachine,
                               "it is not an object for this processor"));
    GS_ASSIGN_OR_RETURN(
        sections_, Table<Elf64_Shdr>(file_, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
    const auto table = std::ranges::find(sections_, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    GS_RETURN_IF_ERROR(Require(table != sections_.end() && table->sh_link < sections_.size(),
                               "the object has no symbols"));
    GS_ASSIGN_OR_RETURN(symbols_, Table<Elf64_Sym>(file_, table->sh_offset, table->sh_size));
    const Elf64_Shdr& names = sections_[table->sh_link];
    GS_ASSIGN_OR_RETURN(names_, Part(file_, names.sh_offset, names.sh_size));
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> LayOut() {
    size_t end = symbols_.size() * kLinkBytes;
    offsets_.resize(sections_.size());
    for (size_t i = 0; i < sections_.size(); ++i) {
      const Elf64_Shdr& section = sections_[i];
      if ((section.sh_flags & SHF_ALLOC) == 0) continue;
      const uint64_t alignment = std::max<uint64_t>(section.sh_addralign, 1);
      GS_RETURN_IF_ERROR(Require(section.sh_type != SHT_NOBITS && alignment <= kMaxAlignment,
                                 "the object has a section that is not code or constants"));
      GS_RETURN_IF_ERROR(Part(file_, section.sh_offset, section.sh_size).status());
      offsets_[i] = (end + alignment - 1) / alignment * alignment;
      end = *offsets_[i] + section.sh_size;
    }
    return end;
  }

  bool IsLoaded(size_t section) const { return section < offsets_.size() && offsets_[section]; }

  absl::Status ResolveSymbols(absl::flat_hash_map<std::string, void*>& exports) {
    addresses_.resize(symbols_.size());
    for (size_t i = 1; i < symbols_.size(); ++i) {
      const Elf64_Sym& symbol = symbols_[i];
      const absl::string_view rest = absl::ClippedSubstr(names_, symbol.st_name);
      const std::string name(rest.substr(0, rest.find('\0')));
      void* address = nullptr;
      if (symbol.st_shndx == SHN_UNDEF) {
        address = dlsym(RTLD_DEFAULT, name.c_str());
        GS_RETURN_IF_ERROR(
            Require(address != nullptr, "the process has no function named " + name));
      } else if (IsLoaded(symbol.st_shndx)) {
        GS_RETURN_IF_ERROR(Require(symbol.st_value <= sections_[symbol.st_shndx].sh_size,
                                   "a symbol is out of bounds"));
        address = image_ + *offsets_[symbol.st_shndx] + symbol.st_value;
        if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) exports[name] = address;
      }
      addresses_[i] = reinterpret_cast<uintptr_t>(address);
      WriteLink(kMachine, addresses_[i], image_ + i * kLinkBytes);
    }
    return absl::OkStatus();
  }

  absl::Status ApplyRelocations(const Elf64_Shdr& table) const {
    if (!IsLoaded(table.sh_info)) return absl::OkStatus();
    const std::span section(image_ + *offsets_[table.sh_info], sections_[table.sh_info].sh_size);
    GS_ASSIGN_OR_RETURN(const auto entries,
                        Table<Elf64_Rela>(file_, table.sh_offset, table.sh_size));
    for (const Elf64_Rela& entry : entries) {
      const size_t symbol = ELF64_R_SYM(entry.r_info);
      GS_RETURN_IF_ERROR(Require(symbol < symbols_.size() && entry.r_offset < section.size(),
                                 "a relocation is out of bounds"));
      const std::span bytes = section.subspan(entry.r_offset);
      const Relocation relocation = {
          .type = static_cast<uint32_t>(ELF64_R_TYPE(entry.r_info)),
          .place = reinterpret_cast<uintptr_t>(bytes.data()),
          .symbol = addresses_[symbol],
          .addend = entry.r_addend,
          .link = reinterpret_cast<uintptr_t>(image_ + symbol * kLinkBytes),
          .imported = symbols_[symbol].st_shndx == SHN_UNDEF};
      GS_RETURN_IF_ERROR(Relocate(kMachine, relocation, bytes));
    }
    return absl::OkStatus();
  }

  absl::string_view file_;
  absl::string_view names_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::vector<std::optional<size_t>> offsets_;  // In the image, of the sections that are loaded.
  std::vector<uint64_t> addresses_;             // Of the symbols.
  std::byte* image_ = nullptr;
};

}  // namespace

absl::StatusOr<LoadedObject> LoadedObject::Load(absl::string_view object) {
  LoadedObject loaded;
  absl::StatusOr<std::shared_ptr<void>> image = Linker(object).Link(loaded.exports_);
  if (!image.ok()) return ErrorAt("cannot load generated code", image.status());
  loaded.image_ = *std::move(image);
  return loaded;
}

}  // namespace gemmsmith
