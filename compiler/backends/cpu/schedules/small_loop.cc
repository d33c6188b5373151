// What is not updated in place lies on the stack, from where LLVM moves the smallest to registers.

#include "compiler/backends/cpu/schedules/small_loop.h"

#include "compiler/codegen/storage.h"
#include "ir/small_loops.h"
#include "ir/types.h"
#include "ir/views.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Value;

constexpr int64_t kElementsCopiedAtOnce = 16;

class LoopEmitter {
 public:
  LoopEmitter(Code& code, Workspace& workspace, hlo::WhileOp loop, int vector_bytes)
      : code_(code),
        workspace_(workspace),
        loop_(loop),
        in_place_(UpdatedInPlace(loop)),
        vector_bytes_(vector_bytes) {}

  absl::Status Run(mlir::ValueRange arguments, llvm::ArrayRef<Val> buffers, int64_t most_trips) {
    for (auto [argument, buffer] : llvm::zip(arguments, buffers)) addresses_[argument] = buffer;
    const llvm::ArrayRef<Val> results = buffers.drop_front(arguments.size());
    const auto state = loop_.getBody().getArguments();
    for (auto [value, tested, result] : llvm::zip(state, loop_.getCond().getArguments(), results)) {
      const Val address = in_place_.contains(value) ? result : CopyOf(value, result);
      addresses_[value] = address;
      addresses_[tested] = address;
    }
    const Cell trips(code_.I64(0));
    code_.While(
        [&] {
          const Val again = code_.Load(code_.Int(8), EmitRegion(loop_.getCond())[0]);
          return (again != 0) & (trips.Get() < most_trips);
        },
        [&] {
          EmitTrip();
          trips.Set(trips.Get() + 1);
        });
    for (auto [value, result] : llvm::zip(state, results)) {
      if (!in_place_.contains(value)) Copy(value, AddressOf(value), result);
    }
    return status_;
  }

 private:
  Val AddressOf(Value value) {
    const View view = ResolveView(value).value_or(View());
    return code_.Address(addresses_.lookup(view.base), StorageType(ElementOf(value)), view.offset);
  }

  Val Allocate(Value like) {
    return code_.StackArray(StorageType(ElementOf(like)), std::max<int64_t>(CountOf(like), 1));
  }

  void Copy(Value like, Val from, Val to) {
    const mlir::Type element = StorageType(ElementOf(like));
    const auto move = [&](Val first, int64_t count) {
      code_.Store(code_.Load(element, code_.Address(from, element, first), static_cast<int>(count)),
                  code_.Address(to, element, first));
    };
    const int64_t rest = CountOf(like) % kElementsCopiedAtOnce;
    const int64_t whole = CountOf(like) - rest;
    code_.For(0, whole, kElementsCopiedAtOnce, [&](Val i) { move(i, kElementsCopiedAtOnce); });
    if (rest > 0) move(whole, rest);
  }

  Val CopyOf(Value like, Val from) {
    const Val copy = Allocate(like);
    Copy(like, from, copy);
    return copy;
  }

  // Values may change places, so all are read before any is written.
  void EmitTrip() {
    const auto state = loop_.getBody().getArguments();
    Vals next = EmitRegion(loop_.getBody());
    for (auto [value, address] : llvm::zip(state, next)) {
      if (!in_place_.contains(value)) address = CopyOf(value, address);
    }
    for (auto [value, address] : llvm::zip(state, next)) {
      if (!in_place_.contains(value)) Copy(value, address, AddressOf(value));
    }
  }

  // Returns the addresses of what it yields.
  Vals EmitRegion(mlir::Region& region) {
    for (mlir::Operation& op : region.front()) {
      if (auto fusion = mlir::dyn_cast<FusionOp>(op)) EmitFusion(fusion);
      if (auto choice = mlir::dyn_cast<hlo::CaseOp>(op)) {
        for (Value result : op.getResults()) addresses_[result] = Allocate(result);
        EmitBranches(choice, code_.Load(code_.Int(32), AddressOf(choice.getIndex())), 0);
      }
    }
    Vals yielded;
    for (Value value : region.front().back().getOperands()) yielded.push_back(AddressOf(value));
    return yielded;
  }

  void EmitBranches(hlo::CaseOp choice, Val index, unsigned first) {
    const auto take = [&] {
      const Vals yielded = EmitRegion(choice->getRegion(first));
      for (auto [result, from] : llvm::zip(choice->getResults(), yielded))
        Copy(result, from, AddressOf(result));
    };
    if (first + 1 == choice->getNumRegions()) return take();
    code_.If(index == first, take, [&] { EmitBranches(choice, index, first + 1); });
  }

  void EmitFusion(FusionOp fusion) {
    const absl::StatusOr<std::vector<Nest>> nests = PlanFusion(fusion);
    status_.Update(nests.status());
    Vals buffers;
    for (Value operand : fusion.getOperands()) buffers.push_back(AddressOf(operand));
    for (auto [i, result] : llvm::enumerate(fusion.getResults())) {
      const int64_t start = fusion.getInPlace() ? (*fusion.getInPlace())[i] : -1;
      const Val address = start < 0                    ? Allocate(result)
                          : in_place_.contains(result) ? buffers[start]
                                                       : CopyOf(result, buffers[start]);
      addresses_[result] = address;
      buffers.push_back(address);
    }
    if (!nests.ok()) return;
    for (const Nest& nest : *nests) {
      const Schedule schedule = ChooseSchedule(nest, vector_bytes_);
      Emitter emitter(code_, buffers);
      EmitTasks(emitter, workspace_, nest, schedule, 0, schedule.tasks);
    }
  }

  Code& code_;
  Workspace& workspace_;
  hlo::WhileOp loop_;
  const llvm::DenseSet<Value> in_place_;
  const int vector_bytes_;
  llvm::DenseMap<Value, Val> addresses_;  // Of the values that are not views.
  absl::Status status_;
};

}  // namespace

absl::Status EmitSmallLoop(Code& code, Workspace& workspace, FusionOp fusion,
                           llvm::ArrayRef<Val> buffers, int vector_bytes) {
  hlo::WhileOp loop = LoopOf(fusion);
  mlir::Block& body = fusion.getBody().front();
  const auto trips = loop->getAttrOfType<mlir::IntegerAttr>(kMostTripsAttribute);
  const int64_t carried = loop->getNumResults();
  if (!trips || !trips.getType().isSignlessInteger(64) || trips.getInt() < 1 ||
      !FitsOneKernel(loop) || !llvm::equal(body.back().getOperands(), loop->getResults()) ||
      !llvm::equal(loop->getOperands(), body.getArguments().take_front(carried)) ||
      !llvm::equal(fusion.getInPlace().value_or(llvm::ArrayRef<int64_t>()), llvm::seq(carried))) {
    return absl::InvalidArgumentError(
        "this loop cannot run inside a fusion; compile the original model again");
  }
  return LoopEmitter(code, workspace, loop, vector_bytes)
      .Run(body.getArguments(), buffers, trips.getInt());
}

}  // namespace gemmsmith
