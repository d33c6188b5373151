#include "tests/compiler/backends/cpu/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/routines/matrix.h"

namespace gemmsmith {
namespace {

constexpr char kAddMask[] = R"(
  func.func @main(%score: tensor<SUM>, %mask: tensor<SUM>) -> tensor<SUM> {
    %0 = stablehlo.add %score, %mask : tensor<SUM>
    return %0 : tensor<SUM>
  })";

}  // namespace

std::shared_ptr<char> FencedBytes(int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t open = RoundUp(bytes, page);
  auto* mapping = static_cast<char*>(
      mmap(nullptr, open + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(mapping + open, page, PROT_NONE);
  std::memset(mapping, 0xFF, open);
  return {mapping + open - bytes, [=](char* /*first*/) { munmap(mapping, open + page); }};
}

TestMatrix::TestMatrix(proto::MatrixLayout layout, int64_t batch, int64_t rows, int64_t columns)
    : layout_(std::move(layout)),
      batch_(batch),
      rows_(rows),
      columns_(columns),
      bytes_((Index(batch - 1, rows - 1, columns - 1) + 1) * ByteWidth(layout_.type())),
      data_(FencedBytes(bytes_)) {}

int64_t TestMatrix::Index(int64_t item, int64_t row, int64_t column) const {
  return item * layout_.batch_strides(0) + row * layout_.row_stride() +
         column * layout_.column_stride();
}

double TestMatrix::Get(int64_t item, int64_t row, int64_t column) const {
  return LoadElement(layout_.type(), data(), Index(item, row, column));
}

void TestMatrix::Set(int64_t item, int64_t row, int64_t column, double value) {
  StoreElement(layout_.type(), data(), Index(item, row, column), value);
}

void TestMatrix::ForEach(const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
  for (int64_t item = 0; item < batch_; ++item) {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < columns_; ++column) visit(item, row, column);
    }
  }
}

void TestMatrix::Fill(const std::function<double()>& next) {
  ForEach([&](int64_t item, int64_t row, int64_t column) { Set(item, row, column, next()); });
}

bool TestMatrix::GapsAreUntouched() const {
  std::string copy(data_.get(), bytes_);
  const int64_t width = ByteWidth(layout_.type());
  ForEach([&](int64_t item, int64_t row, int64_t column) {
    std::memset(copy.data() + Index(item, row, column) * width, 0xFF, width);
  });
  return copy.find_first_not_of('\xFF') == std::string::npos;
}

proto::MatrixLayout DenseLayout(ElementType type, int64_t rows, int64_t columns) {
  proto::MatrixLayout layout = Matrix(type, columns, 1).ToProto();
  layout.add_batch_strides(rows * columns);
  return layout;
}

proto::Problem DenseGemm(int64_t m, int64_t n, int64_t k, bool weights) {
  proto::Problem problem;
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gemm.add_batch(1);
  gemm.set_m(m);
  gemm.set_n(n);
  gemm.set_k(k);
  gemm.set_alpha(1);
  *gemm.mutable_a() = DenseLayout(proto::F32, m, k);
  *gemm.mutable_b() = DenseLayout(proto::F32, k, n);
  *gemm.mutable_d() = DenseLayout(proto::F32, m, n);
  gemm.mutable_b()->set_constant(weights);
  return problem;
}

void EncodeWeight(proto::GemmProblem& gemm, int bits, int64_t group_size, bool quantizes_a) {
  gemm.mutable_b()->set_type(proto::I8);
  gemm.mutable_b()->set_constant(true);
  proto::Encoding& encoding = *gemm.mutable_encoding();
  encoding.set_bits(bits);
  encoding.set_group_size(group_size);
  encoding.set_quantizes_a(quantizes_a);
  *encoding.mutable_scales() = DenseLayout(proto::F16, CeilDiv(gemm.k(), group_size), gemm.n());
  encoding.mutable_scales()->set_constant(true);
}

proto::Problem DenseAttention(ElementType type, int64_t queries, int64_t keys, int64_t key_size,
                              int64_t value_size, bool masked) {
  proto::Problem problem;
  proto::AttentionProblem& p = *problem.mutable_attention();
  p.add_batch(2);
  p.set_queries(queries);
  p.set_keys(keys);
  p.set_key_size(key_size);
  p.set_value_size(value_size);
  p.set_scale(1 / std::sqrt(key_size));
  *p.mutable_q() = DenseLayout(type, queries, key_size);
  *p.mutable_k() = DenseLayout(type, keys, key_size);
  *p.mutable_v() = DenseLayout(type, keys, value_size);
  *p.mutable_o() = DenseLayout(type, queries, value_size);
  if (masked) {
    const ElementType sum = type == proto::F64 ? proto::F64 : proto::F32;
    p.mutable_score()->set_mlir(absl::StrReplaceAll(kAddMask, {{"SUM", ElementTypeName(sum)}}));
    *p.mutable_score()->add_inputs() = DenseLayout(sum, queries, keys);
  }
  return problem;
}

proto::MatrixLayout Dice::Layout(ElementType type, int64_t rows, int64_t columns, bool input) {
  const bool by_columns = OneIn(3);
  const int64_t inner = OneIn(8) ? 2 : 1;
  const int64_t outer = (by_columns ? rows : columns) * inner + (OneIn(2) ? 0 : Between(1, 9));
  const Matrix matrix(type, outer, inner);
  proto::MatrixLayout layout = (by_columns ? matrix.Transposed() : matrix).ToProto();
  layout.add_batch_strides(input && OneIn(4) ? 0 : (by_columns ? columns : rows) * outer);
  if (input && OneIn(10)) layout.set_row_stride(0);
  if (input && OneIn(10)) layout.set_column_stride(0);
  layout.set_constant(input && OneIn(2));
  return layout;
}

CpuInfo SmallCpu(int vector_bytes, int vector_registers) {
  CpuInfo cpu = HostCpu();
  cpu.vector_bytes = vector_bytes;
  cpu.vector_registers = vector_registers;
  cpu.l1_bytes = 2 << 10;
  cpu.l2_bytes = 8 << 10;
  return cpu;
}

const CodegenBackend& CpuBackend(int threads, const CpuInfo& cpu) {
  static auto& backends = *new std::map<std::vector<int64_t>, std::unique_ptr<CodegenBackend>>;
  auto& backend =
      backends[{threads, cpu.vector_bytes, cpu.vector_registers, cpu.l1_bytes, cpu.l2_bytes}];
  if (backend == nullptr) backend = CreateCpuBackend(*CreateCpuDevice(threads), cpu);
  return *backend;
}

absl::Status RunRoutine(const Backend& backend, const proto::Problem& problem,
                        const proto::Algorithm& algorithm, std::vector<void*> buffers) {
  ThreadPool pool(3);
  CpuStream stream(pool);
  GS_ASSIGN_OR_RETURN(const LoadedRoutine loaded, backend.Load(problem, algorithm));
  std::vector<std::shared_ptr<char>> packed;
  for (const proto::PackedOperand& operand : loaded.plan.packed()) {
    void* to = packed.emplace_back(FencedBytes(operand.bytes())).get();
    GS_RETURN_IF_ERROR(loaded.routine->Pack(stream, operand.index(), buffers[operand.index()], to));
    buffers[operand.index()] = to;
  }
  return loaded.routine->Run(stream, std::vector<DeviceAddress>(buffers.begin(), buffers.end()),
                             FencedBytes(loaded.plan.workspace_bytes()).get());
}

}  // namespace gemmsmith
