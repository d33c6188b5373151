#include "runtime/cuda/support_kernels.h"

#include <array>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/problem.pb.h"

namespace gemmsmith::cuda {
namespace {

// In the templates, <name> is the element type, <f> the type of its arithmetic,
// <width> the bytes of an element and <sum_width> those of a sum.

constexpr const char* kPreamble = R"(.version 7.8
.target sm_70
.address_size 64

.visible .entry pause(.param .u32 nanoseconds) {
  .reg .b32 %time;
  ld.param.u32 %time, [nanoseconds];
  nanosleep.u32 %time;
  ret;
}
)";

// Leaves the thread's number in %i, and ends the threads from `count` on.
constexpr const char* kProlog = R"(
  .reg .pred %p;
  .reg .b16 %half;
  .reg .b32 %w, %v, %u;
  .reg .b64 %i, %at, %t, %s, %size, %row, %column, %matrix;
  .reg .<f> %x, %y, %z;
  mov.u32 %w, %ctaid.x;
  mov.u32 %v, %ntid.x;
  mul.wide.u32 %i, %w, %v;
  mov.u32 %w, %tid.x;
  cvt.u64.u32 %t, %w;
  add.s64 %i, %i, %t;
  ld.param.u64 %t, [count];
  setp.ge.u64 %p, %i, %t;
  @%p bra done;)";

// Splits %i into %<inner>, below parameter <inner_size>, %<outer>, below n, and %matrix.
constexpr const char* kSplit = R"(
  ld.param.u64 %size, [<inner_size>];
  div.u64 %s, %i, %size;
  mul.lo.s64 %t, %s, %size;
  sub.s64 %<inner>, %i, %t;
  ld.param.u64 %size, [n];
  div.u64 %matrix, %s, %size;
  mul.lo.s64 %t, %matrix, %size;
  sub.s64 %<outer>, %s, %t;)";

// Leaves the address of this thread's element of matrix <m> in %at.
constexpr const char* kLocate = R"(
  ld.param.u64 %t, [<m>_ld];
  mad.lo.s64 %s, %column, %t, %row;
  ld.param.u64 %t, [<m>_stride];
  mad.lo.s64 %s, %matrix, %t, %s;
  ld.param.u64 %at, [<m>];
  mad.lo.s64 %at, %s, <bytes>, %at;)";

constexpr const char* kEpilogue = R"(
.visible .entry epilogue_<name>(
    .param .u64 count, .param .u64 m, .param .u64 n,
    .param .u64 sums, .param .u64 sums_ld, .param .u64 sums_stride,
    .param .u64 c, .param .u64 c_ld, .param .u64 c_stride,
    .param .u64 d, .param .u64 d_ld, .param .u64 d_stride,
    .param .u64 bias, .param .f64 alpha, .param .f64 beta, .param .u32 activation) {
  .reg .f64 %scale;<prolog><split><locate_sums>
  ld.global.<f> %x, [%at];
  ld.param.f64 %scale, [alpha];
  <narrow> %z, %scale;
  mul.rn.<f> %x, %x, %z;
  ld.param.u64 %t, [c];
  setp.eq.u64 %p, %t, 0;
  @%p bra add_bias;<locate_c>
  <load>
  ld.param.f64 %scale, [beta];
  <narrow> %z, %scale;
  fma.rn.<f> %x, %y, %z, %x;
add_bias:
  ld.param.u64 %at, [bias];
  setp.eq.u64 %p, %at, 0;
  @%p bra activate;
  mad.lo.s64 %at, %row, <width>, %at;
  <load>
  add.rn.<f> %x, %x, %y;
activate:
  ld.param.u32 %w, [activation];
  setp.eq.u32 %p, %w, 0;
  @%p bra write;<gelu>
  setp.le.<f> %p, %x, <zero>;
  selp.<f> %x, <zero>, %x, %p;
write:<locate_d>
  <store>
done:
  ret;
}
)";

// x (1 + tanh u) / 2 is x / (1 + exp(-2u)), with u = sqrt(2 / pi) (x + 0.044715 x^3). The two
// constants are those of -2u log2(e): -0.10294324 for x^3 and -2.3022082 for x.
static_assert(proto::GemmProblem::UNRECOGNISED == 0 && proto::GemmProblem::RELU == 1);
constexpr const char* kGelu = R"(
  setp.eq.u32 %p, %w, 1;
  @%p bra relu;
  mul.rn.f32 %y, %x, %x;
  fma.rn.f32 %y, %y, 0fBDD2D3E8, 0fC0135761;
  mul.rn.f32 %y, %y, %x;
  ex2.approx.f32 %y, %y;
  add.rn.f32 %y, %y, 0f3F800000;
  div.rn.f32 %x, %x, %y;
  bra write;
