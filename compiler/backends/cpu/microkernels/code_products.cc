#include "compiler/backends/cpu/microkernels/code_products.h"

#include <array>

#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/codegen/storage.h"
#include "ir/quantized_activations.h"
#include "ir/types.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

// The same bits, as integers of another width.
Val Regroup(Val vector, int bits) {
  const int lanes = vector.lanes() * vector.bits() / bits;
  return Reinterpret(vector, mlir::VectorType::get(lanes, vector.code().Int(bits)));
}

class CodeLoops : TileCode {
 public:
  explicit CodeLoops(const TileCode& tile) : TileCode(tile) {}

  Tile Products() {
    const std::vector<Cell> sums = NewSums();
    if (encoding_.quantizes_a()) {
      MultiplyQuantized(sums);
    } else if (type_.isInteger()) {
      spec_.a().type() == proto::I16 ? MultiplyExactly(sums) : MultiplyBytesExactly(sums);
    } else {
      ForEachRowOfB([&](Val k, llvm::function_ref<Val(int)> read_b) {
        const auto read_a = [&](int row) { return code_.Load(type_, At(a_, spec_.a(), row, k)); };
        Accumulate(sums, holds_a_, read_a, read_b);
      });
    }
    Tile tile;
    for (int i = 0; const Cell& sum : sums) {
      tile.push_back(scales_last_ ? sum.Get() * Parameter(kScale, 0, i++ % vectors_) : sum.Get());
    }
    return tile;
  }

  void WriteNumbers() {
    const Val out = Cursor(offsetof(TileArguments, out));
    ForEachRowOfB([&](Val k, llvm::function_ref<Val(int)> read_b) {
      for (int vector = 0; vector < vectors_; ++vector)
        code_.Store(read_b(vector), At(out, spec_.out(), k, vector * lanes_));
    });
  }

 private:
  enum Kind : uint8_t { kScale, kZeroPoint, kOffset };

  bool Has(int kind) const { return layouts_[kind]->type() != proto::ELEMENT_TYPE_UNSPECIFIED; }

  Val Parameter(int kind, Val group, int vector) {
    size_t cursor = offsetof(TileArguments, parameters);
    for (int earlier = 0; earlier < kind; ++earlier)
      cursor += Has(earlier) ? sizeof(TileCursor) : 0;
    const int column = vector * lanes_;
    const Val row = group + column / panel_ * spec_.groups();
    return Read(At(Cursor(cursor), *layouts_[kind], row, column % panel_), *layouts_[kind],
                /*stride=*/1, lanes_);
  }

  Val RowOfB(Val k) { return Bytes(b_, k * (panel_ * bits_ / 8)); }

  // The words that hold the codes of `step` steps after `b`.
  Val Words(Val b, int step, int vector) {
    const int column = vector * lanes_;
    const int64_t within = (step / (32 / bits_) * panel_ + column % panel_) * 4;
    const Val address = Bytes(b, column / panel_ * spec_.b_panel_stride() + within);
    if (step % (32 / bits_) == 0 && within % kCacheLineBytes == 0) PrefetchAhead(address);
    return code_.Load(code_.Int(32), address, lanes_);
  }

  // Gives each step along K a function that reads a vector of B's numbers.
  void ForEachRowOfB(llvm::function_ref<void(Val k, llvm::function_ref<Val(int)>)> use) {
    const Val depth = Integer(offsetof(TileArguments, depth));
    code_.For(0, depth, encoding_.group_size(), [&](Val first) {
      std::array<std::vector<Val>, 3> parameters;
      for (const int kind : {kScale, kZeroPoint, kOffset}) {
        for (int v = 0; v < vectors_ && Has(kind) && !(kind == kScale && scales_last_); ++v)
          parameters[kind].push_back(Parameter(kind, first / encoding_.group_size(), v));
      }
      const auto round = [&](Val k, int steps) {
        for (int step = 0; step < steps; ++step) {
          use(k + step, [&](int vector) {
            const int shift = step % 4 * 8 + (bits_ == 4 ? step / 4 * 4 : 0);
            const Val code = (Words(RowOfB(k), step, vector) >> shift) & ((1 << bits_) - 1);
            Val number = Cast(code - bias_, type_);
            if (Has(kZeroPoint)) number = number - parameters[kZeroPoint][vector];
            if (!parameters[kScale].empty()) number = number * parameters[kScale][vector];
            if (Has(kOffset)) number = number + parameters[kOffset][vector];
            if (!rounds_) return number;
            return RoundTo(number, FromElementType(type_.getContext(), encoding_.rounds_to()));
          });
        }
      };
      const Val end = Min(first + encoding_.group_size(), depth);
      const Val whole = end & -kCodesPerRound;
      code_.For(first, whole, kCodesPerRound, [&](Val k) {
        StartRound();
        round(k, kCodesPerRound);
      });
      if (spec_.depth_tail() > 0) code_.If(whole != end, [&] { round(whole, spec_.depth_tail()); });
    });
  }

