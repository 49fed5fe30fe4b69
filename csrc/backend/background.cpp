#include "backend/background.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>

namespace torch_vk {
namespace {

// Longer than a training step, so that steady work starts no thread, while a burst does not leave hundreds behind.
constexpr std::chrono::seconds kIdleLifetime{60};

struct Pool {
  std::mutex mutex;
  std::condition_variable has_task;
  std::condition_variable progressed;
  std::deque<Task> tasks;
  size_t idle_threads = 0;
  size_t unfinished_tasks = 0;
  std::unordered_map<const void*, std::deque<Task>> lines;  // A line is here for as long as a thread serves it.
};

// Never destroyed: the threads outlive this library's static objects.
Pool& pool = *new Pool;

// The task is destroyed outside the lock too, because freeing a tensor may wait for the GIL.
void run_first(std::deque<Task>& tasks, std::unique_lock<std::mutex>& lock) {
  Task task = std::move(tasks.front());
  tasks.pop_front();
  lock.unlock();
  task();
  task = nullptr;
  lock.lock();
}

void serve_pool() {
  std::unique_lock lock(pool.mutex);
  while (pool.has_task.wait_for(lock, kIdleLifetime, [] { return !pool.tasks.empty(); })) {
    --pool.idle_threads;
    run_first(pool.tasks, lock);
    ++pool.idle_threads;
    --pool.unfinished_tasks;
    pool.progressed.notify_all();
  }
  --pool.idle_threads;
}

void serve_line(const void* line) {
  std::unique_lock lock(pool.mutex);
  std::deque<Task>& tasks = pool.lines.at(line);
  while (!tasks.empty()) run_first(tasks, lock);
  pool.lines.erase(line);
  pool.progressed.notify_all();
}

void run_locked(Task task) {
  if (pool.tasks.size() >= pool.idle_threads) {
    std::thread(serve_pool).detach();
    ++pool.idle_threads;
  }
  pool.tasks.push_back(std::move(task));
  ++pool.unfinished_tasks;
  pool.has_task.notify_one();
}

}  // namespace

void run_in_background(Task task) {
  const std::scoped_lock lock(pool.mutex);
  run_locked(std::move(task));
}

void run_in_line(const void* line, Task task) {
  const std::scoped_lock lock(pool.mutex);
  if (!pool.lines.contains(line)) run_locked([line] { serve_line(line); });
  pool.lines[line].push_back(std::move(task));
}

void wait_for_line(const void* line) {
  std::unique_lock lock(pool.mutex);
  pool.progressed.wait(lock, [line] { return !pool.lines.contains(line); });
}

void wait_for_background(std::chrono::milliseconds limit) {
  std::unique_lock lock(pool.mutex);
  pool.progressed.wait_for(lock, limit, [] { return pool.unfinished_tasks == 0; });
}

}  // namespace torch_vk
