// The codes are those of each dialect's bytecode interface, which never change.

#include "compiler/import/bytecode/entries.h"

#include <bit>
#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/stablehlo/ops.h"
#include "llvm/ADT/StringExtras.h"

namespace gemmsmith::bytecode {

using llvm::StringRef;
using std::string;

string Quoted(StringRef text) {
  string quoted = "\"";
  llvm::raw_string_ostream stream(quoted);
  llvm::printEscapedString(text, stream);
  return quoted + "\"";
}

// Reads one entry. Reads have effects, so no expression here holds two.
class Entries::Speller {
 public:
  Speller(Entries& entries, StringRef bytes) : entries_(entries), in_(bytes, entries.progress_) {}

  string SpellAttribute(StringRef dialect) {
    if (dialect == "builtin") return BuiltinAttribute(in_.Number());
    if (dialect == "vhlo") return VhloAttribute(in_.Number());
    if (dialect == "chlo") return ChloAttribute(in_.Number());
    return dialect == "stablehlo" ? StablehloAttribute(in_.Number()) : "unit";
  }

  string SpellType(StringRef dialect) {
    if (dialect == "builtin") return BuiltinType(in_.Number());
    if (dialect == "vhlo") return VhloType(in_.Number());
    if (dialect == "stablehlo") return "!stablehlo.token";
    return Refuse("has a type of the dialect " + Quoted(dialect) + ", which is read only as text");
  }

 private:
  using Part = string (Speller::*)();

  string BuiltinAttribute(uint64_t code) {
    switch (code) {
      case 0:
        return Array();
      case 1:
        return Dictionary();
      case 2:
        return String();
      case 4:
        return "@" + Attribute();
      case 6:
        return Type();
      case 8:
        return Scalar();
      case 9:
        return Scalar();
      case 14:
        return "loc(" + Attribute() + ")";
      case 16:
        return Resource();
      case 17:
        return DenseArray();
      case 18:
        return Dense();
      default:
        return "unit";
    }
  }

  string VhloAttribute(uint64_t code) {
    switch (code) {
      case 1:
        return Array();
      case 2:
        return Flag();
      case 3:
        return Enum<stablehlo::ComparisonDirection>("comparison_direction");
      case 4:
        return Enum<stablehlo::ComparisonType>("comparison_type");
      case 6:
        return Dictionary();
      case 8:
        return Scalar();
      case 9:
        return Scalar();
      case 11:
        return Enum<stablehlo::Precision>("precision");
      case 14:
        return String();
      case 15:
        return Dense();
      case 16:
        return Transpose();
      case 17:
        return Type();
      default:
        return "unit";
    }
  }

  // Its other attributes are stored as text.
  string ChloAttribute(uint64_t code) {
    if (code == 0) return Enum<stablehlo::ComparisonDirection>("comparison_direction");
    return code == 1 ? Enum<stablehlo::ComparisonType>("comparison_type") : "unit";
  }

  string StablehloAttribute(uint64_t code) {
    constexpr Part kOne = &Speller::Integer;
    constexpr Part kList = &Speller::Integers;
    constexpr Part kType = &Speller::Type;
    switch (code) {
      case 2:
        return Enum<stablehlo::ComparisonDirection>("comparison_direction");
      case 3:
        return Enum<stablehlo::ComparisonType>("comparison_type");
      case 4:
        return Struct("conv<raw ", {{"input_batch_dimension", kOne},
                                    {"input_feature_dimension", kOne},
                                    {"input_spatial_dimensions", kList},
                                    {"kernel_input_feature_dimension", kOne},
                                    {"kernel_output_feature_dimension", kOne},
                                    {"kernel_spatial_dimensions", kList},
                                    {"output_batch_dimension", kOne},
                                    {"output_feature_dimension", kOne},
                                    {"output_spatial_dimensions", kList}});
      case 5:
        return Struct("dot<", {{"lhs_batching_dimensions", kList},
                               {"rhs_batching_dimensions", kList},
                               {"lhs_contracting_dimensions", kList},
                               {"rhs_contracting_dimensions", kList}});
      case 7:
        return Struct("gather<", {{"offset_dims", kList},
                                  {"collapsed_slice_dims", kList},
                                  {"operand_batching_dims", kList},
                                  {"start_indices_batching_dims", kList},
                                  {"start_index_map", kList},
                                  {"index_vector_dim", kOne}});
      case 8:
        return Enum<stablehlo::Precision>("precision");
      case 11:
        return Struct("scatter<", {{"update_window_dims", kList},
                                   {"inserted_window_dims", kList},
                                   {"input_batching_dims", kList},
                                   {"scatter_indices_batching_dims", kList},
                                   {"scatter_dims_to_operand_dims", kList},
                                   {"index_vector_dim", kOne}});
      case 12:
        return Transpose();
      case 15:
        return Struct("dot_algorithm<", {{"lhs_precision_type", kType},
                                         {"rhs_precision_type", kType},
                                         {"accumulation_type", kType},
                                         {"lhs_component_count", kOne},
                                         {"rhs_component_count", kOne},
                                         {"num_primitive_operations", kOne},
                                         {"allow_imprecise_accumulation", &Speller::FlagInByte}});
      default:
        return "unit";
    }
  }

