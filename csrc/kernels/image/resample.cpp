#include "kernels/image/resample.h"

#include <ATen/ops/view_as_real.h>

#include <cmath>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

// Small groups, because a thread holds many registers.
constexpr uint32_t kThreads = 128;
constexpr size_t kBatchRank = 4;

struct Step {
  int64_t dim = -1;
  const AxisMap* map = nullptr;
};

// What one dispatch resamples. `rows` may be empty.
struct Pass {
  double growth() const {
    const auto ratio = [](const AxisMap* map) {
      return map != nullptr ? static_cast<double>(map->target_size()) / static_cast<double>(map->source_size()) : 1;
    };
    return ratio(columns.map) * ratio(rows.map);
  }

  Step columns;
  Step rows;
};

struct Axis {
  uint32_t size = 1;
  uint32_t target_stride = 0;
  uint32_t source_stride = 0;
};

// Every dimension, by the part that it plays in the shader.
struct Roles {
  Axis channels;
  Axis columns;
  Axis rows;
  c10::SmallVector<Axis, kBatchRank> batch;
};

// What one thread owns.
struct Tile {
  int channels;
  int columns = 1;
  bool vectorized = false;
};

struct Arguments {
  Address target;
  Address source;
  Address column_table;
  Address row_table;
  Axis channels;
  Axis columns;
  Axis rows;
  Divisor inner_channel_threads;
  Divisor column_threads;
  Divisor row_threads;
  Divisor outer_channel_threads;
  uint32_t rows_per_thread;
  uint32_t count;
  FixedLayout<kBatchRank, 2> batch;
};

Roles assign_roles(const at::Tensor& target, const at::Tensor& source, const Pass& pass) {
  const auto axis = [&](int64_t dim) {
    const auto stride = [dim](const at::Tensor& tensor) {
      return tensor.size(dim) > 1 ? to_uint(tensor.stride(dim)) : 0;
    };
    return Axis{to_uint(target.size(dim)), stride(target), stride(source)};
  };
  c10::SmallVector<Axis, 6> others;
  for (int64_t dim = 0; dim < target.dim(); ++dim) {
    if (dim != pass.columns.dim && dim != pass.rows.dim && target.size(dim) > 1) others.push_back(axis(dim));
  }
  std::ranges::sort(others, {}, &Axis::target_stride);

  Roles roles{.columns = axis(pass.columns.dim)};
  for (const Axis& next : others) {
    Axis* last = roles.batch.empty() ? nullptr : &roles.batch.back();
    if (last != nullptr && next.target_stride == uint64_t{last->size} * last->target_stride &&
        next.source_stride == uint64_t{last->size} * last->source_stride) {
      last->size *= next.size;
    } else {
      roles.batch.push_back(next);
    }
  }
  const auto take_innermost = [&] {
    if (roles.batch.empty()) return Axis{};
    const Axis innermost = roles.batch.front();
    roles.batch.erase(roles.batch.begin());
    return innermost;
  };
  roles.channels = take_innermost();
  roles.rows = pass.rows.map != nullptr ? axis(pass.rows.dim) : take_innermost();
  return roles;
}

// Whether runs of `width` elements along `along` can be accessed at once.
bool has_runs(const at::Tensor& tensor, const Roles& roles, uint32_t Axis::* stride, const Axis& along, int width) {
  const auto aligned = [&](const Axis& axis) { return &axis == &along || axis.*stride % width == 0; };
  return along.*stride == 1 && along.size % width == 0 && aligned(roles.channels) && aligned(roles.columns) &&
         aligned(roles.rows) && std::ranges::all_of(roles.batch, aligned) &&
         is_aligned(tensor.const_data_ptr(), width * tensor.itemsize());
}

