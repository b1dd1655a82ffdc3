#include "turns.hpp"

#include <cstdlib>
#include <numeric>
#include <random>
#include <string_view>

#include "status.hpp"

namespace emulator {
namespace {

Order order_from_environment() {
  const char* variable = std::getenv("ATTN_EMULATOR_ORDER");
  const std::string_view name = variable ? variable : "";
  if (name == "forward") return Order::Forward;
  if (name == "reverse") return Order::Reverse;
  if (name == "shuffle" || name.empty()) return Order::Shuffle;
  detail::die("ATTN_EMULATOR_ORDER must be forward, reverse or shuffle");
}

struct Schedule {
  Order order = order_from_environment();
  std::mt19937 random{1};
};

}  // namespace

Order order() { return detail::immortal<Schedule>().order; }

void set_order(Order order, std::uint32_t seed) {
  detail::immortal<Schedule>() = {order, std::mt19937(seed)};
}

detail::Turns::Turns(int count) : count_(static_cast<std::uint32_t>(count)), left_(count_) {
  auto& schedule = immortal<Schedule>();
  if (count < 2 || schedule.order == Order::Forward) return;
  if (schedule.order == Order::Reverse) {
    at_ = step_ = count_ - 1;
    return;
  }
  // A random start and a random step without a factor of the count: a permutation that needs no table.
  const auto draw = [&] { return static_cast<std::uint32_t>(schedule.random()) % count_; };
  at_ = draw();
  do {
    step_ = draw();
  } while (std::gcd(step_, count_) != 1);
}

}  // namespace emulator