  string BuiltinType(uint64_t code) {
    switch (code) {
      case 0: {
        const uint64_t width = in_.Number();  // Its two lowest bits give the kind of sign.
        return absl::StrCat(width % 4 == 0 ? "i" : width % 4 == 1 ? "si" : "ui", width / 4);
      }
      case 1:
        return "index";
      case 2:
        return Function();
      case 3:
        return "bf16";
      case 4:
        return "f16";
      case 5:
        return "f32";
      case 6:
        return "f64";
      case 9:
        return "complex<" + Type() + ">";
      case 12:
        return "none";
      case 13:
        return Tensor();
      case 15:
        return "tuple<" + List(&Speller::Type) + ">";
      case 18:
        return "tensor<*x" + Type() + ">";
      default:
        return RefuseType();
    }
  }

  string VhloType(uint64_t code) {
    if (code >= 10 && code < 20) return absl::StrCat(code < 15 ? "i" : "ui", 4 << code % 5);
    switch (code) {
      case 0:
        return "i1";
      case 1:
        return "complex<" + Type() + ">";
      case 2:
        return "bf16";
      case 3:
        return "f16";
      case 4:
        return "f32";
      case 5:
        return "f64";
      case 8:
        return Function();
      case 9:
        return "index";
      case 20:
        return Tensor();
      case 22:
        return "!stablehlo.token";
      case 23:
        return "tuple<" + List(&Speller::Type) + ">";
      case 24:
        return Quantized(/*by_axis=*/false);
      case 25:
        return "tensor<*x" + Type() + ">";
      case 30:
        return Quantized(/*by_axis=*/true);
      case 33:
        return "none";
      case 34:
        return "tf32";
      default:
        return RefuseType();
    }
  }

  string Refuse(const string& why) {
    entries_.progress_.Fail(why);
    return "";
  }
  string RefuseType() {
    return Refuse("has a type that is not supported, such as an 8-bit float or a bounded size");
  }

  string Attribute() { return entries_.Attribute(in_.Number()).str(); }
  string Type() { return entries_.Type(in_.Number()).str(); }
  string String() {
    return entries_.progress_.Spend(Quoted(in_.At(entries_.strings, in_.Number()))).str();
  }
  string Integer() { return absl::StrCat(in_.Signed()); }
  string Integers() { return "[" + List(&Speller::Integer) + "]"; }
  string Flag() { return in_.Number() == 0 ? "false" : "true"; }
  string FlagInByte() { return in_.Byte() == 0 ? "false" : "true"; }
  string Array() { return "[" + List(&Speller::Attribute) + "]"; }
  string Dictionary() { return "{" + List(&Speller::NamedAttribute) + "}"; }

  string NamedAttribute() {
    const string name = Attribute();
    return name + " = " + Attribute();
  }

  string List(Part item) {
    string text;
    for (uint64_t i = 0, count = in_.Count(); i < count; ++i)
      absl::StrAppend(&text, i == 0 ? "" : ", ", (this->*item)());
    return text;
  }

  string Struct(const char* opening, std::initializer_list<std::pair<const char*, Part>> fields) {
    string text;
    for (const auto& [name, part] : fields)
      absl::StrAppend(&text, text.empty() ? "" : ", ", name, " = ", (this->*part)());
    return absl::StrCat("#stablehlo.", opening, text, ">");
  }

  template <typename Kind>
  string Enum(const char* name) {
    const auto value = static_cast<Kind>(static_cast<uint32_t>(in_.Number()));
    return absl::StrCat("#stablehlo<", name, " ", stringifyEnum(value).str(), ">");
  }