Tile choose_tile(const at::Tensor& target, const at::Tensor& source, const Pass& pass, const Roles& roles) {
  const int column_window = pass.columns.map->window();
  const int window = std::max(column_window, pass.rows.map != nullptr ? pass.rows.map->window() : 1);
  const auto per_access = static_cast<int>(16 / std::max(target.itemsize(), source.itemsize()));
  for (int width = std::min(per_access, window <= 4 ? 8 : 4); width >= std::clamp(per_access, 2, 4); width /= 2) {
    if (has_runs(target, roles, &Axis::target_stride, roles.channels, width) &&
        has_runs(source, roles, &Axis::source_stride, roles.channels, width)) {
      return {.channels = width, .vectorized = true};
    }
  }
  // Several columns make stores wider, but scatter the loads, which is the better trade only when stores dominate.
  const bool grows = pass.columns.map->target_size() >= pass.columns.map->source_size();
  const bool one_channel = roles.channels.size == 1;
  if (grows && column_window > 0 && window <= 4 && has_runs(target, roles, &Axis::target_stride, roles.columns, 4)) {
    return {.channels = window <= 2 && !one_channel ? 2 : 1, .columns = 4};
  }
  return {.channels = one_channel ? 1 : 4};
}

// A long walk shares a thread's set-up and its first window among more rows, but leaves the device half idle for
// longer at the end. The square root balances the two.
int64_t rows_per_thread(const Capabilities& capabilities, int64_t threads_per_row, int64_t rows) {
  const double waves = static_cast<double>(threads_per_row * rows) / (capabilities.compute_units * 1024.0);
  const int64_t wanted = std::clamp<int64_t>(std::lround(std::sqrt(waves)), 1, 16);
  return ceil_div(rows, ceil_div(rows, wanted));
}

void launch_pass(const at::Tensor& target, const at::Tensor& source, const Pass& pass, bool picks) {
  static const Kernel kernel("resample", "image/resample.glsl");
  const Roles roles = assign_roles(target, source, pass);
  const Tile tile = choose_tile(target, source, pass, roles);
  const auto dtype = [&](const at::Tensor& tensor) {
    return picks && tensor.itemsize() <= 8 ? bits_dtype(tensor.scalar_type()) : tensor.scalar_type();
  };
  Launch launch(target.device());

  const int64_t channel_threads = ceil_div(roles.channels.size, tile.channels);
  const int64_t column_threads = roles.columns.size / tile.columns;
  const bool channels_first = roles.channels.target_stride > roles.columns.target_stride && column_threads > 1;
  int64_t threads_per_row = channel_threads * column_threads;
  FixedLayout<kBatchRank, 2> batch;
  for (const Axis& axis : roles.batch) {
    batch.add(axis.size, {axis.target_stride, axis.source_stride});
    threads_per_row *= axis.size;
  }
  const int64_t rows = rows_per_thread(launch.capabilities(), threads_per_row, roles.rows.size);
  const int64_t row_threads = ceil_div(roles.rows.size, rows);
  const int64_t count = threads_per_row * row_threads;

  launch(kernel,
         {.threads = kThreads,
          .defines = {{"Target", dtype(target)},
                      {"Source", dtype(source)},
                      {"Weight", pass.columns.map->weight_dtype()},
                      {"COLUMN_WINDOW", pass.columns.map->window()},
                      {"ROW_WINDOW", pass.rows.map != nullptr ? pass.rows.map->window() : 0},
                      {"CHANNELS", tile.channels},
                      {"COLUMNS", tile.columns},
                      {"VECTORIZED", tile.vectorized},
                      {"ADJACENT", roles.columns.source_stride == 1},
                      {"PICKS", picks}}},
         {ceil_div(count, kThreads)},
         Arguments{.target = launch.write(target),
                   .source = launch.read(source),
                   .column_table = launch.table(pass.columns.map->table()),
                   .row_table = pass.rows.map != nullptr ? launch.table(pass.rows.map->table()) : 0,
                   .channels = roles.channels,
                   .columns = roles.columns,
                   .rows = roles.rows,
                   .inner_channel_threads = Divisor(channels_first ? 1 : channel_threads),
                   .column_threads = Divisor(column_threads),
                   .row_threads = Divisor(row_threads),
                   .outer_channel_threads = Divisor(channels_first ? channel_threads : 1),
                   .rows_per_thread = to_uint(rows),
                   .count = to_uint(count),
                   .batch = batch});
}