  Val Call(const char* intrinsic, mlir::Type result, mlir::ValueRange operands) {
    return code_.Wrap(mlir::LLVM::CallIntrinsicOp::create(code_.builder(), code_.location(), result,
                                                          code_.builder().getStringAttr(intrinsic),
                                                          operands)
                          .getResult(0));
  }

  // Adds each lane's products of bytes, or of 16-bit integers, to its 32-bit sum. On x86, the bytes
  // of `b` are unsigned.
  Val AddDotProducts(Val a, Val b, Val sum) {
    const bool arm = spec_.instructions() == proto::ARM_DOT;
    mlir::cast<mlir::LLVM::LLVMFuncOp>(code_.function())
        .setTargetFeaturesAttr(mlir::LLVM::TargetFeaturesAttr::get(
            type_.getContext(), arm ? "+dotprod" : "+avx512vnni"));
    return Call(arm             ? "llvm.aarch64.neon.sdot"
                : a.bits() == 8 ? "llvm.x86.avx512.vpdpbusd.512"
                                : "llvm.x86.avx512.vpdpwssd.512",
                sum.value().getType(), {sum.value(), b.value(), a.value()});
  }

  // Multiplies lane by lane into integers twice as wide, and adds neighbours. Bytes of `b` are
  // unsigned.
  Val PairProducts(Val b, Val a) {
    const mlir::Type wide = code_.Int(2 * a.bits());
    const bool bytes = a.bits() == 8;
    if (spec_.instructions() == proto::X86_PAIRS) {
      const char* name =
          lanes_ == 4   ? (bytes ? "llvm.x86.ssse3.pmadd.ub.sw.128" : "llvm.x86.sse2.pmadd.wd")
          : lanes_ == 8 ? (bytes ? "llvm.x86.avx2.pmadd.ub.sw" : "llvm.x86.avx2.pmadd.wd")
          : bytes       ? "llvm.x86.avx512.pmaddubs.w.512"
                        : "llvm.x86.avx512.pmaddw.d.512";
      return Call(name, mlir::VectorType::get(a.lanes() / 2, wide), {b.value(), a.value()});
    }
    const Val products = Cast(b, wide, /*is_signed=*/!bytes) * Cast(a, wide);
    llvm::SmallVector<int> even, odd;
    for (int lane = 0; lane < a.lanes(); ++lane) (lane % 2 == 0 ? even : odd).push_back(lane);
    return Shuffle(products, products, even) + Shuffle(products, products, odd);
  }

  // Integer sums may be reassociated, and LLVM would put them off until it has to spill the
  // products. An empty piece of assembly is an obstacle that costs nothing.
  Val AddProducts(Val a, Val b, Val sum) {
    if (has_dots_) return AddDotProducts(a, b, sum);
    sum = sum + PairProducts(b, a);
    if (spec_.instructions() == proto::PORTABLE) return sum;
    return code_.Wrap(mlir::LLVM::InlineAsmOp::create(
                          code_.builder(), code_.location(), sum.value().getType(), sum.value(), "",
                          "=v,0", /*has_side_effects=*/true, /*is_align_stack=*/false,
                          mlir::LLVM::tailcallkind::TailCallKind::None,
                          mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr())
                          .getResult(0));
  }

  // Four bytes of a packed row of A, in every lane.
  Val WordOfA(Val a, int row, int offset, int bits) {
    const Val address =
        Bytes(a, row * spec_.a().row_stride() * ByteWidth(spec_.a().type()) + offset);
    return Regroup(Widen(code_.Load(code_.Int(32), address), lanes_), bits);
  }

  // A has 16 bits. The even bytes of B's words make one pair, and the odd bytes another.
  void MultiplyExactly(const std::vector<Cell>& sums) {
    code_.For(0, Integer(offsetof(TileArguments, depth)), kCodesPerRound, [&](Val k) {
      StartRound();
      for (int step = 0; step < kCodesPerRound; step += 2) {
        const auto read_a = [&](int row) { return WordOfA(Bytes(a_, k * 2), row, 2 * step, 16); };
        const auto read_b = [&](int vector) {
          const Val pairs = Regroup(Words(RowOfB(k), step, vector), 16);
          return (step % 4 == 0 ? pairs & 0xFF : pairs >> 8) - bias_;
        };
        Accumulate(sums, holds_a_, read_a, read_b,
                   [&](Val a, Val b, Val sum) { return AddProducts(a, b, sum); });
      }
    });
  }

