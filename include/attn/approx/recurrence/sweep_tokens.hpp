#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/loop.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

namespace attn::detail::recurrence {

/// A call's tokens as rows of floats, rotated. It hides the call's type, so that the sweep compiles once.
class Tokens {
 public:
  virtual std::int64_t count(Head head) const = 0;
  virtual void read_key(Head head, std::int32_t index, float* to) const = 0;
  virtual void read_value(Head head, std::int32_t index, float* to) const = 0;

  /// `row` counts through the queries of the head's group.
  virtual void read_query(Head head, std::int64_t row, float* to) const = 0;
  virtual void write_result(Head head, std::int64_t row, const float* from) const = 0;

 protected:
  ~Tokens() = default;
};

template <class Kit, class C>
class CallTokens final : public Tokens {
  using T = typename C::Value;

 public:
  CallTokens(const C& call, View<T> out)
      : call_(call),
        out_(out),
        group_(call.group()),
        dim_(static_cast<int>(call.problem.dim)),
        value_dim_(static_cast<int>(call.problem.value_dim)) {}

  std::int64_t count(Head head) const override { return call_.source.count(head); }

  void read_key(Head head, std::int32_t index, float* to) const override {
    Kit::template kCopyRotatedKey<C>(call_, head, index, to);
  }

  void read_value(Head head, std::int32_t index, float* to) const override {
    Kit::template kCopyValue<typename C::Source>(call_.source, head, index, value_dim_, to);
  }

  void read_query(Head head, std::int64_t row, float* to) const override {
    const Place at = place(head, row);
    Kit::template kWiden<T>(call_.q.at(at.batch, at.head, at.token), call_.q.stride(3), dim_, to);
    if constexpr (!std::same_as<decltype(call_.rotation), NoRotation>) {
      rotate_row(call_.rotation, call_.rotary_query(call_.query_site(at.batch, at.head, at.token)), to);
    }
  }

  void write_result(Head head, std::int64_t row, const float* from) const override {
    const Place at = place(head, row);
    Kit::template kNarrow<T>(from, value_dim_, out_.at(at.batch, at.head, at.token), out_.stride(3));
  }

 private:
  Place place(Head head, std::int64_t row) const {
    const std::int64_t member = group_ == 1 ? 0 : row / call_.problem.queries;
    return {head.batch, static_cast<std::int32_t>(head.kv_head * group_ + member),
            static_cast<std::int32_t>(row - member * call_.problem.queries)};
  }

  const C& call_;
  View<T> out_;
  std::int64_t group_;
  int dim_;
  int value_dim_;
};

}  // namespace attn::detail::recurrence
