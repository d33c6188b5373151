#include "compiler/import/bytecode/properties.h"

#include <utility>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace gemmsmith::bytecode {
namespace {

using llvm::StringRef;

// Every function is computed to a few ULP, whichever accuracy it asks for.
constexpr StringRef kAccuracy = "result_accuracy~";

// An op has a line for each set of properties that some version gives it, and their number tells
// which. A line that starts with + adds to the one before. A ? marks what is optional, except in
// VHLO, where nothing is, and a ~ what changes no result. Bytecode has them in alphabetical order.
constexpr std::pair<StringRef, StringRef> kProperties[] = {
    {"batch_norm_inference", "epsilon feature_index"},
    {"batch_norm_training", "epsilon feature_index"},
    {"broadcast", "broadcast_sizes"},
    {"broadcast_in_dim", "broadcast_dimensions"},
    {"call", "callee"},
    {"call", "+no_inline?"},
    {"call", "callee arg_attrs? res_attrs?"},
    {"call", "+no_inline?"},
    {"cbrt", kAccuracy},
    {"cholesky", "lower?"},
    {"compare", "compare_type? comparison_direction"},
    {"composite", "composite_attributes? decomposition name version?"},
    {"concatenate", "dimension"},
    {"constant", "value"},
    {"convolution",
     "batch_group_count dimension_numbers feature_group_count lhs_dilation? padding? "
     "precision_config? rhs_dilation? window_reversal? window_strides?"},
    {"convolution",
     "batch_group_count feature_group_count lhs_dilation padding precision_config rhs_dilation "
     "window_reversal window_strides input_batch_dimension input_feature_dimension "
     "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
     "kernel_spatial_dimensions output_batch_dimension output_feature_dimension "
     "output_spatial_dimensions"},
    {"copy", "cross_program_prefetch_index~"},
    {"cosine", kAccuracy},
    {"custom_call",
     "api_version? backend_config? call_target_name called_computations? has_side_effect? "
     "operand_layouts? output_operand_aliases? result_layouts?"},
    {"custom_call", "+result_tilings?"},
    {"dot", "precision_config?"},
    {"dot_general", "dot_dimension_numbers precision_config?"},
    {"dot_general", "+algorithm?"},
    {"dot_general",
     "lhs_batching_dimensions lhs_contracting_dimensions precision_config "
     "rhs_batching_dimensions rhs_contracting_dimensions"},
    {"dot_general",
     "+accumulation_type allow_imprecise_accumulation lhs_component_count lhs_precision_type "
     "num_primitive_operations rhs_component_count rhs_precision_type"},
    {"dynamic_broadcast_in_dim",
     "broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?"},
    {"dynamic_conv",
     "batch_group_count dimension_numbers feature_group_count lhs_dilation? precision_config? "
     "rhs_dilation? window_reversal? window_strides?"},
    {"dynamic_conv",
     "batch_group_count feature_group_count lhs_dilation precision_config rhs_dilation "
     "window_reversal window_strides input_batch_dimension input_feature_dimension "
     "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
     "kernel_spatial_dimensions output_batch_dimension output_feature_dimension "
     "output_spatial_dimensions"},
    {"dynamic_conv", "+padding"},
    {"dynamic_gather", "dimension_numbers indices_are_sorted?"},
    {"dynamic_gather",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"},
    {"dynamic_gather", "+operand_batching_dims start_indices_batching_dims"},
    {"dynamic_iota", "iota_dimension"},
    {"dynamic_slice", "slice_sizes"},
    {"exponential", kAccuracy},
    {"exponential_minus_one", kAccuracy},
    {"func", "arg_attrs? function_type res_attrs? sym_name sym_visibility?"},
    {"func", "+no_inline?"},
    {"gather", "dimension_numbers indices_are_sorted? slice_sizes"},
    {"gather",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes "
     "start_index_map"},
    {"gather", "+operand_batching_dims start_indices_batching_dims"},
    {"get_dimension_size", "dimension"},
    {"get_tuple_element", "index"},
    {"iota", "iota_dimension"},
    {"log", kAccuracy},
    {"log_plus_one", kAccuracy},
    {"logistic", kAccuracy},
    {"module", "sym_name~ sym_visibility~"},
    {"pad", "edge_padding_high edge_padding_low interior_padding"},
    {"ragged_dot", "precision_config? ragged_dot_dimension_numbers"},
    {"reduce", "dimensions"},
    {"reduce_precision", "exponent_bits mantissa_bits"},
    {"reduce_window",
     "base_dilations? padding? window_dilations? window_dimensions window_strides?"},
    {"reshard", "sharding~"},
    {"reverse", "dimensions"},
    {"rsqrt", kAccuracy},
    {"scatter", "indices_are_sorted? scatter_dimension_numbers unique_indices?"},
    {"scatter",
     "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims "
     "unique_indices update_window_dims"},
    {"scatter", "+input_batching_dims scatter_indices_batching_dims"},
    {"sharding_constraint", "sharding~"},
    {"sine", kAccuracy},
    {"slice", "limit_indices start_indices strides"},
    {"sort", "dimension? is_stable?"},
    {"sqrt", kAccuracy},
    {"tan", kAccuracy},
    {"tanh", kAccuracy},
    {"top_k", "k"},
    {"top_k", "+is_stable?"},
    {"topk", "k largest?"},
    {"transpose", "permutation"},
    {"triangular_solve", "left_side lower transpose_a unit_diagonal"},
    {"chlo.broadcast_", "broadcast_dimensions?"},
    {"chlo.broadcast_compare", "broadcast_dimensions? compare_type? comparison_direction"},
    {"mhlo.custom_call",
     "api_version? backend_config? call_target_name called_computations? custom_call_schedule~ "
     "has_side_effect? operand_layouts? output_operand_aliases? result_layouts?"},
};

// The name that the table has for the op, or an empty one.
StringRef OwnerOf(StringRef dialect, StringRef op) {
  const std::string whole = (dialect + "." + op).str();
  const bool broadcasts = whole.starts_with("chlo.broadcast_");
  for (const StringRef name : {StringRef(whole), broadcasts ? StringRef("chlo.broadcast_") : op}) {
    const auto* line = llvm::find_if(kProperties, [&](const auto& x) { return x.first == name; });
    if (line != std::end(kProperties)) return line->first;
  }
  return "";
}

llvm::SmallVector<StringRef> NamesOf(StringRef op, size_t count, Progress& progress) {
  llvm::SmallVector<StringRef> names;
  for (auto [owner, list] : kProperties) {
    if (owner != op) continue;
    if (!list.consume_front("+")) names.clear();
    list.split(names, ' ');
    if (names.size() != count) continue;
    llvm::sort(names, [](StringRef a, StringRef b) { return a.rtrim("?~") < b.rtrim("?~"); });
    return names;
  }
  if (!names.empty()) progress.Fail("has a version of the op " + Quoted(op) + " that is not known");
  return {};
}

}  // namespace

std::vector<std::string> SpellProperties(StringRef dialect, StringRef op, StringRef bytes,
                                         Entries& entries, Progress& progress) {
  const bool is_vhlo = dialect == "vhlo";
  op = OwnerOf(dialect, is_vhlo ? op.rsplit("_v").first : op);
  if (op.empty()) return {kUnreadProperties.str()};
  llvm::SmallVector<uint64_t> numbers;
  for (Cursor in(bytes, progress); !in.AtEnd();) numbers.push_back(in.Number());
  std::vector<std::string> properties;
  for (auto [name, number] : llvm::zip(NamesOf(op, numbers.size(), progress), numbers)) {
    // The lowest bit of an optional one says whether it is there.
    const bool is_optional = name.consume_back("?") && !is_vhlo;
    if (name.ends_with("~") || (is_optional && number % 2 == 0)) continue;
    properties.push_back(
        (name + " = " + entries.Attribute(is_optional ? number / 2 : number)).str());
  }
  return properties;
}

}  // namespace gemmsmith::bytecode
