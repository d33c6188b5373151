// The report command: one HTML page, with no script and nothing to fetch.

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "passes/autotune/results.h"
#include "tools/autotune/commands.h"
#include "tools/autotune/log_view.h"
#include "tools/output_files.h"

namespace gemmsmith {
namespace {

using Result = proto::AutotuneResult;

constexpr char kHead[] = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --soft: #59636e; --line: #dde2e7;
        --win: #1f66c1; --lose: #aab4bf; --fail: #c1342b; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14181d; --ink: #e6eaee; --soft: #9aa5b1; --line: #2f3740;
          --win: #62a3f4; --lose: #56616d; --fail: #f4837b; }
}
body { margin: 2rem auto; padding: 0 1rem; max-width: 78rem; background: var(--page);
       color: var(--ink); font: 14px/1.45 system-ui, sans-serif; }
h1 { font-size: 1.6rem; margin-bottom: .3rem; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem; }
p { color: var(--soft); margin: .2rem 0; overflow-wrap: anywhere; }
a { color: var(--win); }
.scroll { overflow-x: auto; margin-top: .6rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .5rem; border-bottom: 1px solid var(--line); text-align: right;
         white-space: nowrap; }
th { color: var(--soft); font-weight: 500; }
.text { text-align: left; white-space: normal; min-width: 9rem; width: 50%; }
small { display: block; font-size: inherit; font-weight: 400; opacity: .75; }
.chart { width: 18%; min-width: 4rem; text-align: left; }
.bar { height: .75rem; min-width: 1px; background: var(--lose); border-radius: 0 2px 2px 0; }
.selected { font-weight: 600; }
.selected .bar, .problems .bar { background: var(--win); }
.failed { color: var(--fail); }
.failed .bar { background: var(--fail); }
summary { color: var(--soft); cursor: pointer; padding: .3rem .5rem; }
svg { display: block; width: 100%; min-width: 36rem; max-width: 64rem; }
svg text { fill: var(--soft); font-size: 12px; }
svg line { stroke: var(--line); }
svg polyline { fill: none; stroke: var(--ink); stroke-width: 1.5; }
svg circle { fill: var(--win); fill-opacity: .75; stroke: var(--page); }
svg .name { fill: var(--ink); }
</style>
)";

std::string Escape(absl::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Paragraph(absl::string_view text) {
  return absl::StrCat("<p>", Escape(text), "</p>\n");
}

std::string Bar(double share) {
  return absl::StrFormat(R"(<td class="chart"><div class="bar" style="width:%.1f%%"></div></td>)",
                         100 * std::clamp(share, 0.0, 1.0));
}

std::string Cells(const std::vector<std::string>& figures) {
  return absl::StrCat("<td>", absl::StrJoin(figures, "</td><td>"), "</td>");
}

constexpr char kFigureHeads[] =
    "<th>Time</th><th>Spread</th><th>GFLOP/s</th><th>GB/s</th><th>Of peak</th>";

// A logarithmic axis from pixel `start` to pixel `end`, with some room around the values.
class Axis {
 public:
  Axis(const std::vector<double>& values, double start, double end)
      : start_(start),
        end_(end),
        least_(Bounded(std::ranges::min(values)) / 1.6),
        most_(Bounded(std::ranges::max(values)) * 1.6) {}

  double At(double value) const {
    return std::lerp(start_, end_, std::log(value / least_) / std::log(most_ / least_));
  }
  double least() const { return least_; }

  std::vector<double> Ticks() const {
    const bool crowded = most_ / least_ > 1e4;
    std::vector<double> ticks;
    for (int decade = -kDecades; decade <= kDecades; ++decade) {
      for (const int digit : {1, 2, 5}) {
        const double tick = digit * std::pow(10, decade);
        if (tick >= least_ && tick <= most_ && (digit == 1 || !crowded)) ticks.push_back(tick);
      }
    }
    return ticks;
  }

 private:
  static constexpr int kDecades = 9;

  static double Bounded(double value) {
    return std::fmax(std::pow(10, -kDecades), std::fmin(value, std::pow(10, kDecades)));
  }

  double start_;
  double end_;
  double least_;
  double most_;
};

double Gigaflops(const ProblemView& view) { return view.flops / SecondsOf(*view.selected) * 1e-9; }

constexpr double kLeft = 64;
constexpr double kRight = 880;
constexpr double kTop = 16;
constexpr double kBottom = 370;

std::string Grid(const Axis& x, const Axis& y) {
  constexpr char kLine[] = R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>)";
  constexpr char kText[] = "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%g</text>\n";
  std::string svg;
  for (const double tick : x.Ticks()) {
    absl::StrAppendFormat(&svg, kLine, x.At(tick), kTop, x.At(tick), kBottom);
    absl::StrAppendFormat(&svg, kText, x.At(tick), kBottom + 18, "middle", tick);
  }
  for (const double tick : y.Ticks()) {
    absl::StrAppendFormat(&svg, kLine, kLeft, y.At(tick), kRight, y.At(tick));
    absl::StrAppendFormat(&svg, kText, kLeft - 8, y.At(tick) + 4, "end", tick);
  }
  return absl::StrFormat(
      "%s<text x=\"%g\" y=\"%g\" text-anchor=\"middle\">FLOP per byte of operands and "
      "results</text>"
      "<text transform=\"translate(14 %g) rotate(-90)\" text-anchor=\"middle\">GFLOP/s</text>\n",
      svg, (kLeft + kRight) / 2, kBottom + 40, (kTop + kBottom) / 2);
}

