#pragma once

#include <functional>
#include <thread>
#include <vector>

/// Runs each job on a new thread. It serves as `Cpu::parallel_for` too.
inline void on_new_threads(int count, const std::function<void(int)>& job) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<unsigned>(count));
  for (int index = 0; index < count; ++index) threads.emplace_back(job, index);
  for (std::thread& thread : threads) thread.join();
}
