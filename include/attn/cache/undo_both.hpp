#pragma once

namespace attn::detail {

/// Two transactions as one.
template <class First, class Second>
struct [[nodiscard]] UndoBoth {
  First first;
  Second second;

  void commit() {
    first.commit();
    second.commit();
  }
};

template <class First, class Second>
UndoBoth(First, Second) -> UndoBoth<First, Second>;

}  // namespace attn::detail
