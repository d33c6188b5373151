#include "compiler/lowering/lower.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "compiler/codegen/kernel_generator.h"
#include "compiler/lowering/buffer_assigner.h"
#include "compiler/lowering/describe.h"
#include "compiler/lowering/table_lookups.h"
#include "compiler/lowering/weight_recipes.h"
#include "ir/evaluator/evaluator.h"
#include "ir/padding.h"
#include "ir/problem_info.h"
#include "ir/problems.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "passes/autotune/backend_config.h"
#include "runtime/host.h"

namespace gemmsmith {
namespace {

using Id = BufferAssigner::Id;

// A place in a buffer. Until the buffers are assigned, a thunk's slices hold these.
struct Ref {
  Id buffer = 0;
  int64_t offset = 0;
};

int64_t ByteOffset(const View& view) {
  return view.offset * ByteWidth(ToElementType(ElementOf(view.base)));
}

// A packed form of a value, shared by all the routines that want it.
struct Packing {
  mlir::Operation* user;
  int routine;
  proto::PackedOperand form;
  Id buffer = 0;
};

struct RoutineCall {
  int routine = 0;
  std::vector<View> operands;
  std::map<int, const Packing*> packed;
};

template <typename Message>
void SetSpec(const TensorSpec& spec, Message& message) {
  message.set_type(spec.type);
  message.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
}

class Lowering {
 public:
  explicit Lowering(ProgramBuilder& builder) : builder_(builder) {}

  absl::Status Run(mlir::func::FuncOp function) {
    entry_.set_name(function.getName().str());
    const Signature signature = SignatureOf(function);
    if (IsPadded(function)) {
      GS_ASSIGN_OR_RETURN(*entry_.mutable_sizes(), SizeRulesOf(function));
      entry_.set_name(entry_.sizes().function());
    }
    for (int i = 0; i < proto::Stage_ARRAYSIZE; ++i) entry_.add_stages();
    absl::Status status;
    function.walk([&](mlir::Operation* op) {
      if (status.ok() && !op->getParentOfType<FusionOp>()) status = ErrorAt(op, Survey(op));
    });
    GS_RETURN_IF_ERROR(status);

    GS_RETURN_IF_ERROR(AddSizeInputs(function, signature));
    AddArguments(function, signature);
    mlir::Block& body = function.getBody().front();
    for (mlir::Operation& op : body.without_terminator()) {
      GS_RETURN_IF_ERROR(Lower(&op, EnterStage(stages_.Of(&op))));
    }
    GS_RETURN_IF_ERROR(AddResults(&body.back(), signature));

    buffers_.Assign(entry_);
    AddWeightRecipes(program_, buffers_, entry_);
    for (int i = 0; i < proto::Stage_ARRAYSIZE; ++i) {
      Resolve(*entry_.mutable_stages(i)->mutable_body(), /*has_recipes=*/i == proto::WEIGHT_STAGE);
    }
    GS_RETURN_IF_ERROR(ErrorAt(function, CheckSize("the model", PlannedBytes(signature))));
    GS_ASSIGN_OR_RETURN(std::vector<proto::KernelModule> modules, kernels_->Finish());
    for (proto::KernelModule& module : modules) builder_.AddModule(std::move(module));
    return absl::OkStatus();
  }

 private:
  static absl::Status CheckSize(absl::string_view what, int64_t bytes) {
    if (bytes <= kMaxPlannedBytes) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s needs %s of memory, over the limit of %s; export the model with smaller shapes", what,
        FormatBytes(bytes), FormatBytes(kMaxPlannedBytes)));
  }

  int64_t PlannedBytes(const Signature& signature) const {
    int64_t bytes = std::ssize(program_.constants());
    for (const auto& stage : entry_.stages()) bytes += stage.arena_bytes() + stage.kept_bytes();
    for (const TensorSpec& result : signature.results) bytes += result.bytes();
    return bytes;
  }

