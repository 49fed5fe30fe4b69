// Threads that wait for the device and the network, so that the caller of a collective need not.
#pragma once

#include <chrono>
#include <functional>

namespace torch_vk {

// It may block for long, and must not throw.
using Task = std::function<void()>;

// Starts at once, on a new thread if none is idle: a task may wait for one that was started later.
void run_in_background(Task task);

// Starts when the earlier tasks of the same `line`, which is any address, have ended.
void run_in_line(const void* line, Task task);
void wait_for_line(const void* line);

void wait_for_background(std::chrono::milliseconds limit);

}  // namespace torch_vk
