#include "kernels/reduce/rowwise.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/offsets.h"
#include "kernels/launch/powers.h"
#include "kernels/launch/subgroups.h"
#include "kernels/reduce/reduce.h"

namespace torch_vk::kernels {
namespace {

// Accesses that a thread holds between the reduction and the map. More would leave room for fewer threads.
constexpr int64_t kHeld = 4;
// What the largest groups can hold in each thread's registers, in elements.
constexpr int64_t kMostHeldElements = 32;
// The largest groups leave each thread 64 registers. That is too few for Mesa on AMD's GPUs, and anywhere for ragged
// rows with a weight, each of whose elements has a load and an address of its own.
constexpr int64_t kAmpleRegisters = 96;
constexpr int64_t kRegistersPerWeighedElement = 6;
// Below this many elements, rows that need masks gain nothing from wide accesses.
constexpr int64_t kShortestRaggedRow = 32;
// Threads that also sum columns keep those sums and the next row in registers, so they hold less and are fewer.
constexpr int64_t kHeldWithSums = 2;
constexpr int64_t kRegistersPerElementWithSums = 10;
constexpr int64_t kThreadsPerUnitWithSums = 512;
// With fewer rows each, the workers' sums would move more memory than reading the inputs again.
constexpr int64_t kFewestRowsWithSums = 4;
// A row goes to several groups once each of their threads has this many accesses, which repays a second dispatch. That
// keeps the device busy, a group's time short, and a thread's sum accurate.
constexpr int64_t kFewestSharedAccesses = 256;
constexpr int64_t kMostWorkersOfRow = 1024;
// What a thread needs beside the elements that it holds, and what streaming or masks add. From Mesa's statistics.
constexpr int64_t kPlainRegisters = 36;
constexpr int64_t kExtraRegisters = 32;
// The most numbers in an operator's `State`.
constexpr int64_t kStateSize = 5;

// Those that do not depend on the width of an offset.
struct Arguments {
  Address x, y, out, weight, bias, mean, rstd;
  std::array<Address, 2> partials;
  ScalarBits eps;
  uint32_t lanes, workers;
};

at::TensorOptions computing_options(const RowwiseCall& call) {
  return call.x.options().dtype(at::toOpMathType(call.x.scalar_type()));
}

// Each thread of a group has a state in shared memory.
int64_t most_threads(const Launch& launch, const RowwiseCall& call, bool weighs_elements = false) {
  const auto state_bytes = static_cast<int64_t>(kStateSize * computing_options(call).dtype().itemsize());
  const auto& device = launch.capabilities();
  const int64_t most =
      weighs_elements || device.max_subgroup_size > 32 ? device.unit_registers / kAmpleRegisters : 1024;
  return power_below(std::min<int64_t>({device.max_threads, device.shared_memory_bytes / state_bytes, most, 1024}));
}

int64_t choose_width(const RowwiseCall& call) {
  if (call.rows.inner > 1) return 1;
  int64_t width = 8;
  for (const at::Tensor* tensor : {&call.x, &call.y, &call.out, &call.weight, &call.bias}) {
    if (tensor->defined() && !is_aligned(tensor->const_data_ptr(), 16)) return 1;
  }
  for (const at::Tensor* tensor : {&call.x, &call.y, &call.out}) {
    if (tensor->defined()) width = std::min(width, 16 / tensor->element_size());
  }
  return call.rows.length % width == 0 || call.rows.length >= kShortestRaggedRow ? width : 1;
}

}  // namespace

// How threads divide the rows; see rowwise.glsl.
struct Rowwise::Plan {
  int64_t width = 1;
  bool ragged = false;
  int64_t threads = 0;
  uint32_t subgroup_size = 0;
  int64_t lanes = 0;
  int64_t held = kHeld;
  bool streams = false;
  bool sums_columns = false;
  int64_t workers = 1;  // Sets of lanes: all of them if they sum columns, and else those that share a row.
  std::array<at::Tensor, 2> partials;
};

Rowwise::Plan Rowwise::make_plan(const RowwiseCall& call) const {
  const Launch launch(call.x.device());
  const int64_t held_inputs = reduces_y_ ? 2 : 1;
  const auto [outer, length, inner] = call.rows;
  Plan plan{.width = choose_width(call), .threads = launch.threads()};
  plan.ragged = length % plan.width != 0;
  const int64_t vectors = ceil_div(length + (plan.ragged ? plan.width - 1 : 0), plan.width);
  const bool weighs_elements = plan.ragged && (call.weight.defined() || call.bias.defined());
  // The shader takes two accesses at a time.
  const auto most_held = [&](int64_t registers) {
    if (!weighs_elements) return 2 * kHeld;
    return std::max<int64_t>(power_below(registers / (plan.width * kRegistersPerWeighedElement)), 2);
  };
  plan.held = std::min(kHeld, most_held(launch.capabilities().registers()));
  // More threads share a row if the device would otherwise idle.
  const int64_t idle = power_below(launch.capabilities().compute_units * plan.threads * 2 / (outer * inner));
  const int64_t wanted =
      std::max(power_above(ceil_div(vectors, plan.held)), std::min({idle, plan.threads, power_above(vectors)}));
  if (inner > 1) {
    // Neighbouring threads have neighbouring rows, enough of them to read whole cache lines.
    plan.lanes = std::min(wanted, plan.threads / std::min<int64_t>(power_above(inner), 32));
    plan.held = 2 * kHeld;
  } else {
    const int64_t most = most_threads(launch, call, weighs_elements);
    // Four lanes read whole cache sectors.
    plan.lanes = std::min(std::max(wanted, std::min<int64_t>(4, power_below(vectors))), most);
    plan.threads = std::max(plan.threads, plan.lanes);
    if (plan.lanes == most) {
      plan.held = std::min(most_held(kAmpleRegisters), kMostHeldElements / (plan.width * held_inputs));
    }
  }
  plan.streams = vectors > plan.lanes * plan.held;
  plan.workers = std::clamp<int64_t>(vectors / (plan.lanes * kFewestSharedAccesses), 1, kMostWorkersOfRow);
  const int64_t words = plan.held * plan.width * (call.y.defined() ? 2 : 1) * (call.x.element_size() == 8 ? 4 : 1);
  const bool plain = !plan.streams && !plan.ragged && inner == 1;
  plan.subgroup_size =
      subgroup_size_within(launch.capabilities(), kPlainRegisters + words + (plain ? 0 : kExtraRegisters));
  return plan;
}

Rowwise::Rowwise(const std::string& name, const std::string& file, const std::string& mode, bool reduces_y)
    : kernel_(name, "reduce/rowwise.glsl",
              "#define " + mode + "\n#include \"reduce/rowwise_operator.glsl\"\n#include \"" + file + '"'),
      reduces_y_(reduces_y) {}

void Rowwise::operator()(RowwiseCall call) const {
  for (at::Tensor* tensor : {&call.x, &call.y, &call.weight, &call.bias}) {
    if (!tensor->defined()) continue;
    check_dtype(kernel_.name(), tensor->scalar_type(), kFloats);
    if (!tensor->is_contiguous()) *tensor = tensor->contiguous();
  }
  if (call.out.numel() == 0) return;
  if (call.out.is_contiguous()) return run(call);
  const at::Tensor out = std::exchange(call.out, empty(call.out.sizes(), call.out.options()));
  run(call);
  copy(out, call.out);
}

void Rowwise::run(const RowwiseCall& call) const {
  Plan plan = make_plan(call);
  if (plan.workers == 1) return launch(call, plan);
  plan.partials[0] = empty({call.rows.count(), plan.workers, kStateSize}, computing_options(call));
  launch(call, plan, Pass::reduces);
  launch(call, plan, Pass::maps);
}

bool Rowwise::try_with_column_sums(const RowwiseCall& call, const at::Tensor& weight_sums,
                                   const at::Tensor& bias_sums) const {
  for (const at::Tensor* tensor : {&call.x, &call.y, &call.out, &call.weight, &call.bias}) {
    if (tensor->defined() && !tensor->is_contiguous()) return false;
  }
  const auto [rows, length, inner] = call.rows;
  const Launch launch(call.x.device());
  Plan plan{.width = choose_width(call), .sums_columns = true};
  const int64_t fitting = launch.capabilities().registers() / (plan.width * kRegistersPerElementWithSums);
  plan.held = std::clamp<int64_t>(fitting, 1, kHeldWithSums);
  plan.lanes = power_above(ceil_div(length, plan.width * plan.held));
  plan.threads = std::max<int64_t>(launch.threads(), plan.lanes);
  plan.workers = launch.capabilities().compute_units * kThreadsPerUnitWithSums / plan.lanes;
  const bool fits = plan.threads <= std::min(most_threads(launch, call), kThreadsPerUnitWithSums);
  if (plan.width == 1 || length == 0 || length % plan.width != 0 || !fits ||
      rows < kFewestRowsWithSums * plan.workers) {
    return false;
  }

  if (weight_sums.defined()) plan.partials[0] = empty({plan.workers, length}, computing_options(call));
  if (bias_sums.defined()) plan.partials[1] = empty({plan.workers, length}, computing_options(call));
  this->launch(call, plan);
  if (weight_sums.defined()) sum(weight_sums, plan.partials[0], 0);
  if (bias_sums.defined()) sum(bias_sums, plan.partials[1], 0);
  return true;
}

void Rowwise::launch(const RowwiseCall& call, const Plan& plan, Pass pass) const {
  Launch launch(call.x.device());
  const c10::ScalarType real = at::toOpMathType(call.x.scalar_type());
  const auto dtype = [&](const at::Tensor& tensor) { return tensor.defined() ? tensor.scalar_type() : real; };
  const auto statistic = [&](const at::Tensor& tensor) {
    return call.y.defined() ? launch.read(tensor) : launch.write(tensor);
  };
  const int64_t rows = call.rows.count();
  const Offsets offsets(std::max(rows, call.rows.length));
  ArgumentPack arguments;
  arguments.add(Arguments{.x = launch.read(call.x),
                          .y = launch.read(call.y),
                          .out = launch.write(call.out),
                          .weight = launch.read(call.weight),
                          .bias = launch.read(call.bias),
                          .mean = statistic(call.mean),
                          .rstd = statistic(call.rstd),
                          .partials = {launch.write(plan.partials[0]), launch.write(plan.partials[1])},
                          .eps = scalar_bits(call.eps, real),
                          .lanes = to_uint(plan.lanes),
                          .workers = to_uint(plan.workers)});
  offsets.add(arguments, {rows, call.rows.length});
  offsets.add_divisors(arguments, call.rows.inner);
  const int64_t sets = plan.threads / plan.lanes;
  const Grid grid = plan.sums_columns ? Grid{ceil_div(plan.workers, sets)} : Grid{ceil_div(rows, sets), plan.workers};
  launch(kernel_,
         {.threads = to_uint(plan.threads),
          .defines = {{"Common", real},
                      {"X", dtype(call.x)},
                      {"Y", dtype(call.y)},
                      {"Out", dtype(call.out)},
                      {"Weight", dtype(call.weight)},
                      {"Bias", dtype(call.bias)},
                      {"HAS_Y", call.y.defined()},
                      {"HOLDS_Y", reduces_y_},
                      {"HAS_WEIGHT", call.weight.defined()},
                      {"HAS_BIAS", call.bias.defined()},
                      {"STRIDED", call.rows.inner > 1},
                      {"WIDTH", plan.width},
                      {"RAGGED", plan.ragged},
                      {"HELD", plan.held},
                      {"STREAMS", plan.streams},
                      {"SUMS_COLUMNS", plan.sums_columns},
                      {"PASS", pass},
                      {"STATE_SIZE", kStateSize},
                      offsets.define()},
          .subgroup_size = plan.subgroup_size},
         grid, arguments);
}

}  // namespace torch_vk::kernels
