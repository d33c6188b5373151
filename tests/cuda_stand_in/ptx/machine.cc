#include "tests/cuda_stand_in/ptx/machine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/cuda_stand_in/ptx/operations.h"
#include "tests/cuda_stand_in/ptx/races.h"
#include "tests/cuda_stand_in/ptx/tiles.h"

namespace gemmsmith::stand_in::ptx {
namespace {

using Lanes = uint32_t;  // A bit for each.

constexpr int kMaxAccessBytes = 32;

// for (int lane : Each(lanes))
struct Each {
  explicit Each(Lanes all) : lanes(all) {}
  Each begin() const { return *this; }
  Lanes end() const { return 0; }
  bool operator!=(Lanes none) const { return lanes != none; }
  int operator*() const { return std::countr_zero(lanes); }
  void operator++() { lanes &= lanes - 1; }
  Lanes lanes;
};

uint64_t LaneValue(const std::byte* lanes, bool wide, int lane) {
  return wide ? ReadLane<uint64_t>(lanes, lane) : ReadLane<uint32_t>(lanes, lane);
}

struct Warp {
  uint64_t Get(Register r, int lane) const {
    return LaneValue(&registers[r.offset], r.wide(), lane);
  }

  void Set(Register r, int lane, uint64_t value) {
    if (r.wide()) {
      std::memcpy(&registers[r.offset + 8 * lane], &value, 8);
    } else {
      std::memcpy(&registers[r.offset + 4 * lane], &value, 4);
    }
  }

  void Fill(Register r, uint64_t value) {
    for (int lane = 0; lane < kWarpSize; ++lane) Set(r, lane, value);
  }

  Lanes Where(Register predicate) const {
    Lanes lanes = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      lanes |= Lanes{ReadLane<bool>(&registers[predicate.offset], lane)} << lane;
    }
    return lanes;
  }

  void Move(Lanes lanes, int64_t pc) {
    for (const int lane : Each(lanes)) pcs[lane] = pc;
  }

  // If others are parked there already, they all try again together.
  void Park(Lanes lanes, int64_t pc) {
    Lanes earlier = 0;
    for (const int lane : Each(parked)) earlier |= Lanes{pcs[lane] == pc} << lane;
    parked = earlier == 0 ? parked | lanes : parked & ~earlier;
    Move(lanes, pc);
  }

  int index = 0;
  std::vector<std::byte> registers;
  std::vector<std::byte> local;
  std::array<int64_t, kWarpSize> pcs = {};
  Lanes live = 0;
  Lanes at_barrier = 0;  // Their pc is just after it.
  Lanes parked = 0;      // Their pc is at a shuffle or warp barrier, for which others are late.
};

// The smallest access that could reach `space`.
uint64_t Granule(const Kernel& kernel, Space space) {
  uint64_t granule = kMaxAccessBytes;
  for (const Instruction& in : kernel.code) {
    if (in.element_bytes != 0 && (in.space == space || in.space == Space::kGeneric)) {
      granule = std::min<uint64_t>(granule, uint64_t{in.element_bytes} * in.elements);
    }
  }
  return granule;
}

uint32_t Coordinate(const Dimensions& size, uint64_t index, int axis) {
  for (int i = 0; i < axis; ++i) index /= size[i];
  return index % size[axis];
}

// Methods that return a bool return false after a fault.
class Machine {
 public:
  Machine(const Kernel& kernel, const Launch& launch, Memory& memory)
      : kernel_(kernel),
        launch_(launch),
        memory_(memory),
        parameters_(launch.parameters),
        shared_(kernel.shared.bytes + launch.dynamic_shared_bytes),
        watches_global_(Setting("GLOBAL_RACES", 1) != 0),
        global_races_(Granule(kernel, Space::kGlobal), /*per_block=*/false),
        shared_races_(Granule(kernel, Space::kShared), /*per_block=*/true) {}

