#include "kernels/attention/decode_tiling.h"

#include <bit>
#include <map>

#include "kernels/attention/candidates.h"
#include "kernels/attention/problem.h"
#include "kernels/tuning/choice.h"

namespace torch_vk::kernels {
namespace {

// A group takes at least this many steps, which cost about as much as the dispatch that merges spans.
constexpr int64_t kShortestSpanSteps = 4;
constexpr int64_t kGroupsPerUnit = 4;
// Those of the timed defaults.
constexpr int kKeys = 4, kPackedQueries = 4;

struct Kind {
  auto operator<=>(const Kind&) const = default;

  int depth;
  int vector;
  int most_queries;
  bool aligned;
};

struct Shape {
  DecodeTiling tiling;
  double cost;  // About the instructions for one key and one query.
};

bool is_timed(const DecodeTiling& tiling) { return tiling.vectors == 1 && tiling.keys == kKeys && tiling.queries != 2; }

int registers(const Kind& kind, const DecodeTiling& tiling) {
  const int elements = tiling.vectors * kind.vector;
  return tiling.queries * (2 * elements + 6) + tiling.keys * 2 * elements * (kind.aligned ? 2 : 3) / 2 + 36;
}

double cost(const Capabilities& limits, const Kind& kind, const DecodeTiling& tiling) {
  const int elements = tiling.vectors * kind.vector;
  const auto lanes = static_cast<uint32_t>(kind.depth / elements);
  const double loading =
      (2 + 32.0 / kind.vector) * elements / tiling.queries * (1 + 1.0 / (tiling.keys * tiling.vectors));
  // Lanes in different subgroups meet at barriers for each score.
  const double adding = 2 * std::countr_zero(lanes) + (lanes > limits.subgroup_size ? 40 : 0);
  return lanes * (2 * elements + loading + adding + 8 + (elements + 8.0) / tiling.keys);
}

// For each number of queries, the two cheapest that fit the registers, and the timed one if the device takes that.
std::vector<Shape> list_shapes(const Capabilities& limits, const Kind& kind) {
  std::vector<Shape> found;
  for (const int queries : {1, 2, kPackedQueries}) {
    std::vector<Shape> fitting;
    for (const int vectors : {1, 2, 4}) {
      for (const int keys : {1, 2, 4, 8}) {
        const DecodeTiling tiling{.depth = kind.depth, .vectors = vectors, .keys = keys, .queries = queries};
        const Shape shape{.tiling = tiling, .cost = cost(limits, kind, tiling)};
        const uint32_t shared_bytes = kDecodeThreads * 4 * (vectors * kind.vector + 2);
        if (takes_timed_defaults(limits) && is_timed(tiling)) {
          if (queries == 1 || kind.most_queries > 1) found.push_back(shape);
        } else if (queries <= kind.most_queries && vectors * kind.vector * 4 <= kind.depth &&
                   shared_bytes <= limits.shared_memory_bytes &&
                   // A thread with all of its registers would leave the device too few to keep the memory busy.
                   (queries * vectors * keys == 1 ||
                    std::cmp_less_equal(registers(kind, tiling),
                                        std::min(limits.registers(), queries > 1 ? 255U : 128U)))) {
          fitting.push_back(shape);
        }
      }
    }
    std::ranges::stable_sort(fitting, {}, &Shape::cost);
    found.insert(found.end(), fitting.begin(),
                 fitting.begin() + std::min<ptrdiff_t>(std::ssize(fitting), queries == 2 ? 1 : 2));
  }
  return found;
}

const std::vector<Shape>& shapes_for(const Capabilities& limits, const Kind& kind) {
  thread_local std::map<std::pair<const Capabilities*, Kind>, std::vector<Shape>> known;
  const auto [entry, is_new] = known.try_emplace({&limits, kind});
  if (is_new) entry->second = list_shapes(limits, kind);
  return entry->second;
}

// All that the candidates depend on.
struct Task {
  bool operator==(const Task&) const = default;

