#include "kernels/quantize/step.h"

#include "kernels/launch/launch.h"
#include "kernels/launch/powers.h"

namespace torch_vk::kernels {
namespace {

// Fewer would keep more averages in each thread's registers. More would load the tables for fewer elements.
constexpr int64_t kLanes = 64;

}  // namespace

void take_step(const BlockwiseStep& step) {
  static const Kernel kernel("blockwise_step", "quantize/step.glsl");
  const int64_t count = step.parameter.numel();
  if (count == 0) return;
  Launch launch(step.parameter.device());
  const int64_t threads = power_below(launch.threads());
  const Variant variant{.threads = to_uint(threads),
                        .defines = {{"Parameter", step.parameter.scalar_type()},
                                    {"Gradient", step.gradient.scalar_type()},
                                    {"State", step.averages[0].values.scalar_type()},
                                    {"Table", at::kFloat},
                                    {"RULE", step.rule},
                                    {"STATES", step.averages.size()},
                                    {"QUANTIZED", step.averages[0].table.defined()},
                                    {"ONLY_DIRECTIONS", step.directions.defined()},
                                    {"BLOCK_SIZE", kStateBlockSize},
                                    {"LANES", kLanes}}};
  ArgumentPack arguments;
  arguments.add(launch.write(step.parameter));
  arguments.add(launch.read(step.gradient));
  arguments.add(launch.write(step.directions));
  arguments.add(count);
  for (const RunningAverage& average : step.averages) {
    arguments.add(launch.write(average.values));
    arguments.add(launch.write(average.absmax));
    arguments.add(launch.read(average.table));
    arguments.add(static_cast<float>(average.retention));
    arguments.add(static_cast<float>(average.weight));
  }
  for (const double number : {step.gradient_scale, step.penalty, step.decay, step.rate, step.eps, step.mixture})
    arguments.add(static_cast<float>(number));
  launch(kernel, variant, {ceil_div(to_uint(ceil_div(count, kStateBlockSize)), threads / kLanes)}, arguments);
}

}  // namespace torch_vk::kernels
