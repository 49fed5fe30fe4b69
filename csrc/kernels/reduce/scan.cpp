#include "kernels/reduce/scan.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/offsets.h"
#include "kernels/launch/powers.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;

// Up to this many accesses by each thread take less time than the two more dispatches that cutting a row needs.
constexpr int64_t kQuickSteps = 32;
// The fewest that are worth a chunk, and the most before rounding errors pile up in one running total.
constexpr int64_t kFewestSteps = 8;
constexpr int64_t kMostSteps = 2048;
// With no more than these for each thread, states of several words would spill.
constexpr uint32_t kFewRegisters = 128;
// Of the widest access, in bytes.
constexpr size_t kAlignment = 32;

// Those that do not depend on the width of an offset.
struct Arguments {
  Address input, input_indices, output, output_indices, carries, carry_indices;
  uint32_t chunk_vectors, lanes;
};

// How threads divide the rows; see scan.glsl.
struct Plan {
  int64_t lanes = 1;
  int64_t chunks = 1;
  int64_t chunk_vectors = 0;
};

Plan make_plan(Rows rows, int64_t width, const Launch& launch) {
  const int64_t threads = launch.threads();
  const int64_t enough_threads = launch.capabilities().compute_units * threads * 2;
  const int64_t vectors = ceil_div(rows.length + (rows.length % width != 0 ? width - 1 : 0), width);
  Plan plan;
  if (rows.inner == 1) {
    // Lanes within a subgroup need no barrier, so only rows too few to fill the device get more.
    const int64_t subgroup = launch.capabilities().subgroup_size;
    const int64_t most = subgroup * rows.count() >= enough_threads ? subgroup : threads;
    plan.lanes = std::min(power_above(ceil_div(vectors, 2)), most);
  }
  const int64_t steps = ceil_div(vectors, plan.lanes);
  // A chunk is whole batches of the shader's loop, so that nothing but the row's end is padded.
  int64_t chunk_steps = steps;
  if (steps > kQuickSteps && plan.lanes * rows.count() < enough_threads) {
    chunk_steps = round_up(ceil_div(steps, 2 * enough_threads / (plan.lanes * rows.count())), kFewestSteps);
  }
  plan.chunk_vectors = std::min(chunk_steps, kMostSteps) * plan.lanes;
  plan.chunks = ceil_div(vectors, plan.chunk_vectors);
  return plan;
}

std::string declare_operator(const ScanOptions& options) {
  return c10::str("#include \"lib/math.glsl\"\n", options.library.empty() ? "" : "#include \"" + options.library + '"',
                  "\n#define CHOOSES ", options.chooses, "\n#define MULTIPLIES ", options.multiplies,
                  "\n#define TRANSCENDENTAL ", options.transcendental, "\n#define IDENTITY ", options.identity,
                  "\n#define COMBINE ", options.combine, '\n');
}

}  // namespace

Scan::Scan(const std::string& name, const ScanOptions& options)
    : dtypes_(options.dtypes),
      carries_indices_(options.chooses || options.multiplies),
      kernel_(name, "reduce/scan.glsl", declare_operator(options)) {}

void Scan::operator()(const Tensor& out, const Tensor& input, int64_t dim, const Tensor& indices) const {
  check_dtype(kernel_.name(), out.scalar_type(), dtypes_);
  const Rows rows = Rows::along(input.sizes(), dim);
  if (input.numel() == 0) return;
  at::assert_no_internal_overlap(out);
  at::assert_no_partial_overlap(out, input);
  const auto packed = [](const Tensor& tensor) {
    return !tensor.defined() || tensor.is_contiguous() ? tensor : empty(tensor.sizes(), tensor.options());
  };
  const Values results{packed(out), packed(indices)};
  scan(results, {input.contiguous()}, rows, Offsets(input.numel()));
  if (!results.values.is_same(out)) copy(out, results.values);
  if (!results.indices.is_same(indices)) copy(indices, results.indices);
}

void Scan::scan(const Values& out, const Values& input, Rows rows, Offsets offsets) const {
  const c10::ScalarType dtype = out.values.scalar_type();
  const c10::ScalarType carried = at::toOpMathType(dtype);
  int64_t width = rows.inner > 1 ? 1 : c10::elementSize(dtype) <= 2 ? 8 : 4;
  for (const Tensor* tensor : {&input.values, &out.values, &out.indices}) {
    if (!tensor->defined()) continue;
    width = is_aligned(tensor->const_data_ptr(), kAlignment) ? std::min<int64_t>(width, kAlignment / tensor->itemsize())
                                                             : 1;
  }

  Launch launch(out.values.device());
  const Plan plan = make_plan(rows, width, launch);
  const int64_t pieces = rows.count() * plan.chunks;
  const auto pass = [&](bool totals, const Values& carries) {
    const auto carry = [&](const Tensor& tensor) { return totals ? launch.write(tensor) : launch.read(tensor); };
    ArgumentPack arguments;
    arguments.add(Arguments{.input = launch.read(input.values),
                            .input_indices = launch.read(input.indices),
                            .output = totals ? 0 : launch.write(out.values),
                            .output_indices = totals ? 0 : launch.write(out.indices),
                            .carries = carry(carries.values),
                            .carry_indices = carry(carries.indices),
                            .chunk_vectors = to_uint(plan.chunk_vectors),
                            .lanes = to_uint(plan.lanes)});
    offsets.add(arguments, {pieces, rows.length});
    offsets.add_divisors(arguments, {rows.inner, plan.chunks});
    launch(kernel_,
           {.threads = launch.threads(),
            .defines = {{"Input", input.values.scalar_type()},
                        {"Common", dtype},
                        {"Carry", carried},
                        {"Index", at::kLong},
                        {"WIDTH", width},
                        {"STRIDED", rows.inner > 1},
                        {"TOTALS", totals},
                        {"FRUGAL", carries_indices_ && launch.capabilities().registers() <= kFewRegisters},
                        offsets.define()}},
           {ceil_div(pieces, launch.threads() / plan.lanes)}, arguments);
  };

  Values carries;
  if (plan.chunks > 1) {
    carries.values = empty(pieces, out.values.options().dtype(carried));
    if (carries_indices_) carries.indices = empty(pieces, out.values.options().dtype(at::kLong));
    pass(/*totals=*/true, carries);
    scan(carries, carries, {rows.outer, plan.chunks, rows.inner}, offsets);
  }
  pass(/*totals=*/false, carries);
}

void cumsum(const Tensor& out, const Tensor& input, int64_t dim) {
  static const Scan kernel("cumsum", {.identity = "0", .combine = "add(a, b)"});
  kernel(out, input, dim);
}

}  // namespace torch_vk::kernels
