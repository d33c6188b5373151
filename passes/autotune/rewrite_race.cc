#include "passes/autotune/rewrite_race.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ir/problem_info.h"
#include "passes/autotune/autotuner.h"
#include "passes/autotune/messages.h"

namespace gemmsmith {
namespace {

// The products are timed alone and at different moments, so a smaller gap may be chance.
constexpr double kMargin = 1.05;

class Racer {
 public:
  Racer(const Backend& backend, AutotuneOptions options, AutotuneOutcome& outcome)
      : backend_(backend), options_(std::move(options)), outcome_(outcome) {
    options_.log_file = options_.dump_results_file = "";
    options_.warn = nullptr;
    options_.budget_seconds /= 2;  // The picker gets what is left, and so at least half.
  }

  size_t operator()(const std::string& name, const std::string& location,
                    std::span<const RewriteForm> forms) {
    std::vector<TuningSite> sites;
    std::string key = name;
    for (const RewriteForm& form : forms) {
      for (const proto::Problem& product : form.products) {
        if (!backend_.Accepts(product).ok()) return 0;
        sites.push_back({product, location});
        key += product.SerializeAsString();
      }
    }
    const auto [known, is_new] = winners_.try_emplace(key, 0);
    // Shards must agree on the graph, and so cannot each go by their own timings.
    if (!is_new || options_.shard_count > 1 ||
        !Autotune(sites, backend_, options_, /*scalar_reference=*/nullptr, outcome_).ok() ||
        std::ranges::count(outcome_.run_seconds, 0) > 0) {
      return known->second;
    }
    proto::RewriteRace& race = *outcome_.logs.add_rewrites();
    race.set_name(name);
    race.set_location(location);
    std::vector<double> totals;
    for (auto seconds = outcome_.run_seconds.begin(); const RewriteForm& form : forms) {
      proto::RewriteRace::Form& timed = *race.add_forms();
      timed.set_summary(form.summary);
      double& total = totals.emplace_back();
      for (const proto::Problem& product : form.products) {
        timed.add_products(NameOf(product));
        total += *seconds++;
      }
      *timed.mutable_run_time() = ToDuration(total);
    }
    totals[0] /= kMargin;
    race.set_selected(static_cast<int>(std::ranges::min_element(totals) - totals.begin()));
    return known->second = race.selected();
  }

 private:
  const Backend& backend_;
  AutotuneOptions options_;
  AutotuneOutcome& outcome_;
  std::map<std::string, size_t> winners_;
};

}  // namespace

RewriteRacer CreateRewriteRacer(const Backend& backend, AutotuneOptions options,
                                AutotuneOutcome& outcome) {
  // Every copy of the function shares what has been timed.
  return [racer = std::make_shared<Racer>(backend, std::move(options), outcome)](
             const auto&... race) { return (*racer)(race...); };
}

}  // namespace gemmsmith
