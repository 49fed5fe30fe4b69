// Checks indices that come from tensors. The host raises IndexError at the next synchronization.
#ifndef BOUNDS_GLSL
#define BOUNDS_GLSL

// Made by `Launch::bounds`.
struct Bounds {
  uint64_t error_slot;
  uint64_t operator_name;
};

layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer ErrorSlot { uint64_t record; };

// See runtime/late_errors/kernel_errors.h.
layout(buffer_reference, std430, buffer_reference_align = 8) buffer ErrorRecord {
  uint64_t self;
  uint64_t alarm;
  uint raised;
  uint skipping;
  int64_t first_skipped;
  int64_t last_applied;
  uint64_t operator_name;
  int64_t index;
  int64_t size;
};

void report_index(Bounds bounds, int64_t index, int64_t size) {
  ErrorRecord record = ErrorRecord(ErrorSlot(bounds.error_slot).record);
  if (atomicExchange(record.raised, 1u) != 0) return;
  Bytes4(record.alarm).bits = 1;
  record.operator_name = bounds.operator_name;
  record.index = index;
  record.size = size;
}

// For a check of another kind. The host raises RuntimeError, with the name that `bounds` holds as the message.
void report_failure(Bounds bounds) { report_index(bounds, 0, -1); }

// Whether `index` lies in [0, size). If not, the caller must touch no memory through it.
bool in_bounds(Bounds bounds, int64_t index, int64_t size) {
  if (uint64_t(index) < uint64_t(size)) return true;
  report_index(bounds, index, size);
  return false;
}

#endif
