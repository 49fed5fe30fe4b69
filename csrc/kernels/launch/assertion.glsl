// Reports a failed assertion unless `condition` is nonzero. One thread does it all.
#include "lib/bounds.glsl"

struct Arguments {
  Condition condition;
  Bounds bounds;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  if (!is_nonzero(load(args.condition, 0))) report_failure(args.bounds);
}
