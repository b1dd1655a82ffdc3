#pragma once

#include <deque>
#include <set>
#include <utility>

#include "status.hpp"

namespace emulator::detail {

/// Owns the objects behind one kind of handle. No address is used twice, so a stale handle is always known.
template <class T>
class Handles {
 public:
  static T* create(T object) {
    auto& self = immortal<Handles>();
    return *self.live_.insert(&self.objects_.emplace_back(std::move(object))).first;
  }

  static bool exists(T* handle) { return immortal<Handles>().live_.contains(handle); }

  static bool destroy(T* handle) {
    if (immortal<Handles>().live_.erase(handle) == 0) return false;
    *handle = {};
    return true;
  }

 private:
  std::deque<T> objects_;
  std::set<T*> live_;
};

}  // namespace emulator::detail