// Halves the tensors along a dimension that is not resampled, until 32 bits reach every element.
void run_pass(const at::Tensor& target, const at::Tensor& source, const Pass& pass, bool picks) {
  const int64_t reach = std::max(element_span(target), element_span(source));
  if (reach <= std::numeric_limits<int32_t>::max()) return launch_pass(target, source, pass, picks);
  for (int64_t dim = 0; dim < target.dim(); ++dim) {
    if (dim == pass.columns.dim || dim == pass.rows.dim || target.size(dim) == 1) continue;
    const int64_t half = target.size(dim) / 2;
    run_pass(target.slice(dim, 0, half), source.slice(dim, 0, half), pass, picks);
    return run_pass(target.slice(dim, half), source.slice(dim, half), pass, picks);
  }
  to_uint(reach);
}

bool is_exact(c10::ScalarType dtype) { return dtype != at::kByte && c10::isIntegralType(dtype, /*includeBool=*/true); }

// The last two axes share a pass if both have windows. Passes that shrink go first, to keep what lies between small.
c10::SmallVector<Pass, 3> plan_passes(int64_t first_dim, const AxisMaps& maps) {
  c10::SmallVector<Pass, 3> passes;
  for (int64_t i = 0; i < std::ssize(maps); ++i) {
    if (maps[i] && !maps[i]->is_identity()) passes.push_back({.columns = {first_dim + i, maps[i].get()}});
  }
  const auto has_window = [](const Pass& pass) { return pass.columns.map->window() > 0 && !pass.columns.map->rest(); };
  if (passes.size() >= 2 && std::all_of(passes.end() - 2, passes.end(), has_window)) {
    const Step columns = passes.pop_back_val().columns;
    passes.back() = {.columns = columns, .rows = passes.back().columns};
  }
  std::ranges::sort(passes, {}, [](const Pass& pass) { return std::pair(pass.growth(), pass.columns.dim); });
  for (size_t i = 0; i < passes.size(); ++i) {
    const Step done = passes[i].columns;
    if (const AxisMap* rest = done.map->rest())
      passes.insert(passes.begin() + i + 1, Pass{.columns = {done.dim, rest}});
  }
  return passes;
}

}  // namespace

void resample(const at::Tensor& target, const at::Tensor& source, int64_t first_dim, const AxisMaps& maps) {
  if (target.numel() == 0) return;
  if (source.numel() == 0) return fill(target, 0);
  const bool picks = std::ranges::all_of(maps, [](const auto& map) { return !map || map->picks(); });
  if (!picks && source.is_complex())
    return resample(at::view_as_real(target), at::view_as_real(source), first_dim, maps);
  const auto passes = plan_passes(first_dim, maps);
  if (passes.empty()) return copy(target, source);

  at::Tensor current = source;
  for (const Pass& pass : std::span(passes).first(passes.size() - 1)) {
    at::DimVector sizes(current.sizes());
    for (const Step& step : {pass.columns, pass.rows}) {
      if (step.map != nullptr) sizes[step.dim] = step.map->target_size();
    }
    const c10::ScalarType dtype =
        picks || is_exact(source.scalar_type()) ? source.scalar_type() : pass.columns.map->weight_dtype();
    at::Tensor next = empty(sizes, source.options().dtype(dtype).memory_format(target.suggest_memory_format()));
    run_pass(next, current, pass, picks);
    current = std::move(next);
  }
  run_pass(target, current, passes.back(), picks);
}

}  // namespace torch_vk::kernels