  // One factor must be signed and the other not, so B's bytes change their bias to suit A's. The
  // sum of A's row takes that bias out again.
  void MultiplyBytesExactly(const std::vector<Cell>& sums) {
    const bool unsigned_a = spec_.a().type() == proto::U8;
    for (int i = 0; i < std::ssize(sums); ++i)
      sums[i].Set(WordOfA(a_, i / vectors_, 0, 32) * ((unsigned_a ? 128 : 0) - bias_));
    code_.For(0, Integer(offsetof(TileArguments, depth)), kCodesPerRound, [&](Val k) {
      StartRound();
      for (int step = 0; step < kCodesPerRound; step += 4) {
        const auto read_a = [&](int row) {
          return WordOfA(Bytes(a_, k), row, kRowSumBytes + step, 8);
        };
        const auto read_b = [&](int vector) {
          return Regroup(Words(RowOfB(k), step, vector), 8) ^ (unsigned_a ? -128 : 0);
        };
        Accumulate(sums, holds_a_, read_a, read_b, [&](Val a, Val b, Val sum) {
          return unsigned_a ? AddDotProducts(b, a, sum) : AddDotProducts(a, b, sum);
        });
      }
    });
  }

  // Without dot-product instructions, a group has two sums for each lane. They wrap around on the
  // way, and end within 16 bits.
  void MultiplyQuantized(const std::vector<Cell>& sums) {
    const Val groups =
        (Integer(offsetof(TileArguments, depth)) + (kActivationGroup - 1)) / kActivationGroup;
    code_.For(0, groups, 1, [&](Val group) {
      StartRound();
      const Val a = Bytes(a_, group * kPackedGroupBytes);
      const Val b = RowOfB(group * kActivationGroup);
      std::vector<Cell> parts;
      for (int i = 0; i < std::ssize(sums); ++i)
        parts.emplace_back(WordOfA(a, i / vectors_, kActivationGroup, has_dots_ ? 32 : 16));
      for (int step = 0; step < kActivationGroup; step += 4) {
        const auto read_a = [&](int row) { return WordOfA(a, row, step, 8); };
        const auto read_b = [&](int vector) {
          const Val words = Words(b, step, vector);
          if (bits_ == 4) return Regroup((words >> step % 8) & 0x0F0F0F0F, 8);
          // Arm multiplies signed bytes, so these lose their bias.
          return spec_.instructions() == proto::ARM_DOT ? Regroup(words, 8) ^ -128
                                                        : Regroup(words, 8);
        };
        Accumulate(parts, holds_a_, read_a, read_b,
                   [&](Val x, Val y, Val sum) { return AddProducts(x, y, sum); });
      }
      const Val ones = Widen(code_.Constant(code_.Int(16), 1), 2 * lanes_);
      std::vector<Val> scales;
      for (int v = 0; v < vectors_ && !scales_last_; ++v)
        scales.push_back(Parameter(kScale, group / (encoding_.group_size() / kActivationGroup), v));
      for (int row = 0; row < spec_.rows(); ++row) {
        const Val step =
            code_.Load(type_, Bytes(a, row * spec_.a().row_stride() + kActivationGroup + 4));
        for (int v = 0, i = row * vectors_; v < vectors_; ++v, ++i) {
          const Val sum =
              Cast(has_dots_ ? parts[i].Get() : PairProducts(parts[i].Get(), ones), type_);
          sums[i].Set(MultiplyAdd(sum, scales_last_ ? step : step * scales[v], sums[i].Get()));
        }
        EndStep();
      }
    });
  }

  const proto::Encoding& encoding_ = spec_.encoding();
  const std::array<const proto::MatrixLayout*, 3> layouts_ = {
      &encoding_.scales(), &encoding_.zero_points(), &encoding_.offsets()};
  const int bits_ = encoding_.bits();
  const int bias_ = spec_.b().type() == proto::U8 ? 0 : 1 << (bits_ - 1);
  const int64_t panel_ = spec_.b().row_stride();
  const bool has_dots_ = spec_.instructions() >= proto::AVX512_VNNI;
  const bool holds_a_ = spec_.rows() < vectors_;
  const bool rounds_ = encoding_.rounds_to() != proto::ELEMENT_TYPE_UNSPECIFIED;
  // Whether a column's one scale can wait for its sum.
  const bool scales_last_ = spec_.rows() > 0 && spec_.groups() == 1 && Has(kScale) &&
                            !Has(kOffset) && !rounds_;
};

}  // namespace

Tile CodeProducts(const TileCode& tile) { return CodeLoops(tile).Products(); }

void WidenCodes(const TileCode& tile) { CodeLoops(tile).WriteNumbers(); }

}  // namespace gemmsmith