relu:)";

// Leaves in %at the address of the element, or of its mirror image in the triangle that is read.
constexpr const char* kLocateInTriangle = R"(
  max.u64 %s, %row, %column;
  min.u64 %t, %row, %column;
  ld.param.u64 %at, [lower];
  setp.ne.u64 %p, %at, 0;
  selp.b64 %row, %s, %t, %p;
  selp.b64 %column, %t, %s, %p;
  mad.lo.s64 %s, %matrix, %size, %row;
  mad.lo.s64 %s, %s, %size, %column;
  ld.param.u64 %at, [matrices];
  mad.lo.s64 %at, %s, <width>, %at;)";

// Leaves in %w the exponent field of the matrix's peak, clamped so that the power of 2 with that
// field and its reciprocal are both normal. %p says that the matrix is not finite.
constexpr const char* kReadPeak = R"(
  ld.param.u64 %t, [peaks];
  mad.lo.s64 %t, %matrix, 4, %t;
  ld.global.u32 %w, [%t];
  shr.u32 %w, %w, <shift>;
  setp.gt.u32 %p, %w, <top>;
  max.u32 %w, %w, 1;
  min.u32 %w, %w, <below_top>;)";

constexpr const char* kEigh = R"(
.visible .entry eigh_measure_<name>(
    .param .u64 count, .param .u64 n, .param .u64 lower, .param .u64 matrices,
    .param .u64 peaks) {<prolog><split>
  ld.param.u64 %t, [lower];
  setp.ne.u64 %p, %t, 0;
  selp.b64 %s, %row, %column, %p;
  selp.b64 %t, %column, %row, %p;
  setp.lt.u64 %p, %s, %t;
  @%p bra done;
  ld.param.u64 %at, [matrices];
  mad.lo.s64 %at, %i, <width>, %at;
  ld.global.u32 %w, [%at+<top_word>];
  and.b32 %w, %w, 2147483647;
  ld.param.u64 %at, [peaks];
  mad.lo.s64 %at, %matrix, 4, %at;
  red.global.max.u32 [%at], %w;
done:
  ret;
}

.visible .entry eigh_scale_<name>(
    .param .u64 count, .param .u64 n, .param .u64 lower, .param .u64 matrices, .param .u64 peaks,
    .param .u64 scaled) {<prolog><split><locate_in_triangle>
  ld.global.<f> %x, [%at];<read_peak>
  sub.s32 %w, <top>, %w;
  <power>
  mul.rn.<f> %x, %x, %y;
  selp.<f> %x, <zero>, %x, %p;
  ld.param.u64 %at, [scaled];
  mad.lo.s64 %at, %i, <width>, %at;
  st.global.<f> [%at], %x;
done:
  ret;
}

.visible .entry eigh_finish_<name>(
    .param .u64 count, .param .u64 n, .param .u64 scaled, .param .u64 peaks, .param .u64 failures,
    .param .u64 vectors, .param .u64 values) {
  .reg .pred %q;<prolog><split><read_peak>
  ld.param.u64 %at, [failures];
  mad.lo.s64 %at, %matrix, 4, %at;
  ld.global.u32 %v, [%at];
  setp.ne.u32 %q, %v, 0;
  or.pred %p, %p, %q;
  mad.lo.s64 %s, %matrix, %size, %column;
  mad.lo.s64 %t, %s, %size, %row;
  ld.param.u64 %at, [scaled];
  mad.lo.s64 %at, %t, <width>, %at;
  ld.global.<f> %x, [%at];
  selp.<f> %x, <nan>, %x, %p;
  ld.param.u64 %at, [vectors];
  mad.lo.s64 %at, %i, <width>, %at;
  st.global.<f> [%at], %x;
  setp.ne.u64 %q, %row, 0;
  @%q bra done;
  ld.param.u64 %at, [values];
  mad.lo.s64 %at, %s, <width>, %at;
  ld.global.<f> %x, [%at];
  <power>
  mul.rn.<f> %x, %x, %y;
  selp.<f> %x, <nan>, %x, %p;
  st.global.<f> [%at], %x;
done:
  ret;
}
)";

