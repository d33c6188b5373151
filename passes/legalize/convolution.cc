// Convolution, as a dot of a view of its windows.

#include <optional>
#include <utility>

#include "ir/ops.h"
#include "ir/types.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/legalize/steps.h"

namespace gemmsmith::legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Value;

// The letters of one of a convolution's tensors. `positions` says where each of `roles` stands.
Labels LabelsByRole(llvm::ArrayRef<int64_t> positions, llvm::StringRef roles) {
  Labels labels(positions.size(), ' ');
  for (auto [position, letter] : llvm::zip(positions, roles)) labels[position] = letter;
  return labels;
}

// Splits the groups off the front of the dimension `label`, as the dimension z.
void SplitGroups(GraphBuilder& builder, Labeled& tensor, char label, int64_t groups) {
  const size_t at = tensor.labels.find(label);
  Dimensions shape(ShapeOf(tensor.value));
  shape[at] /= groups;
  shape.insert(shape.begin() + at, groups);
  tensor.value = builder.Reshape(tensor.value, shape);
  tensor.labels.insert(at, "z");
}

// The batch is n, the features are x, and those of the output y. Positions along the spatial
// dimensions are a, b and so on, and the taps along them A, B and so on.
static_assert(kMaxWindowedRank == 12);

// A convolution, or a part of one.
struct Convolution {
  hlo::WindowDimension& Along(char position) { return window[input.labels.find(position)]; }

  Labeled input;
  Labeled kernel;
  Window window;  // For each dimension of the input.
};

class Expander {
 public:
  explicit Expander(hlo::ConvolutionOp op) : op_(op), builder_(op) {}

  Value Run() {
    const hlo::ConvDimensionNumbersAttr numbers = op_.getDimensionNumbers();
    Convolution whole = {
        .input = {op_.getLhs(), LabelsByRole(numbers.getInput(), "nxabcdefghij")},
        .kernel = {op_.getRhs(), LabelsByRole(numbers.getKernel(), "xyABCDEFGHIJ")},
        .window = Window(numbers.getInput().size())};
    Dimensions reversed;
    for (auto [i, d] : llvm::enumerate(op_.getWindow())) {
      whole.window[numbers.getInput()[i + 2]] = d;
      if (d.reversed) reversed.push_back(numbers.getKernel()[i + 2]);
    }
    whole.kernel.value = Reverse(builder_, whole.kernel.value, reversed);
    return ByPhases(std::move(whole)).value;
  }

 private:
  // A transposed convolution multiplies mostly the holes between its input's elements. Each of the
  // `period` phases of its results meets the elements at only some taps, so it is a convolution of
  // the input as it is. Phases that meet them at equally many taps share one, as further features.
  Labeled ByPhases(Convolution whole) {
    const auto has_holes = [](const hlo::WindowDimension& d) {
      return d.base_dilation > 1 && d.stride == 1 && d.window_dilation == 1;
    };
    const hlo::WindowDimension* found = llvm::find_if(whole.window, has_holes);
    if (found == whole.window.end() || CountOf(whole.input.value) == 0 ||
        CountOf(whole.kernel.value) == 0) {
      return Multiply(std::move(whole));
    }
    const hlo::WindowDimension d = *found;
    const char position = whole.input.labels[found - whole.window.begin()];
    const auto along = static_cast<int64_t>(output_.find(position));
    const int64_t period = d.base_dilation;
    // Result i is phase `(i + first) % period` of step `(i + first) / period`.
    const int64_t first = d.size - 1 - d.low;
    const int64_t count = ShapeOf(op_)[along];
    const int64_t first_step = llvm::divideFloorSigned(first, period);
    const int64_t steps = llvm::divideFloorSigned(first + count - 1, period) - first_step + 1;

    Values parts;
    const int64_t longer = d.size % period;
    for (const auto [begin, end] : {std::pair<int64_t, int64_t>(0, longer), {longer, period}}) {
      const int64_t taps = d.size / period + (begin < longer ? 1 : 0);
      if (begin == end || taps == 0) continue;
      Convolution part = whole;
      part.kernel.value = KernelOfPhases(whole.kernel, position, period, begin, end, taps);
      part.Along(position) = {.size = taps,
                              .low = taps - 1 - first_step,
                              .high = first_step + steps - SizesOf(whole.input).Of(position)};
      parts.push_back(FeaturesToPhases(ByPhases(std::move(part)), along, end - begin));
    }
    if (d.size < period) {
      Dimensions shape(ShapeOf(parts[0]));
      shape[along + 1] = period - d.size;
      parts.push_back(builder_.Splat(TypeOf(parts[0]).clone(shape), 0.0));
    }
    const Value all = builder_.Concatenate(parts, along + 1);
    Dimensions shape(ShapeOf(all));
    shape.erase(shape.begin() + along);
    shape[along] = steps * period;
    const int64_t start = first - first_step * period;
    return {builder_.Slice(builder_.Reshape(all, shape), along, start, start + count), output_};
  }

