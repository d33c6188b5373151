#include "compiler/import/padding/layout.h"

#include <functional>
#include <numeric>

#include "llvm/ADT/STLExtras.h"

namespace gemmsmith::padding {

Size Extent::size() const {
  Size product = 1;
  for (const Factor& factor : factors) product = product * factor.size;
  return product;
}

int64_t Extent::bound() const {
  uint64_t product = 1;  // It may wrap for a tensor that the verifier is about to refuse.
  for (const Factor& factor : factors) product *= factor.bound;
  return static_cast<int64_t>(product & INT64_MAX);
}

bool Extent::varies() const { return llvm::any_of(factors, std::mem_fn(&Factor::varies)); }

bool Extent::IsCompact() const {
  const auto first =
      llvm::find_if(factors, [](const Factor& x) { return x.varies() || x.bound != 1; });
  return first == factors.end() ||
         std::none_of(first + 1, factors.end(), std::mem_fn(&Factor::varies));
}

llvm::SmallVector<int64_t> BoundsOf(const Layout& layout) {
  return llvm::map_to_vector(layout, std::mem_fn(&Extent::bound));
}

llvm::SmallVector<mlir::Value> ValuesOf(llvm::ArrayRef<Padded> tensors) {
  return llvm::map_to_vector(tensors, [](const Padded& x) { return x.value; });
}

Layout NotUniform(Layout layout) {
  for (Extent& extent : layout) extent.uniform = false;
  return layout;
}

Factors Canonical(const Factors& factors, const Formulas& formulas) {
  Factors canonical;
  const auto add_fixed = [&](int64_t size) {
    if (size == 1) return;
    if (!canonical.empty() && !canonical.back().varies()) size *= canonical.pop_back_val().bound;
    canonical.push_back({size, size});
  };
  for (const Factor& factor : factors) {
    if (!factor.varies()) {
      add_fixed(factor.bound);
      continue;
    }
    Size size = formulas.Normal(factor.size);
    const int64_t common = std::gcd(size.content(), factor.bound);
    for (auto& [monomial, coefficient] : size.terms) coefficient /= common;
    canonical.push_back({size, factor.bound / common});
    add_fixed(common);
  }
  return canonical;
}

std::optional<Layout> Regroup(const Layout& layout, llvm::ArrayRef<Size> sizes,
                              const Formulas& formulas) {
  struct Source {
    Factor factor;
    bool uniform;
  };
  llvm::SmallVector<Source> sources;
  for (const Extent& extent : layout) {
    for (const Factor& factor : Canonical(extent.factors, formulas)) {
      if (factor.bound == 0) return std::nullopt;
      if (factor.varies() || sources.empty() || sources.back().factor.varies()) {
        sources.push_back({factor, extent.uniform});
        continue;
      }
      const int64_t size = sources.back().factor.bound * factor.bound;
      sources.back() = {{size, size}, sources.back().uniform && extent.uniform};
    }
  }
  Layout regrouped(sizes.size());
  for (auto [extent, wanted] : llvm::reverse(llvm::zip(regrouped, sizes))) {
    extent.uniform = true;
    while (!formulas.Same(extent.size(), wanted)) {
      if (sources.empty()) return std::nullopt;
      auto [factor, uniform] = sources.pop_back_val();
      if (!factor.varies()) {
        const int64_t part =
            std::gcd(factor.bound, formulas.Normal(wanted).content() / extent.size().content());
        if (part == 1) return std::nullopt;
        const int64_t rest = factor.bound / part;
        if (rest > 1) sources.push_back({{rest, rest}, uniform});
        factor = {part, part};
      }
      extent.factors.insert(extent.factors.begin(), factor);
      extent.uniform &= uniform;
    }
  }
  return sources.empty() ? std::optional(regrouped) : std::nullopt;
}

}  // namespace gemmsmith::padding