std::string Roof(const Axis& x, const Axis& y, double gigaflops, double gigabytes) {
  const double start = std::max(x.least(), y.least() / gigabytes);
  return absl::StrFormat(
      "<polyline points=\"%.1f,%.1f %.1f,%.1f %.1f,%.1f\"/><text x=\"%.1f\" y=\"%.1f\" "
      "text-anchor=\"end\">%.1f GFLOP/s, %.1f GB/s</text>\n",
      x.At(start), y.At(start * gigabytes), x.At(gigaflops / gigabytes), y.At(gigaflops), kRight,
      y.At(gigaflops), kRight - 6, y.At(gigaflops) - 7, gigaflops, gigabytes);
}

// Points that lie close together share a label, which names the costliest few.
std::string Points(const Axis& x, const Axis& y, const std::vector<ProblemView>& timed,
                   double total) {
  constexpr size_t kMostNames = 3;
  struct Label {
    double across;
    double baseline;
    std::vector<int> numbers;
  };
  std::string svg;
  std::vector<Label> labels;
  for (const ProblemView& view : timed) {
    const double across = x.At(view.flops / view.bytes);
    const double down = y.At(Gigaflops(view));
    const double radius = 3.5 + 8 * std::sqrt(view.TotalSeconds() / total);
    absl::StrAppendFormat(&svg,
                          "<a href=\"#problem-%d\"><circle cx=\"%.1f\" cy=\"%.1f\" r=\"%.1f\">"
                          "<title>%d: %s, %.1f GFLOP/s</title></circle></a>\n",
                          view.number, across, down, radius, view.number,
                          Escape(view.log->fusion_name()), Gigaflops(view));
    const double baseline = down + radius + 13;
    const auto shared = std::ranges::find_if(labels, [&](const Label& label) {
      return std::abs(label.across - across) < 40 && std::abs(label.baseline - baseline) < 24;
    });
    if (shared == labels.end()) {
      labels.push_back({across, baseline, {view.number}});
    } else {
      shared->baseline = std::max(shared->baseline, baseline);
      shared->numbers.push_back(view.number);
    }
  }
  for (const auto& [across, baseline, numbers] : labels) {
    absl::StrAppendFormat(
        &svg, "<text class=\"name\" x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%s%s</text>\n",
        across, baseline,
        absl::StrJoin(std::span(numbers).first(std::min(numbers.size(), kMostNames)), ", "),
        numbers.size() > kMostNames ? absl::StrCat(" +", numbers.size() - kMostNames) : "");
  }
  return svg;
}

std::string RooflinePlot(std::vector<ProblemView> timed, double total, double bytes_per_second) {
  std::erase_if(timed, [](const ProblemView& view) { return !(view.TotalSeconds() > 0); });
  if (timed.empty())
    return Paragraph("Nothing in this log was timed, so there is nothing to plot.");
  const double gigabytes = bytes_per_second * 1e-9;
  std::vector<double> intensities;
  std::vector<double> speeds;
  std::set<double> roofs;
  for (const ProblemView& view : timed) {
    intensities.push_back(view.flops / view.bytes);
    speeds.push_back(Gigaflops(view));
    if (view.has_limit()) roofs.insert(view.roofline.flops_per_second * 1e-9);
  }
  for (const double roof : roofs) {
    intensities.insert(intensities.end(), {roof / gigabytes / 2, roof / gigabytes * 2});
    speeds.push_back(roof);
  }
  const Axis x(intensities, kLeft, kRight);
  const Axis y(speeds, kBottom, kTop);
  std::string svg = Grid(x, y);
  for (const double roof : roofs) svg += Roof(x, y, roof, gigabytes);
  return absl::StrCat(
      Paragraph(absl::StrCat(
          "Each point is a problem's selected candidate, sized by its share of the time. ",
          roofs.empty() ? "The device's peak is not known, so no roof is drawn."
                        : "The roof is the measured peak. A problem whose data stay in the cache "
                          "can lie above its slope.")),
      R"(<div class="scroll"><svg viewBox="0 0 900 420" role="img" aria-label="Roofline plot">)",
      svg, Points(x, y, timed, total), "</svg></div>\n");
}

