#include "kernels/tuning/table.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <forward_list>
#include <numeric>
#include <sstream>

#include "backend/device.h"
#include "backend/findings.h"
#include "kernels/tuning/guard.h"
#include "kernels/tuning/notes.h"
#include "runtime/environment.h"
#include "runtime/work.h"

namespace torch_vk::kernels::tuning {
namespace {

// A twentieth of what a driver allows, since a submission holds up to one and a half limits, many kernels are slower
// than those that were timed, and a laptop on its battery is slower still.
constexpr double kSubmissionSeconds = 0.1;

std::array<float, 4> logarithms(const std::array<int64_t, 4>& sizes) {
  std::array<float, 4> logs{};
  std::ranges::transform(sizes, logs.begin(),
                         [](int64_t size) { return std::log2(static_cast<float>(std::max<int64_t>(size, 1))); });
  return logs;
}

class Reader {
 public:
  explicit Reader(const std::string& text) : words_(text) { words_.imbue(std::locale::classic()); }

  // They come first, so that opening a device need not read the rest.
  std::optional<Rates> rates() {
    std::string word;
    if (!(words_ >> word)) return std::nullopt;
    const Rates rates{next<double>(), next<double>(), next<double>(), next<double>(),
                      next<double>(), next<bool>(),   next<bool>()};
    const auto [least, most] = std::minmax({rates.bytes, rates.float32, rates.half, rates.float64, rates.int64});
    check(word == "rates" && least >= 1e3 && most <= 1e18);
    return rates;
  }

  Table table() {
    Table table{.rates = rates()};
    for (std::string word; words_ >> word;) {
      if (word == "units") {
        table.compute_units = next<int64_t>();
        check(table.compute_units > 0);
        continue;
      }
      KindOfProblem& kind = table.kinds[next<Key>()];
      if (word == "shape") {
        kind.shapes.push_back(shape());
      } else {
        check(word == "wrong" || word == "refused");
        (word == "wrong" ? kind.wrong : kind.refused).push_back(next<Key>());
      }
    }
    return table;
  }

 private:
  static void check(bool holds) { TORCH_CHECK_VALUE(holds, "This text is not a tuning table"); }

  template <class Number>
  Number next() {
    Number number{};
    check(static_cast<bool>(words_ >> number));
    return number;
  }

  TimedShape shape() {
    TimedShape shape{.traits = next<uint32_t>(),
                     .log_sizes = logarithms({next<int64_t>(), next<int64_t>(), next<int64_t>(), next<int64_t>()})};
    for (auto count = next<size_t>(); count > 0; --count) {
      Speed& speed = shape.speeds.emplace_back(Speed{.key = next<Key>()});
      for (double& factor : speed.factors) factor = next<double>();
    }
    return shape;
  }

  std::istringstream words_;
};

void apply(const runtime::Adapter& adapter, const std::optional<Rates>& rates, Capabilities& capabilities) {
  if (rates) {
    // Matrices of int8 run on the same units as those of float16.
    hide(capabilities, (rates->slow_float16_matrices ? kFloat16Matrices | kInt8Matrices : 0) |
                           (rates->slow_bfloat16_matrices ? kBFloat16Matrices : 0));
    const bool capped = std::ranges::any_of(runtime::environment_list("TORCH_VK_DISABLE"), [](const std::string& name) {
      return name == "long_submissions" || name == "all";
    });
    capabilities.max_submitted_work = std::min({static_cast<size_t>(rates->bytes * kSubmissionSeconds),
                                                runtime::estimate_work({}, rates->float32 * kSubmissionSeconds),
                                                capped ? capabilities.max_submitted_work : SIZE_MAX});
    // None counts as cheaper than float32, since not every kernel of a dtype runs on its fastest units.
    const auto cost = [&](double rate) { return static_cast<float>(std::max(rates->float32 / rate, 1.0)); };
    capabilities.float16_cost = cost(rates->half);
    capabilities.float64_cost = cost(rates->float64);
    capabilities.int64_cost = cost(rates->int64);
  }
  hide(capabilities, stored_faults(adapter));
}

std::string stored_text(const runtime::Adapter& adapter) { return load_note(adapter, Topic::table).value_or(""); }

[[maybe_unused]] const bool registered =
    (apply_findings = [](const runtime::Adapter& adapter, Capabilities& capabilities) {
      apply(adapter, Reader(stored_text(adapter)).rates(), capabilities);
    }) != nullptr;

std::array<std::atomic<const Table*>, kMaxDevices> tables{};

// Other threads may be reading the table that `make` is given, which is null at first, so none is ever freed.
template <class Make>
const Table& replace(c10::DeviceIndex device, Make make) {
  static auto& kept = *new std::forward_list<Table>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  tables.at(device) = &kept.emplace_front(make(tables.at(device).load()));
  return kept.front();
}

}  // namespace

double Speed::seconds(const Candidate& candidate, int64_t compute_units) const {
  const auto groups = static_cast<double>(std::max<int64_t>(candidate.groups, 1));
  const auto length = static_cast<double>(candidate.length), sums = static_cast<double>(candidate.partial_sums);
  const double turns = std::ceil(groups / static_cast<double>(compute_units));
  const std::array terms{turns * length, groups * length,    length, length / turns, turns, 1.0,
                         sums,           std::min(sums, 1.0)};
  return std::inner_product(terms.begin(), terms.end(), factors.begin(), 0.0);
}

const TimedShape* KindOfProblem::nearest(const Problem& problem) const {
  // More than any two shapes differ by.
  constexpr float kTraitDistance = 1 << 14;
  const std::array<float, 4> logs = logarithms(problem.sizes);
  const TimedShape* best = nullptr;
  float least = std::numeric_limits<float>::infinity();
  for (const TimedShape& shape : shapes) {
    float distance = kTraitDistance * static_cast<float>(std::popcount(shape.traits ^ problem.traits));
    for (size_t axis = 0; axis < logs.size(); ++axis) {
      distance += (shape.log_sizes[axis] - logs[axis]) * (shape.log_sizes[axis] - logs[axis]);
    }
    if (distance < least) best = &shape, least = distance;
  }
  return best;
}

const Table& table_of(c10::DeviceIndex device) {
  if (const Table* table = tables[device].load(std::memory_order_acquire)) return *table;
  return replace(device, [&](const Table* other) {
    return other != nullptr ? *other : Reader(stored_text(open_device(device).adapter())).table();
  });
}

void mark_refused(c10::DeviceIndex device, Key kind, Key key) {
  table_of(device);
  replace(device, [&](const Table* current) {
    Table table = *current;
    table.kinds[kind].refused.push_back(key);
    return table;
  });
}

void use_table(c10::DeviceIndex device, const std::string& text) {
  runtime::Device& opened = open_device(device);
  const Table& earlier = table_of(index_of(opened));
  const Table& table = replace(index_of(opened), [&](const Table* /*current*/) { return Reader(text).table(); });
  if (table.rates == earlier.rates) return;  // A revision would have every kernel built again.
  opened.revise([&](Capabilities& capabilities) {
    capabilities = opened.adapter().capabilities;
    apply(opened.adapter(), table.rates, capabilities);
  });
}

std::string store_table(const runtime::Adapter& adapter, const std::string& text) {
  Reader(text).table();
  return store_note(adapter, Topic::table, text);
}

}  // namespace torch_vk::kernels::tuning