  const Capabilities* limits;
  Kind kind;
  int64_t caches;
  int64_t sharing;  // The queries of each cache.
  int64_t keys;
};

struct Offer {
  Task task{};
  c10::SmallVector<DecodeTiling, 24> tilings;
  tuning::Candidates candidates;
};

Offer offer_for(const Task& task) {
  const Capabilities& limits = *task.limits;
  const Kind& kind = task.kind;
  const int64_t caches = task.caches, sharing = task.sharing, keys = task.keys;
  const int64_t units = limits.compute_units, wanted_groups = kGroupsPerUnit * units;
  Offer offer{.task = task};
  for (auto [tiling, cost] : shapes_for(limits, kind)) {
    const int64_t step_keys = int64_t{kDecodeThreads} * tiling.keys * tiling.vectors * kind.vector / kind.depth;
    const int64_t steps = ceil_div(keys, step_keys);
    const int64_t most_spans = std::clamp<int64_t>(steps / kShortestSpanSteps, 1, kDecodeThreads);
    tiling.packs = ceil_div(sharing, tiling.queries);
    const int64_t whole = caches * tiling.packs;
    // While the device has idle units, a group for each query finishes sooner, and caches serve the repeated reads.
    const bool should_pack = sharing > 1 && caches * sharing * most_spans > wanted_groups;
    bool is_default = takes_timed_defaults(limits) && is_timed(tiling) && (tiling.queries > 1) == should_pack;
    // The other two are for a device that holds only three groups on a unit: all of them at once, or many turns.
    for (const int64_t wanted_spans : {ceil_div(wanted_groups, whole), 3 * units / whole, 16 * units / whole}) {
      const int64_t span_keys = ceil_div(steps, std::clamp<int64_t>(wanted_spans, 1, most_spans)) * step_keys;
      if (std::exchange(tiling.span_keys, span_keys) == span_keys) continue;
      tiling.spans = ceil_div(keys, span_keys);
      const int64_t groups = whole * tiling.spans;
      // Starting and finishing a group takes about two steps.
      const auto work = static_cast<double>(std::max(groups, wanted_groups) * (span_keys + 2 * step_keys));
      offer.tilings.push_back(tiling);
      offer.candidates.push_back({.key = tuning::key_of(tiling.vectors, tiling.keys, tiling.queries),
                                  .cost = std::exchange(is_default, false) ? 0 : cost * tiling.queries * work,
                                  .groups = groups,
                                  .length = span_keys,
                                  .partial_sums = tiling.spans > 1 ? caches * sharing * tiling.spans * kind.depth : 0});
    }
  }
  return offer;
}

}  // namespace

DecodeTiling choose_decode_tiling(const Attention& inputs) {
  const int64_t sharing = inputs.query.size(1) / inputs.key.size(1) * inputs.query.size(2);
  const Kind kind{.depth = static_cast<int>(std::max<uint64_t>(std::bit_ceil<uint64_t>(largest_head_size(inputs)), 32)),
                  .vector = static_cast<int>(16 / inputs.query.element_size()),
                  .most_queries = sharing > 2 ? kPackedQueries : static_cast<int>(sharing),
                  .aligned = has_aligned_heads(inputs)};
  const Task task{.limits = &capabilities(inputs.query.device()),
                  .kind = kind,
                  .caches = inputs.key.size(0) * inputs.key.size(1),
                  .sharing = sharing,
                  .keys = inputs.key.size(2)};
  // Every layer of a model has the same task, and a short cache leaves the device waiting for the host.
  thread_local Offer latest;
  if (latest.task != task) latest = offer_for(task);

  constexpr int kDecoding = -1;  // In the place of a pass.
  const tuning::Problem problem{.kind = tuning::key_of(tuning::Family::attention, kDecoding, inputs.query.scalar_type(),
                                                       kind.depth, kind.aligned),
                                .traits = inputs.bias.defined() ? 1U : 0U,
                                .sizes = {task.caches, sharing, task.keys, largest_head_size(inputs)}};
  return latest.tilings[tuning::choose(inputs.query.device(), problem, latest.candidates)];
}

}  // namespace torch_vk::kernels