  Outcome Run() {
    const uint64_t threads = Volume(launch_.block);
    const int warps = static_cast<int>((threads + kWarpSize - 1) / kWarpSize);
    const bool has_barrier = std::ranges::any_of(
        kernel_.code, [](const Instruction& in) { return in.opcode == Opcode::kBarrier; });
    // With no barrier each warp ends before the next starts, and they can share their registers.
    warps_.resize(has_barrier ? warps : 1);
    for (Warp& warp : warps_) {
      warp.registers.resize(kernel_.register_bytes);
      warp.local.resize(kernel_.local.bytes * kWarpSize);
      for (const auto& [where, value] : kernel_.literals) warp.Fill(where, value);
    }
    for (block_ = 0; block_ < Volume(launch_.grid); ++block_) {
      std::ranges::fill(shared_, std::byte{kPoison});
      global_races_.StartBlock();
      shared_races_.StartBlock();
      for (int index = 0; index < warps; ++index) {
        Warp& warp = warps_[index % warps_.size()];
        Start(warp, index, threads);
        if (!Resume(warp)) return fault_;
      }
      while (ReleaseBarrier()) {
        for (Warp& warp : warps_) {
          if (!Resume(warp)) return fault_;
        }
      }
      STAND_IN_TRY(fault_);
    }
    return {};
  }

 private:
  void Start(Warp& warp, int index, uint64_t threads) {
    warp.index = index;
    const uint64_t first = uint64_t{kWarpSize} * index;
    warp.live = ~Lanes{0} >> (kWarpSize - std::min<uint64_t>(kWarpSize, threads - first));
    warp.pcs.fill(0);
    std::ranges::fill(warp.local, std::byte{kPoison});
    for (const auto& [where, which, axis] : kernel_.specials) {
      if (which == Special::kBlockSize) warp.Fill(where, launch_.block[axis]);
      if (which == Special::kGridSize) warp.Fill(where, launch_.grid[axis]);
      if (which == Special::kBlock) warp.Fill(where, Coordinate(launch_.grid, block_, axis));
      if (which != Special::kThread && which != Special::kLane) continue;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        warp.Set(where, lane,
                 which == Special::kLane ? lane : Coordinate(launch_.block, first + lane, axis));
      }
    }
  }

