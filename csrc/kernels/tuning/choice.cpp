#include "kernels/tuning/choice.h"

#include <algorithm>
#include <utility>

#include "backend/device.h"
#include "kernels/tuning/table.h"
#include "runtime/compiler/refusal.h"

namespace torch_vk::kernels::tuning {
namespace {

// A refusal may have been of another variant, so such a candidate is still the last resort.
enum class Standing : uint8_t { usable, refused, wrong };

// A choice that had a usable alternative.
struct Replaceable {
  Key kind;
  Key key;
};

std::atomic<int> cost_sign{1};
thread_local std::optional<Trial> trial;
thread_local std::optional<Replaceable> latest;

c10::DeviceIndex index_in(c10::Device device) { return device.has_index() ? device.index() : current_device(); }

const KindOfProblem& findings_on(const Table& table, Key kind) {
  static const KindOfProblem none;
  const auto found = table.kinds.find(kind);
  return found != table.kinds.end() ? found->second : none;
}

Standing standing_of(const KindOfProblem& findings, Key key) {
  if (std::ranges::count(findings.wrong, key) > 0) return Standing::wrong;
  return std::ranges::count(findings.refused, key) > 0 ? Standing::refused : Standing::usable;
}

// The first of those with the best standing and then the least `measure`.
template <class Measure>
const Candidate& least(const KindOfProblem& findings, std::span<const Candidate> candidates, Measure measure) {
  const Candidate* best = candidates.data();
  std::pair lowest(Standing::wrong, std::numeric_limits<double>::infinity());
  for (const Candidate& candidate : candidates) {
    const std::pair rank(standing_of(findings, candidate.key), measure(candidate));
    if (rank < lowest) best = &candidate, lowest = rank;
  }
  return *best;
}

const Candidate& fastest(const Table& table, const Problem& problem, std::span<const Candidate> candidates) {
  const KindOfProblem& findings = findings_on(table, problem.kind);
  const double sign = cost_sign.load(std::memory_order_relaxed);
  const Candidate& modelled = least(findings, candidates, [&](const Candidate& each) { return sign * each.cost; });
  const TimedShape* shape = candidates.size() > 1 ? findings.nearest(problem) : nullptr;
  if (shape == nullptr) return modelled;

  constexpr double kUnknown = std::numeric_limits<double>::max();
  const auto seconds = [&](const Candidate& each) {
    const auto speed = std::ranges::find(shape->speeds, each.key, &Speed::key);
    return speed != shape->speeds.end() ? speed->seconds(each, table.compute_units) : kUnknown;
  };
  // Measurements cannot speak against a candidate that was never timed.
  return seconds(modelled) == kUnknown ? modelled : least(findings, candidates, seconds);
}

size_t choose_freely(c10::Device device, const Problem& problem, std::span<const Candidate> candidates) {
  const Table& table = table_of(index_in(device));
  const KindOfProblem& findings = findings_on(table, problem.kind);
  const Candidate& chosen = fastest(table, problem, candidates);
  if (standing_of(findings, chosen.key) == Standing::wrong) {
    throw runtime::KernelRefused(
        "The Vulkan driver gave wrong results for this operator in `python -m torch_vk tune`. Try a newer driver.");
  }
  const auto is_alternative = [&](const Candidate& each) {
    return each.key != chosen.key && standing_of(findings, each.key) == Standing::usable;
  };
  if (std::ranges::any_of(candidates, is_alternative)) latest = {.kind = problem.kind, .key = chosen.key};
  return &chosen - candidates.data();
}

}  // namespace

size_t choose(c10::Device device, const Problem& problem, std::span<const Candidate> candidates) {
  forget_latest_choice();
  if (!trial) [[likely]] {
    return choose_freely(device, problem, candidates);
  }
  const bool applies = trial->kind.value_or(problem.kind) == problem.kind;
  const size_t taken =
      trial->index && applies ? *trial->index % candidates.size() : choose_freely(device, problem, candidates);
  trial->choices.push_back({.problem = problem, .candidates = {candidates.begin(), candidates.end()}, .taken = taken});
  return taken;
}

bool has_usable(c10::Device device, Key kind, std::span<const Candidate> candidates) {
  const KindOfProblem& findings = findings_on(table_of(index_in(device)), kind);
  return std::ranges::any_of(
      candidates, [&](const Candidate& each) { return standing_of(findings, each.key) == Standing::usable; });
}

Features withheld(c10::Device device, c10::ScalarType dtype) {
  if (trial && trial->without != 0) return trial->without;
  // Hiding bfloat16's own matrices would leave it those of float16, which float16 may still want.
  const std::optional<Rates>& rates = table_of(index_in(device)).rates;
  return dtype == c10::kBFloat16 && rates && rates->slow_bfloat16_matrices ? kMatrices : 0;
}

std::vector<Choice> exchange_trial(std::optional<Trial> next) {
  std::optional<Trial> ended = std::exchange(trial, std::move(next));
  return ended ? std::move(ended->choices) : std::vector<Choice>();
}

void invert_cost_models(bool inverted) { cost_sign = inverted ? -1 : 1; }

bool is_forced() { return trial && trial->index; }

bool refuse_latest_choice(c10::Device device) {
  const std::optional<Replaceable> refused = std::exchange(latest, std::nullopt);
  if (refused) mark_refused(index_in(device), refused->kind, refused->key);
  return refused.has_value();
}

void forget_latest_choice() { latest.reset(); }

}  // namespace torch_vk::kernels::tuning
