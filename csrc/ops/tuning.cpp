// The bindings behind `python -m torch_vk tune`, and those by which tests reach every candidate.
#include "backend/bindings.h"
#include "backend/device.h"
#include "kernels/tuning/guard.h"
#include "kernels/tuning/notes.h"
#include "kernels/tuning/table.h"

namespace torch_vk::ops {
namespace {

namespace tuning = kernels::tuning;
using tuning::Topic;

const runtime::Adapter& current_adapter() { return *visible_adapters()[resolve_device(current_device())]; }

// With no index, choices are free again. Returns the most candidates that a choice has had since the last call.
int64_t force_candidate(std::optional<int64_t> index) {
  int64_t most = 0;
  for (const auto& choice :
       tuning::exchange_trial(index ? std::optional(tuning::Trial{.index = index}) : std::nullopt)) {
    most = std::max<int64_t>(most, std::ssize(choice.candidates));
  }
  return most;
}

void begin_trial(std::optional<int64_t> index, std::optional<int64_t> kind) {
  tuning::exchange_trial(tuning::Trial{.index = index, .kind = kind});
}

// For each choice: its kind, traits and sizes, the index taken, and each candidate's key, groups, length and sums.
std::vector<std::vector<int64_t>> end_trial() {
  std::vector<std::vector<int64_t>> rows;
  for (const auto& [problem, candidates, taken] : tuning::exchange_trial(std::nullopt)) {
    std::vector<int64_t>& row = rows.emplace_back(std::vector<int64_t>{problem.kind, problem.traits});
    row.insert(row.end(), problem.sizes.begin(), problem.sizes.end());
    row.push_back(static_cast<int64_t>(taken));
    for (const auto& each : candidates) row.insert(row.end(), {each.key, each.groups, each.length, each.partial_sums});
  }
  return rows;
}

// Whether it is tuned, and the names of the features that have failed a check.
std::tuple<bool, std::string> describe_findings(int64_t number) {
  const runtime::Adapter& adapter = runtime::instance().adapters.at(number);
  return {tuning::load_note(adapter, Topic::table).has_value(), tuning::names_of(tuning::stored_faults(adapter))};
}

std::tuple<int64_t, double, double, double> submission_limits() {
  const Capabilities& limits = open_device(current_device()).capabilities();
  return {limits.max_submitted_work, limits.float16_cost, limits.float64_cost, limits.int64_cost};
}

void check_tuning_folder() {
  tuning::store_note(current_adapter(), Topic::folder, "");
  tuning::remove_note(current_adapter(), Topic::folder);
}

bool forget_findings() {
  const bool tuned = tuning::remove_note(current_adapter(), Topic::table);
  return tuning::remove_note(current_adapter(), Topic::verdicts) || tuned;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  const auto def = [&](const char* name, auto function) { define_binding(m, name, function); };
  def("force_candidate", force_candidate);
  def("begin_trial", begin_trial);
  def("end_trial", end_trial);
  def("invert_cost_models", tuning::invert_cost_models);
  def("use_table", [](const std::string& text) { tuning::use_table(current_device(), text); });
  def("store_table", [](const std::string& text) { return tuning::store_table(current_adapter(), text); });
  def("submission_limits", submission_limits);
  def("check_tuning_folder", check_tuning_folder);
  def("describe_findings", describe_findings);
  def("forget_findings", forget_findings);
}

}  // namespace torch_vk::ops