  // Called when every thread has ended or is at a barrier. Returns whether any goes on.
  bool ReleaseBarrier() {
    const Instruction* first = nullptr;
    for (Warp& warp : warps_) {
      if (warp.at_barrier == 0) continue;
      const int leader = std::countr_zero(warp.at_barrier);
      const Instruction& barrier = kernel_.code[warp.pcs[leader] - 1];
      if (first == nullptr) first = &barrier;
      for (const int lane : Each(std::exchange(warp.at_barrier, 0))) {
        if (warp.pcs[lane] != warp.pcs[leader] || barrier.offset != first->offset) {
          return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, lane, kernel_.code[warp.pcs[lane] - 1],
                      "other threads wait at a different barrier");
        }
      }
    }
    global_races_.Barrier();
    shared_races_.Barrier();
    return first != nullptr;
  }

  // Runs the warp until all its threads have ended or are at a barrier. Those furthest behind go
  // first, so that threads which have diverged meet again.
  bool Resume(Warp& warp) {
    while (const Lanes ready = warp.live & ~warp.at_barrier & ~warp.parked) {
      int64_t pc = INT64_MAX;
      for (const int lane : Each(ready)) pc = std::min(pc, warp.pcs[lane]);
      Lanes group = 0;
      int64_t next_group = INT64_MAX;
      for (const int lane : Each(ready | warp.parked)) {
        if (warp.pcs[lane] == pc) group |= Lanes{1} << lane;
        if (warp.pcs[lane] > pc) next_group = std::min(next_group, warp.pcs[lane]);
      }
      warp.parked &= ~group;
      if (!RunGroup(warp, group, pc, next_group)) return false;
    }
    if (warp.parked == 0) return true;
    const int lane = std::countr_zero(warp.parked);
    return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, lane, kernel_.code[warp.pcs[lane]],
                "a thread of the member mask never arrives");
  }

  // Runs threads that are all at `pc` until they part, wait, end, or catch up with `next_group`.
  bool RunGroup(Warp& warp, Lanes group, int64_t pc, int64_t next_group) {
    while (pc < next_group) {
      const Instruction& in = kernel_.code[pc++];
      Lanes active = group;
      if (in.guard.bits != 0) {
        active &= in.guard_negated ? ~warp.Where(in.guard) : warp.Where(in.guard);
        if (active == 0) continue;
      }
      switch (in.opcode) {
        case Opcode::kCompute:
          Calculate(warp, active, in);
          continue;
        case Opcode::kLoad:
        case Opcode::kStore:
        case Opcode::kAtomic:
          if (!Access(warp, active, in)) return false;
          continue;
        case Opcode::kLoadTile:
        case Opcode::kMultiplyTiles:
          if (active != ~Lanes{0}) {
            return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, std::countr_zero(active), in,
                        "the whole warp must take this instruction together");
          }
          if (in.opcode == Opcode::kMultiplyTiles) {
            MultiplyTiles(kernel_.products[in.offset], warp.registers.data());
          } else if (!LoadTiles(warp, in)) {
            return false;
          }
          continue;
        case Opcode::kShuffle:
        case Opcode::kWarpBarrier:
          if (HaveAllArrived(warp, active, in)) {
            if (!Exchange(warp, active, in)) return false;
            continue;
          }
          warp.Park(active, pc - 1);
          break;
        case Opcode::kBarrier:
          warp.at_barrier |= active;
          warp.Move(active, pc);
          break;
        case Opcode::kBranch:
          if (active == group) {
            pc = in.offset;
            continue;
          }
          warp.Move(active, in.offset);
          break;
        case Opcode::kExit:
          warp.live &= ~active;
          warp.parked = 0;  // They may have been waiting for these.
          break;
        case Opcode::kTrap:
          return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, std::countr_zero(active), in, "trap");
      }
      group &= ~active;
      break;
    }
    warp.Move(group, pc);
    return true;
  }

  static void Calculate(Warp& warp, Lanes active, const Instruction& in) {
    std::byte* registers = warp.registers.data();
    if (active == warp.live) {
      in.compute(registers + in.result.offset, registers, in.operands.data());
      return;
    }
    std::array<std::byte, 8 * size_t{kWarpSize}> result;
    in.compute(result.data(), registers, in.operands.data());
    for (const int lane : Each(active)) {
      warp.Set(in.result, lane, LaneValue(result.data(), in.result.wide(), lane));
    }
  }

  static Lanes Members(const Warp& warp, int lane, const Instruction& in) {
    return warp.Get(in.operands[in.opcode == Opcode::kShuffle ? 3 : 0], lane);
  }

  static bool HaveAllArrived(const Warp& warp, Lanes active, const Instruction& in) {
    Lanes members = 0;
    for (const int lane : Each(active)) members |= Members(warp, lane, in);
    return (members & warp.live & ~active) == 0;
  }

  // The lane that `lane` reads in a shuffle, or -1 if that is outside its segment.
  static int SourceLane(const Warp& warp, int lane, const Instruction& in) {
    const int distance = static_cast<int>(warp.Get(in.operands[1], lane) & 31);
    const int control = static_cast<int>(warp.Get(in.operands[2], lane));
    const int segment = control >> 8 & 31;
    const int bound = (lane & segment) | (control & 31 & ~segment);
    if (in.shuffle == Shuffle::kUp) return lane - distance >= bound ? lane - distance : -1;
    int source = (lane & segment) | (distance & ~segment);
    if (in.shuffle == Shuffle::kDown) source = lane + distance;
    if (in.shuffle == Shuffle::kButterfly) source = lane ^ distance;
    return source <= bound ? source : -1;
  }

  bool Exchange(Warp& warp, Lanes active, const Instruction& in) {
    for (const int lane : Each(active)) {
      if ((Members(warp, lane, in) >> lane & 1) == 0) {
        return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, lane, in, "it is not in its own member mask");
      }
    }
    if (in.opcode == Opcode::kWarpBarrier) {
      global_races_.WarpBarrier(warp.index);
      shared_races_.WarpBarrier(warp.index);
      return true;
    }
    std::array<uint32_t, kWarpSize> values;
    std::memcpy(&values, &warp.registers[in.operands[0].offset], sizeof(values));
    for (const int lane : Each(active)) {
      const int source = SourceLane(warp, lane, in);
      const int from = source < 0 ? lane : source;
      const bool defined = ((active & Members(warp, lane, in)) >> from & 1) != 0;
      warp.Set(in.result, lane, defined ? values[from] : UINT32_MAX);
      if (in.address.bits != 0) warp.Set(in.address, lane, source >= 0);
    }
    return true;
  }

  struct Place {
    std::byte* data = nullptr;  // Null after a fault.
    RaceDetector* races = nullptr;
    uint64_t key = 0;
  };

  Place Locate(Warp& warp, int lane, const Instruction& in, uint64_t bytes) {
    uint64_t address = warp.Get(in.address, lane) + in.offset;
    if (!in.address.wide()) address = static_cast<uint32_t>(address);
    Space space = in.space;
    if (space == Space::kGeneric) {
      space = Space::kGlobal;
      for (const Space other : {Space::kShared, Space::kLocal, Space::kParameter}) {
        if (address >> kWindowShift == static_cast<uint64_t>(other)) space = other;
      }
      address -= WindowOf(space);
    }
    if ((address & (bytes - 1)) != 0) {
      Fail(CUDA_ERROR_MISALIGNED_ADDRESS, warp, lane, in,
           absl::StrFormat("the address %#x is misaligned for %d bytes", address, bytes));
      return {};
    }
    if (space != Space::kGlobal) return LocateVariable(warp, lane, in, space, address, bytes);
    if (!region_.Holds(address, bytes)) {
      region_ = memory_.Find(address);
      if (!region_.Holds(address, bytes)) {
        Fail(CUDA_ERROR_ILLEGAL_ADDRESS, warp, lane, in,
             memory_.Check(CUDA_ERROR_ILLEGAL_ADDRESS, "the address", address, bytes).reason);
        return {};
      }
    }
    return {region_.data + (address - region_.start), watches_global_ ? &global_races_ : nullptr,
            address};
  }

  Place LocateVariable(Warp& warp, int lane, const Instruction& in, Space space, uint64_t address,
                       uint64_t bytes) {
    const Layout& layout = space == Space::kShared  ? kernel_.shared
                           : space == Space::kLocal ? kernel_.local
                                                    : kernel_.parameters;
    const uint64_t index = (address >> kVariableShift) - 1;
    if (index >= layout.variables.size() ||
        (space == Space::kParameter && in.opcode != Opcode::kLoad)) {
      Fail(CUDA_ERROR_ILLEGAL_ADDRESS, warp, lane, in,
           absl::StrFormat("the address %#x is out of bounds of every variable", address));
      return {};
    }
    const Variable& variable = layout.variables[index];
    const uint64_t size = variable.dynamic ? launch_.dynamic_shared_bytes : variable.bytes;
    const uint64_t offset = address - ((index + 1) << kVariableShift) - variable.alignment;
    if (offset >= size || bytes > size - offset) {
      Fail(CUDA_ERROR_ILLEGAL_ADDRESS, warp, lane, in,
           absl::StrFormat("out of bounds: %d bytes at offset %d of %s, which has %d", bytes,
                           static_cast<int64_t>(offset), variable.name, size));
      return {};
    }
    const uint64_t at = (variable.dynamic ? layout.bytes : variable.offset) + offset;
    if (space == Space::kShared) return {&shared_[at], &shared_races_, address};
    return {space == Space::kLocal ? &warp.local[lane * layout.bytes + at] : &parameters_[at]};
  }

  template <typename T>
  static void LoadLane(Warp& warp, int lane, const Instruction& in, const std::byte* data) {
    for (int i = 0; i < in.elements; ++i) {
      T value;
      std::memcpy(&value, data + i * sizeof(T), sizeof(T));
      const auto extended = static_cast<int64_t>(static_cast<std::make_signed_t<T>>(value));
      warp.Set(in.operands[i], lane, in.sign_extends ? static_cast<uint64_t>(extended) : value);
    }
  }

  // Returns whether that changed the memory.
  template <typename T>
  static bool StoreLane(const Warp& warp, int lane, const Instruction& in, std::byte* data) {
    bool changed = false;
    for (int i = 0; i < in.elements; ++i) {
      const auto value = static_cast<T>(warp.Get(in.operands[i], lane));
      changed |= std::memcmp(data + i * sizeof(T), &value, sizeof(T)) != 0;
      std::memcpy(data + i * sizeof(T), &value, sizeof(T));
    }
    return changed;
  }

  template <typename T>
  static void UpdateLane(Warp& warp, int lane, const Instruction& in, std::byte* data) {
    LoadLane<T>(warp, lane, in, data);
    std::array<std::byte, 8 * size_t{kWarpSize}> result;
    in.compute(result.data(), warp.registers.data(), in.operands.data());
    const T value = ReadLane<T>(result.data(), lane);
    std::memcpy(data, &value, sizeof(T));
    if (in.result.bits != 0) warp.Set(in.result, lane, warp.Get(in.operands[0], lane));
  }

  template <typename T>
  bool AccessAs(Warp& warp, Lanes active, const Instruction& in) {
    const uint64_t bytes = sizeof(T) * in.elements;
    for (const int lane : Each(active)) {
      const Place place = Locate(warp, lane, in, bytes);
      if (place.data == nullptr) return false;
      const bool watched = place.races != nullptr && !in.is_volatile;
      const int thread = warp.index * kWarpSize + lane;
      const char* race = nullptr;
      if (in.opcode == Opcode::kLoad) {
        LoadLane<T>(warp, lane, in, place.data);
        if (watched) race = place.races->Read(place.key, bytes, thread, in.non_coherent);
      } else if (in.opcode == Opcode::kStore) {
        const bool changed = StoreLane<T>(warp, lane, in, place.data);
        if (watched) race = place.races->Write(place.key, bytes, thread, changed);
      } else {
        UpdateLane<T>(warp, lane, in, place.data);
      }
      if (race != nullptr) {
        return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, lane, in,
                    absl::StrFormat("a race in %s memory with %s",
                                    place.races == &shared_races_ ? "shared" : "global", race));
      }
    }
    return true;
  }

  bool LoadTiles(Warp& warp, const Instruction& in) {
    std::array<Tile, 4> tiles;
    for (int lane = 0; lane < 8 * in.elements; ++lane) {
      auto& row = tiles[lane / 8][lane % 8];
      const Place place = Locate(warp, lane, in, sizeof(row));
      if (place.data == nullptr) return false;
      const char* fault =
          place.races != &shared_races_
              ? "memory that is not shared"
              : shared_races_.Read(place.key, sizeof(row), warp.index * kWarpSize + lane, false);
      if (fault != nullptr)
        return Fail(CUDA_ERROR_LAUNCH_FAILED, warp, lane, in,
                    absl::StrFormat("a tile's load meets %s", fault));
      std::memcpy(&row, place.data, sizeof(row));
    }
    for (int i = 0; i < in.elements; ++i)
      DealTile(tiles[i], in.transposes, &warp.registers[in.operands[i].offset]);
    return true;
  }

  bool Access(Warp& warp, Lanes active, const Instruction& in) {
    switch (in.element_bytes) {
      case 1:
        return AccessAs<uint8_t>(warp, active, in);
      case 2:
        return AccessAs<uint16_t>(warp, active, in);
      case 4:
        return AccessAs<uint32_t>(warp, active, in);
      default:
        return AccessAs<uint64_t>(warp, active, in);
    }
  }

  [[gnu::cold]] bool Fail(int code, const Warp& warp, int lane, const Instruction& in,
                          const std::string& reason) {
    fault_ = Misuse(code, "%s, line %d, block %d, thread %d: %s", kernel_.name, in.line, block_,
                    warp.index * kWarpSize + lane, reason);
    return false;
  }

  const Kernel& kernel_;
  const Launch& launch_;
  Memory& memory_;
  Memory::Region region_;  // The one last used.
  std::vector<std::byte> parameters_;
  std::vector<std::byte> shared_;
  bool watches_global_;
  RaceDetector global_races_;
  RaceDetector shared_races_;
  std::vector<Warp> warps_;
  uint64_t block_ = 0;
  Outcome fault_;
};

}  // namespace

Outcome Run(const Kernel& kernel, const Launch& launch, Memory& memory) {
  return Machine(kernel, launch, memory).Run();
}

}  // namespace gemmsmith::stand_in::ptx
