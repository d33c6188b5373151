// Lets a rewrite have its alternatives timed.

#ifndef GEMMSMITH_PASSES_REWRITE_FORMS_H_
#define GEMMSMITH_PASSES_REWRITE_FORMS_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "proto/problem.pb.h"

namespace gemmsmith {

// One way to compute something, as the GEMMs that it takes.
struct RewriteForm {
  std::string summary;
  std::vector<proto::Problem> products;
};

// Gives the position of the quickest form. The first is the cost model's choice, and stands unless
// another is measured to be faster.
using RewriteRacer = std::function<size_t(const std::string& name, const std::string& location,
                                          std::span<const RewriteForm> forms)>;

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITE_FORMS_H_