using Words = std::vector<std::pair<std::string, std::string>>;

Words F32Words() {
  return {{"<f>", "f32"},
          {"<sum_width>", "4"},
          {"<zero>", "0f00000000"},
          {"<nan>", "0f7FC00000"},
          {"<narrow>", "cvt.rn.f32.f64"},
          {"<gelu>", kGelu},
          {"<top_word>", "0"},
          {"<shift>", "23"},
          {"<top>", "254"},
          {"<below_top>", "253"},
          {"<power>", "shl.b32 %w, %w, 23; mov.b32 %y, %w;"}};
}

Words F64Words() {
  return {{"<f>", "f64"},
          {"<sum_width>", "8"},
          {"<zero>", "0d0000000000000000"},
          {"<nan>", "0d7FF8000000000000"},
          {"<narrow>", "mov.f64"},
          {"<gelu>", ""},
          {"<top_word>", "4"},
          {"<shift>", "20"},
          {"<top>", "2046"},
          {"<below_top>", "2045"},
          {"<power>", "cvt.u64.u32 %t, %w; shl.b64 %t, %t, 52; mov.b64 %y, %t;"}};
}

// `load` reads %y from %at, and `store` writes %x there.
struct Type {
  const char* name;
  int width;
  const char* load;
  const char* store;
};

constexpr auto kTypes = std::to_array<Type>({
    {"f16", 2, "ld.global.b16 %half, [%at]; cvt.f32.f16 %y, %half;",
     "cvt.rn.f16.f32 %half, %x; st.global.b16 [%at], %half;"},
    // Before sm_80 no instruction rounds to bf16.
    {"bf16", 2,
     "ld.global.b16 %half, [%at]; cvt.u32.u16 %w, %half; shl.b32 %w, %w, 16; mov.b32 %y, %w;",
     R"(mov.b32 %w, %x;
  shr.u32 %v, %w, 16;
  and.b32 %v, %v, 1;
  add.s32 %u, %w, 32767;
  add.s32 %u, %u, %v;
  shr.u32 %u, %u, 16;
  setp.nan.f32 %p, %x, %x;
  selp.b32 %u, 32704, %u, %p;
  cvt.u16.u32 %half, %u;
  st.global.b16 [%at], %half;)"},
    {"f32", 4, "ld.global.f32 %y, [%at];", "st.global.f32 [%at], %x;"},
    {"f64", 8, "ld.global.f64 %y, [%at];", "st.global.f64 [%at], %x;"},
});

std::string Split(const char* inner, const char* inner_size, const char* outer) {
  return absl::StrReplaceAll(
      kSplit, {{"<inner>", inner}, {"<inner_size>", inner_size}, {"<outer>", outer}});
}

std::string Locate(const char* matrix, const char* bytes) {
  return absl::StrReplaceAll(kLocate, {{"<m>", matrix}, {"<bytes>", bytes}});
}

}  // namespace

std::string SupportKernelsPtx() {
  const std::string epilogue =
      absl::StrReplaceAll(kEpilogue, {{"<prolog>", kProlog},
                                      {"<split>", Split("row", "m", "column")},
                                      {"<locate_sums>", Locate("sums", "<sum_width>")},
                                      {"<locate_c>", Locate("c", "<width>")},
                                      {"<locate_d>", Locate("d", "<width>")}});
  const std::string eigh = absl::StrReplaceAll(kEigh, {{"<prolog>", kProlog},
                                                       {"<split>", Split("column", "n", "row")},
                                                       {"<locate_in_triangle>", kLocateInTriangle},
                                                       {"<read_peak>", kReadPeak}});
  std::string ptx = kPreamble;
  for (const Type& type : kTypes) {
    Words words = type.width == 8 ? F64Words() : F32Words();
    words.insert(words.end(), {{"<name>", type.name},
                               {"<width>", absl::StrCat(type.width)},
                               {"<load>", type.load},
                               {"<store>", type.store}});
    absl::StrAppend(&ptx, absl::StrReplaceAll(epilogue, words),
                    type.width < 4 ? "" : absl::StrReplaceAll(eigh, words));
  }
  return ptx;
}

}  // namespace gemmsmith::cuda