  string Transpose() {
    const std::vector<StringRef> names = {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE",
                                          "ADJOINT"};
    return "#stablehlo<transpose " + in_.At(names, in_.Number()).str() + ">";
  }

  // Of a type such as "ui16" or "index".
  static unsigned BitsOf(StringRef type) {
    unsigned bits = 64;
    type.drop_until(llvm::isDigit).consumeInteger(10, bits);
    return std::clamp(bits, 1U, 64U);
  }

  // Integers and floats alike are spelled as their bits.
  string Scalar() {
    const string type = Type();
    const unsigned bits = BitsOf(type);
    const uint64_t value = bits <= 8 ? in_.Byte() : in_.Signed();
    return absl::StrFormat("0x%X : %s", value & llvm::maxUIntN(bits), type);
  }

  string Dense() {
    const string type = Type();
    return Elements(type, in_.Blob());
  }

  string Resource() {
    const string type = Type();
    const std::optional<StringRef> data = in_.At(entries_.resources, in_.Number());
    return data ? Elements(type, *data) : Refuse("was written without the data of its constants");
  }

  static string Elements(const string& type, StringRef data) {
    return absl::StrCat("dense<", data.empty() ? "" : "\"0x" + llvm::toHex(data) + "\"",
                        "> : ", type);
  }

  string DenseArray() {
    const string type = Type();
    in_.Number();
    if (type != "i1" && type != "i32" && type != "i64") return "unit";
    const unsigned bits = std::max(BitsOf(type), 8U);
    string text;
    for (Cursor data(in_.Blob(), entries_.progress_); !data.AtEnd();) {
      const int64_t value = llvm::SignExtend64(Cursor::LittleEndian(data.Bytes(bits / 8)), bits);
      absl::StrAppend(&text, text.empty() ? ": " : ", ",
                      type != "i1" ? absl::StrCat(value)
                      : value == 0 ? "false"
                                   : "true");
    }
    return absl::StrCat("array<", type, text, ">");
  }

  string Function() {
    const string inputs = List(&Speller::Type);
    return "(" + inputs + ") -> (" + List(&Speller::Type) + ")";
  }

  string Tensor() {
    string sizes;
    for (uint64_t rank = in_.Count(); rank > 0; --rank) {
      const int64_t size = in_.Signed();
      absl::StrAppend(&sizes, size < 0 ? "?" : absl::StrCat(size), "x");
    }
    return "tensor<" + sizes + Type() + ">";
  }

  string Scale() { return absl::StrFormat("%.17e", std::bit_cast<double>(in_.Signed())); }

  string Quantized(bool by_axis) {
    const bool is_signed = in_.Number() % 2 == 1;
    const unsigned bits = BitsOf(Type());
    string rest = Type();
    if (by_axis) {
      absl::StrAppend(&rest, ":", in_.Number());
    } else {
      absl::StrAppend(&rest, ", ", Scale());
      absl::StrAppend(&rest, ":", Integer());
    }
    const string least = Integer();
    const string most = Integer();
    if (by_axis) {
      std::vector<string> scales(in_.Count());
      for (string& scale : scales) scale = Scale();
      if (in_.Number() != scales.size()) entries_.progress_.Fail();
      for (string& scale : scales) scale += ":" + Integer();
      absl::StrAppend(&rest, ", {", llvm::join(scales, ", "), "}");
    }
    return absl::StrCat("!quant.uniform<", is_signed ? "i" : "u", bits, "<", least, ":", most,
                        ">:", rest, ">");
  }

  Entries& entries_;
  Cursor in_;
};

StringRef Entries::Attribute(uint64_t index) { return Spell(attributes, index); }
StringRef Entries::Type(uint64_t index) { return Spell(types, index); }

StringRef Entries::Spell(std::vector<Entry>& table, uint64_t index) {
  if (index >= table.size()) progress_.Fail();
  if (depth_ > kMaxNesting) progress_.Fail("has attributes or types nested deeper than the limit");
  if (!progress_.ok()) return "";
  Entry& entry = table[index];
  if (!entry.text) {
    Speller speller(*this, entry.bytes);
    ++depth_;
    entry.text = !entry.is_encoded  ? entry.bytes.split('\0').first.str()
                 : &table == &types ? speller.SpellType(entry.dialect)
                                    : speller.SpellAttribute(entry.dialect);
    --depth_;
  }
  return progress_.Spend(*entry.text);
}

}  // namespace gemmsmith::bytecode