  // Checks the op's sizes, so that no sum of them overflows, and notes what it wants packed.
  absl::Status Survey(mlir::Operation* op) {
    if (IsViewOp(op)) return absl::OkStatus();
    for (mlir::Value result : op->getResults()) {
      GS_RETURN_IF_ERROR(CheckSize("this value", BytesOf(result)));
    }
    if (!IsTunable(op)) return absl::OkStatus();
    GS_ASSIGN_OR_RETURN(DescribedProblem described, DescribeProblem(op, stages_));
    RoutineCall& call = calls_[op];
    GS_ASSIGN_OR_RETURN(call.routine, AddRoutine(op, described.problem));
    call.operands = std::move(described.operands);
    for (const proto::PackedOperand& packed : program_.routines(call.routine).plan().packed()) {
      const View& view = call.operands[packed.index()];
      const auto [entry, is_new] =
          packings_.try_emplace({view.base.getAsOpaquePointer(), view.offset, packed.layout()},
                                Packing{op, call.routine, packed});
      if (is_new) packings_of_[view.base].emplace_back(ByteOffset(view), &entry->second);
      call.packed[packed.index()] = &entry->second;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int> AddRoutine(mlir::Operation* op, const proto::Problem& problem) {
    const absl::StatusOr<proto::GemmBackendConfig> config = ReadBackendConfig(op);
    if (!config.ok() && !absl::IsNotFound(config.status())) return config.status();
    return builder_.AddRoutine(
        problem, config.ok() ? config->algorithm() : builder_.backend().DefaultAlgorithm(problem));
  }

  proto::ThunkList& EnterStage(Stage stage) {
    buffers_.SetStage(stage);
    return *entry_.mutable_stages(stage)->mutable_body();
  }

  // These follow the arguments that callers give.
  absl::Status AddSizeInputs(mlir::func::FuncOp function, const Signature& signature) {
    int64_t offset = 0;
    for (mlir::BlockArgument value :
         function.getArguments().drop_front(signature.arguments.size())) {
      const std::optional<SizeArgument> size = AsSizeArgument(value);
      const bool is_mask = RankOf(value) == 1 && ElementOf(value).isInteger(1);
      const Stage stage = ArgumentStage(function, value.getArgNumber());
      if (!size || size->formula >= entry_.sizes().formulas_size() ||
          stage < entry_.sizes().formulas(size->formula).stage() ||
          (!is_mask && BytesOf(value) != sizeof(int64_t))) {
        return ErrorAt(function, absl::InvalidArgumentError(absl::StrFormat(
                                     "arg%d is no size; compile the original model again",
                                     value.getArgNumber())));
      }
      proto::Entry::SizeInput& input = *entry_.add_size_inputs();
      input.set_formula(size->formula);
      if (is_mask) input.set_mask_length(CountOf(value));
      input.set_offset(offset);
      EnterStage(stage);
      refs_[value] = {buffers_.AddFixed(BytesOf(value), proto::Slice::SIZES, 0, offset)};
      offset += AlignBuffer(std::max<int64_t>(BytesOf(value), 1));
    }
    return absl::OkStatus();
  }

  void AddArguments(mlir::func::FuncOp function, const Signature& signature) {
    for (auto [i, argument] : llvm::enumerate(signature.arguments)) {
      proto::Entry::Argument& described = *entry_.add_arguments();
      SetSpec(argument.spec, described);
      described.set_name(argument.name);
      described.set_stage(argument.role);
      described.set_donor(argument.donor);
      EnterStage(ArgumentStage(function, i));
      refs_[function.getArgument(i)] = {
          buffers_.AddFixed(argument.spec.bytes(), proto::Slice::ARGUMENT, static_cast<int>(i))};
    }
    // An argument and its packed form are in memory together for a moment, so the largest go first.
    auto arguments = llvm::to_vector(function.getArguments());
    std::ranges::stable_sort(arguments, std::greater(), BytesOf);
    for (const mlir::BlockArgument argument : arguments) {
      Pack(argument, EnterStage(ArgumentStage(function, argument.getArgNumber())));
    }
  }

  absl::Status AddResults(mlir::Operation* terminator, const Signature& signature) {
    proto::ThunkList& out = EnterStage(proto::CALL_STAGE);
    GS_ASSIGN_OR_RETURN(const std::vector<Ref> values, OperandRefs(terminator));
    for (auto [i, spec] : llvm::enumerate(signature.results)) {
      GS_RETURN_IF_ERROR(ErrorAt(terminator, CheckSize("a result", spec.bytes())));
      SetSpec(spec, *entry_.add_results());
      Copy(terminator, values[i],
           buffers_.AddFixed(spec.bytes(), proto::Slice::RESULT, static_cast<int>(i)), out);
    }
    return absl::OkStatus();
  }

  Ref RefOf(const View& view) const {
    const Ref base = refs_.at(view.base);
    return {base.buffer, base.offset + ByteOffset(view)};
  }

  absl::StatusOr<std::vector<Ref>> OperandRefs(mlir::Operation* op) const {
    std::vector<Ref> refs;
    for (mlir::Value operand : op->getOperands()) {
      const std::optional<View> view = ResolveView(operand);
      if (!view || !view->IsDense()) {
        return ErrorAt(
            op, absl::InvalidArgumentError(absl::StrFormat(
                    "operand %d is not dense; compile the original model again", refs.size())));
      }
      refs.push_back(RefOf(*view));
    }
    return refs;
  }

  Ref Define(mlir::Value value) { return refs_[value] = {buffers_.Add(BytesOf(value))}; }

  static void AddBuffer(Ref ref, proto::Thunk& thunk) {
    proto::Slice& slice = *thunk.add_buffers();
    slice.set_index(ref.buffer);
    slice.set_offset(ref.offset);
  }

  proto::Thunk& AddStep(llvm::ArrayRef<Ref> refs, proto::OpInfo info, proto::ThunkList& out) {
    proto::Thunk& thunk = *out.add_thunks();
    *thunk.mutable_info() = std::move(info);
    for (const Ref& ref : refs) AddBuffer(ref, thunk);
    buffers_.Step(llvm::map_to_vector(refs, [](const Ref& ref) { return ref.buffer; }));
    return thunk;
  }

  Id Copy(mlir::Operation* op, Ref from, Id to, proto::ThunkList& out) {
    buffers_.Copy(from.buffer, to);
    proto::Thunk& thunk = *out.add_thunks();
    const int64_t bytes = buffers_.bytes(to);
    thunk.set_copy_bytes(bytes);
    *thunk.mutable_info() = DescribeMove(op, "copy " + FormatBytes(bytes), bytes);
    AddBuffer(from, thunk);
    AddBuffer({to}, thunk);
    return to;
  }

  // Copies into a new buffer, of the size of `like`.
  Id Copy(mlir::Operation* op, Ref from, mlir::Value like, proto::ThunkList& out) {
    return Copy(op, from, buffers_.Add(BytesOf(like)), out);
  }

  void Pack(mlir::Value value, proto::ThunkList& out) {
    for (auto [offset, packing] : packings_of_.lookup(value)) {
      packing->buffer = buffers_.Add(packing->form.bytes());
      const Ref source = refs_.at(value);
      const std::string name = "pack for " + NameOf(program_.routines(packing->routine).problem());
      proto::Thunk::Pack& pack =
          *AddStep({{source.buffer, source.offset + offset}, {packing->buffer}},
                   DescribeMove(packing->user, name, packing->form.bytes()), out)
               .mutable_pack();
      pack.set_routine(packing->routine);
      pack.set_operand(packing->form.index());
    }
  }

  absl::Status Lower(mlir::Operation* op, proto::ThunkList& out) {
    if (auto constant = mlir::dyn_cast<stablehlo::ConstantOp>(op)) {
      GS_RETURN_IF_ERROR(ErrorAt(op, LowerConstant(constant)));
    } else if (auto fusion = mlir::dyn_cast<FusionOp>(op)) {
      GS_RETURN_IF_ERROR(LowerFusion(fusion, out));
    } else if (auto loop = mlir::dyn_cast<stablehlo::WhileOp>(op)) {
      GS_RETURN_IF_ERROR(LowerWhile(loop, out));
    } else if (auto choice = mlir::dyn_cast<stablehlo::CaseOp>(op)) {
      GS_RETURN_IF_ERROR(LowerCase(choice, out));
    } else if (auto assertion = mlir::dyn_cast<AssertOp>(op)) {
      GS_ASSIGN_OR_RETURN(const std::vector<Ref> refs, OperandRefs(op));
      AddStep(refs, DescribeMove(op, "assert", 0), out).set_assertion(assertion.getMessage().str());
    } else if (auto rows = mlir::dyn_cast<TrueRowsOp>(op)) {
      GS_ASSIGN_OR_RETURN(std::vector<Ref> refs, OperandRefs(op));
      refs.push_back(Define(rows));
      proto::Thunk::TrueRows& sizes =
          *AddStep(refs, DescribeMove(op, "true rows", 0), out).mutable_true_rows();
      sizes.set_sequences(static_cast<int32_t>(ShapeOf(rows)[0]));
      sizes.set_tokens(static_cast<int32_t>(ShapeOf(rows)[1]));
    } else if (IsTunable(op)) {
      LowerRoutine(op, out);
    } else if (!IsViewOp(op)) {
      return ErrorAt(op, absl::InvalidArgumentError(absl::StrFormat(
                             "%s stands outside any fusion; compile the original model again",
                             op->getName().getStringRef().str())));
    }
    for (mlir::Value result : op->getResults()) Pack(result, out);
    return absl::OkStatus();
  }

  // Returns what the region yields.
  absl::StatusOr<std::vector<Ref>> LowerRegion(mlir::Region& region, proto::ThunkList& out) {
    for (mlir::Operation& op : region.front().without_terminator()) {
      GS_RETURN_IF_ERROR(Lower(&op, out));
    }
    return OperandRefs(&region.front().back());
  }

  absl::Status LowerConstant(stablehlo::ConstantOp op) {
    const auto [entry, is_new] = constant_offsets_.try_emplace(op.getValue());
    if (is_new) {
      GS_ASSIGN_OR_RETURN(const Tensor tensor, ToTensor(op.getValue()));
      entry->second = builder_.AddConstant(
          {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.spec().bytes())});
    }
    refs_[op] = {buffers_.AddFixed(BytesOf(op), proto::Slice::CONSTANTS, 0, entry->second)};
    return absl::OkStatus();
  }

  // Points `refs` at the packed forms of the tables that the fusion looks rows up in. If there are
  // any, returns a copy of the fusion that reads those, in `scratch`.
  FusionOp WithPackedTables(FusionOp op, std::vector<Ref>& refs, mlir::Block& scratch) const {
    for (unsigned i = 0; i < refs.size(); ++i) {
      for (auto [offset, packing] : packings_of_.lookup(op->getOperand(i))) {
        if (offset != 0 || !packing->form.has_table() || !LooksUpRows(op, i, packing->form.table()))
          continue;
        if (scratch.empty()) scratch.push_back(op = op.clone());
        ReadPackedTable(op, i, packing->form.table());
        refs[i] = {packing->buffer};
      }
    }
    return op;
  }

  absl::Status LowerFusion(FusionOp op, proto::ThunkList& out) {
    GS_RETURN_IF_ERROR(Checkpoint());
    GS_ASSIGN_OR_RETURN(std::vector<Ref> refs, OperandRefs(op));
    mlir::Block scratch;
    const absl::StatusOr<proto::FusionKernel> kernel =
        kernels_->Add(WithPackedTables(op, refs, scratch));
    GS_RETURN_IF_ERROR(ErrorAt(op, kernel.status()));
    const llvm::ArrayRef<int64_t> in_place = op.getInPlace().value_or(llvm::ArrayRef<int64_t>());
    for (auto [i, result] : llvm::enumerate(op.getResults())) {
      refs.push_back(Define(result));
      if (in_place.empty() || in_place[i] < 0) continue;
      Copy(op, refs[in_place[i]], refs.back().buffer, out);
      // The kernel reads the operand from its copy, so the copy can be the operand's last use.
      if (llvm::count(in_place, in_place[i]) == 1) refs[in_place[i]] = refs.back();
    }
    if (kernel->scratch_bytes() > 0) refs.push_back({buffers_.Add(kernel->scratch_bytes())});
    AddStep(refs, DescribeFusion(op), out).set_kernel(builder_.AddKernel(*kernel));
    return absl::OkStatus();
  }

  void LowerRoutine(mlir::Operation* op, proto::ThunkList& out) {
    const RoutineCall& call = calls_[op];
    std::vector<Ref> refs;
    for (const View& operand : call.operands) refs.push_back(RefOf(operand));
    for (auto [operand, packing] : call.packed) refs[operand] = {packing->buffer};
    for (mlir::Value result : op->getResults()) refs.push_back(Define(result));
    refs.push_back({buffers_.Add(program_.routines(call.routine).plan().workspace_bytes())});
    AddStep(refs, DescribeRoutine(op, program_.routines(call.routine).problem()), out)
        .set_routine(call.routine);
  }

  absl::Status LowerWhile(stablehlo::WhileOp op, proto::ThunkList& out) {
    mlir::Block& body = op.getBody().front();
    GS_ASSIGN_OR_RETURN(const std::vector<Ref> starts, OperandRefs(op));
    std::vector<unsigned> changing;
    std::vector<Id> state;
    for (unsigned i = 0; i < starts.size(); ++i) {
      Ref ref = starts[i];
      if (body.back().getOperand(i) != body.getArgument(i)) {
        ref = {Copy(op, starts[i], op.getResult(i), out)};
        changing.push_back(i);
        state.push_back(ref.buffer);
      }
      refs_[op.getCond().getArgument(i)] = ref;
      refs_[body.getArgument(i)] = ref;
      refs_[op.getResult(i)] = ref;
    }

    buffers_.EnterLoop(state);
    proto::Thunk::While loop;
    GS_ASSIGN_OR_RETURN(const std::vector<Ref> again,
                        LowerRegion(op.getCond(), *loop.mutable_condition()));
    proto::Thunk& thunk = AddStep(again, DescribeMove(op, "while", 0), out);
    buffers_.Step(state);  // The loop may end here.

    proto::ThunkList& steps = *loop.mutable_body();
    GS_ASSIGN_OR_RETURN(std::vector<Ref> yielded, LowerRegion(op.getBody(), steps));
    // A value that moves to another place in the state is set aside before any is overwritten.
    const llvm::DenseSet<Id> overwritten(state.begin(), state.end());
    for (auto [i, buffer] : llvm::zip(changing, state)) {
      if (yielded[i].buffer != buffer && overwritten.contains(yielded[i].buffer)) {
        yielded[i] = {Copy(op, yielded[i], op.getResult(i), steps)};
      }
    }
    std::vector<Id> next_state;
    for (auto [i, buffer] : llvm::zip(changing, state)) {
      next_state.push_back(Copy(op, yielded[i], op.getResult(i), steps));
      buffers_.Tie(buffer, next_state.back());
      refs_[op.getResult(i)] = {next_state.back()};
    }
    buffers_.ExitLoop(next_state);
    *thunk.mutable_loop() = std::move(loop);
    return absl::OkStatus();
  }

  absl::Status LowerCase(stablehlo::CaseOp op, proto::ThunkList& out) {
    GS_ASSIGN_OR_RETURN(const std::vector<Ref> index, OperandRefs(op));
    proto::Thunk::Case& choice = *AddStep(index, DescribeMove(op, "case", 0), out).mutable_choice();
    buffers_.EnterChoice();
    for (mlir::Region& branch : op.getBranches()) {
      buffers_.NextBranch();
      proto::ThunkList& steps = *choice.add_branches();
      GS_ASSIGN_OR_RETURN(const std::vector<Ref> yielded, LowerRegion(branch, steps));
      std::vector<Id> results;
      for (auto [from, result] : llvm::zip(yielded, op.getResults())) {
        results.push_back(Copy(op, from, result, steps));
        if (refs_.contains(result)) buffers_.Tie(refs_[result].buffer, results.back());
        refs_[result] = {results.back()};
      }
      buffers_.Step(results);
    }
    buffers_.ExitChoice();
    return absl::OkStatus();
  }

  // Turns each Ref into its place, and drops the copies that have nothing left to do. Recipes
  // count their thunks, so one that has a recipe only becomes empty.
  void Resolve(proto::ThunkList& list, bool has_recipes = false) {
    proto::ThunkList resolved;
    for (proto::Thunk& thunk : *list.mutable_thunks()) {
      for (proto::Slice& slice : *thunk.mutable_buffers()) {
        const int64_t offset = slice.offset();
        slice = buffers_.PlaceOf(slice.index());
        slice.set_offset(slice.offset() + offset);
      }
      if (thunk.has_loop()) {
        Resolve(*thunk.mutable_loop()->mutable_condition());
        Resolve(*thunk.mutable_loop()->mutable_body());
      } else if (thunk.has_choice()) {
        for (proto::ThunkList& branch : *thunk.mutable_choice()->mutable_branches())
          Resolve(branch);
      } else if (thunk.has_copy_bytes() &&
                 (thunk.copy_bytes() == 0 ||
                  thunk.buffers(0).SerializeAsString() == thunk.buffers(1).SerializeAsString())) {
        if (!has_recipes) continue;
        thunk.set_copy_bytes(0);
      }
      *resolved.add_thunks() = std::move(thunk);
    }
    list = std::move(resolved);
  }

  ProgramBuilder& builder_;
  const proto::Executable& program_ = builder_.program();
  proto::Entry& entry_ = *builder_.program().add_entries();
  std::unique_ptr<KernelGenerator> kernels_ = builder_.backend().CreateKernelGenerator();
  StageAnalysis stages_;
  BufferAssigner buffers_;

  llvm::DenseMap<mlir::Value, Ref> refs_;  // Of the values that are not views.
  llvm::DenseMap<mlir::Attribute, int64_t> constant_offsets_;
  llvm::DenseMap<mlir::Operation*, RoutineCall> calls_;
  std::map<std::tuple<void*, int64_t, std::string>, Packing> packings_;  // By source and layout.
  llvm::DenseMap<mlir::Value, std::vector<std::pair<int64_t, Packing*>>> packings_of_;
};

}  // namespace

absl::Status LowerFunction(mlir::func::FuncOp function, ProgramBuilder& builder) {
  return Lowering(builder).Run(function);
}

}  // namespace gemmsmith