  // Counted from the kernel's end, phase p has the taps p, p + period and so on. Within each group,
  // the new features are numbered by phase and then by the old ones.
  Value KernelOfPhases(const Labeled& kernel, char position, int64_t period, int64_t begin,
                       int64_t end, int64_t taps) {
    const char tap = llvm::toUpper(position);
    const auto along = static_cast<int64_t>(kernel.labels.find(tap));
    Window window(kernel.labels.size());
    window[along] = {.high = taps * period - ShapeOf(kernel.value)[along]};
    Labeled split = {ViewWindows(builder_, window, Reverse(builder_, kernel.value, along),
                                 builder_.Scalar(ElementOf(kernel.value), 0)),
                     kernel.labels};
    Dimensions shape(ShapeOf(split.value));
    shape[along] = taps;
    shape.insert(shape.begin() + along + 1, period);
    split.value = builder_.Slice(builder_.Reshape(split.value, shape), along + 1, begin, end);
    split.value = Reverse(builder_, split.value, along);
    split.labels.insert(along + 1, "p");
    SplitGroups(builder_, split, 'y', groups_);

    const size_t features = kernel.labels.find('y');
    shape.assign(ShapeOf(kernel.value).begin(), ShapeOf(kernel.value).end());
    shape[along] = taps;
    shape[features] *= end - begin;
    const Labels order = Labels(kernel.labels).insert(features, "zp");
    return builder_.Reshape(builder_.Arrange(split, order, SizesOf(split)), shape);
  }

  // Gives the phases a dimension of their own, after the dimension `along`.
  Value FeaturesToPhases(Labeled result, int64_t along, int64_t phases) {
    const size_t features = output_.find('y');
    Dimensions shape(ShapeOf(result.value));
    shape[features] /= phases;
    Dimensions wanted = shape;
    wanted.insert(wanted.begin() + along + 1, phases);
    shape[features] /= groups_;
    shape.insert(shape.begin() + features, {groups_, phases});
    result = {builder_.Reshape(result.value, shape), result.labels.insert(features, "zp")};
    Labels order = Labels(output_).insert(along + 1, "p");
    order.insert(order.find('y'), "z");
    return builder_.Reshape(builder_.Arrange(result, order, SizesOf(result)), wanted);
  }

  Labeled Multiply(Convolution convolution) {
    auto& [input, kernel, window] = convolution;
    input.value =
        ViewWindows(builder_, window, input.value, builder_.Scalar(ElementOf(input.value), 0));
    for (auto [d, along] : llvm::enumerate(window)) {
      if (along.size != 1) input.labels += llvm::toUpper(input.labels[d]);
    }

    // The kernel loses its dimensions of one tap, as the view has.
    const Labels kept = Intersect(kernel.labels, input.labels + "y");
    const int64_t features = SizesOf(kernel).Of('y');
    kernel = {builder_.Reshape(kernel.value, SizesOf(kernel).Shape(kept)), kept};

    Labels batch;
    Labels output = output_;
    if (groups_ > 1) {
      SplitGroups(builder_, input, op_.getBatchGroupCount() > 1 ? 'n' : 'x', groups_);
      SplitGroups(builder_, kernel, 'y', groups_);
      batch = "z";
      output.insert(output.find('y'), batch);
    }
    const Labels summed = Without(kernel.labels, "yz");
    const Labels product = batch + Without(input.labels, kernel.labels) + "y";
    const LabelSizes sizes = SizesOf({input, kernel});
    const Value dot = builder_.Create<hlo::DotGeneralOp>(
        TypeOf(op_).clone(sizes.Shape(product)), input.value, kernel.value,
        hlo::DotDimensionNumbersAttr::get(
            op_.getContext(), Positions(batch, input.labels), Positions(batch, kernel.labels),
            Positions(summed, input.labels), Positions(summed, kernel.labels)),
        op_.getPrecisionConfigAttr(), /*algorithm=*/nullptr);
    Dimensions shape = sizes.Shape(output_);
    shape[output_.find('y')] = features;
    return {builder_.Reshape(builder_.Arrange({dot, product}, output, sizes), shape), output_};
  }

  hlo::ConvolutionOp op_;
  GraphBuilder builder_;
  const Labels output_ = LabelsByRole(op_.getDimensionNumbers().getOutput(), "nyabcdefghij");
  const int64_t groups_ = op_.getFeatureGroupCount() * op_.getBatchGroupCount();
};

}  // namespace

Values ExpandConvolution(hlo::ConvolutionOp op) { return {Expander(op).Run()}; }

}  // namespace gemmsmith::legalize