std::string Overview(const std::vector<ProblemView>& views, double total) {
  std::string html = absl::StrCat(
      R"(<div class="scroll"><table class="problems"><tr><th class="text">Problem</th><th>Ops</th>)",
      R"(<th colspan="2" class="chart">Share of the time</th>)", kFigureHeads,
      "<th>Limit</th><th>Failed</th></tr>\n");
  for (const ProblemView& view : views) {
    const double share = total > 0 ? view.TotalSeconds() / total : 0;
    const auto failed = std::ranges::count_if(view.log->results(), &Result::has_failure);
    absl::StrAppendFormat(
        &html,
        "<tr><td class=\"text\"><a href=\"#problem-%d\">%d: %s</a></td><td>%d</td>%s<td>%.1f%%</td>"
        "%s<td>%s</td><td%s>%d</td></tr>\n",
        view.number, view.number, Escape(view.log->fusion_name()), view.log->fusion_count(),
        Bar(share), 100 * share, Cells(view.Figures(view.selected ? *view.selected : Result())),
        !view.has_limit()      ? "-"
        : view.compute_bound() ? "compute"
                               : "memory",
        failed > 0 ? " class=\"failed\"" : "", failed);
  }
  return html + "</table></div>\n";
}

std::string CandidateChart(const ProblemView& view, const std::vector<const Result*>& results) {
  // The longest bar is the fastest candidate that passed.
  double fastest = 0;
  for (const Result* result : view.ranked) {
    const double seconds = result->has_failure() ? 0 : SecondsOf(*result);
    if (seconds > 0 && (fastest == 0 || seconds < fastest)) fastest = seconds;
  }
  std::string html = absl::StrCat(
      R"(<div class="scroll"><table><tr><th>Candidate</th><th class="text">Algorithm</th>)",
      R"(<th class="chart">Speed</th>)", kFigureHeads, "</tr>\n");
  for (const Result* result : results) {
    const char* style = result == view.selected ? "selected"
                        : result->has_failure() ? "failed"
                                                : "";
    absl::StrAppendFormat(
        &html, "<tr class=\"%s\"><td>%d</td><td class=\"text\">%s<small>%s</small></td>%s%s</tr>\n",
        style, result->gemm().algorithm(), Escape(result->summary()), Escape(view.Verdict(*result)),
        SecondsOf(*result) > 0 ? Bar(fastest / SecondsOf(*result)) : "<td></td>",
        Cells(view.Figures(*result)));
  }
  return html + "</table></div>\n";
}

std::string Section(const ProblemView& view) {
  const proto::AutotuningLog& log = *view.log;
  std::string html = absl::StrCat("<h2 id=\"problem-", view.number, "\">", view.number, ": ",
                                  Escape(log.fusion_name()), "</h2>\n",
                                  Paragraph(absl::StrCat(view.Origin(), "; ", view.Limit())),
                                  Paragraph(view.Place()));
  if (!log.note().empty()) html += Paragraph(log.note());
  const auto [notable, rest] = view.Split();
  html += CandidateChart(view, notable);
  if (rest.empty()) return html;
  return absl::StrCat(html, "<details><summary>", Count(std::ssize(rest), "more candidate"),
                      "</summary>", CandidateChart(view, rest), "</details>\n");
}

}  // namespace

absl::Status Report(const CommandLine& line, Console& console) {
  GS_ASSIGN_OR_RETURN(const proto::AutotuningLogs logs, ReadLogs(line.files[0]));
  GS_ASSIGN_OR_RETURN(const proto::DevicePeak peak, PeakFor(logs, line, console));
  const std::vector<ProblemView> views = ViewProblems(logs, peak);
  double total = 0;
  for (const ProblemView& view : views) total += view.TotalSeconds();

  std::string html = absl::StrCat(
      kHead, "<title>Autotuning: ", Escape(line.files[0]), "</title>\n<h1>Autotuning report</h1>\n",
      Paragraph(absl::StrCat(line.files[0], ": ", SummarizeLogs(logs))));
  if (!views.empty()) html += Paragraph("Device: " + DescribeTarget(logs.logs(0).target()));
  if (peak.has_target()) html += Paragraph("Peak: " + DescribePeak(peak));
  absl::StrAppend(&html, "<h2>Roofline</h2>\n", RooflinePlot(views, total, peak.bytes_per_second()),
                  "<h2>Problems</h2>\n", Overview(views, total));
  for (const ProblemView& view : views) html += Section(view);
  html += "</html>\n";

  OutputFiles files;
  GS_RETURN_IF_ERROR(files.Add(line.output.empty() ? "-" : line.output, html));
  return files.Commit("");
}

}  // namespace gemmsmith
