// `attend_into` behind a C interface, for contenders/attn.py.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "attn/attn.hpp"
#include "exported.hpp"

namespace peers {

/// [1, heads, tokens, dim] tensors in the caller's memory. The rows of v lie `dim` apart, as k's do, so that
/// they can be a part of them. contenders/attn.py mirrors it.
struct Arguments {
  const void* q;
  const void* k;
  const void* v;
  void* out;
  const std::int64_t* document_lengths;
  std::int64_t documents;  ///< 0 for none
  std::int64_t window;     ///< 0 for none
  std::int64_t alibi;
  std::int64_t is_bf16;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim;
  std::int64_t value_dim;
  std::int64_t threads;
};

using Call = std::function<void()>;

template <class T, class S>
Call call_with(const Arguments& a, const S& spec) {
  const attn::Cpu cpu{.threads = static_cast<int>(a.threads)};
  const attn::View<const T> q{static_cast<const T*>(a.q), {1, a.heads, a.queries, a.dim}};
  const attn::View<const T> k{static_cast<const T*>(a.k), {1, a.kv_heads, a.keys, a.dim}};
  const attn::View<const T> v{static_cast<const T*>(a.v), {1, a.kv_heads, a.keys, a.value_dim}, k.strides()};
  const attn::View<T> out{static_cast<T*>(a.out), {1, a.heads, a.queries, a.value_dim}};
  const auto workspace =
      std::make_shared<attn::Tensor<std::byte>>(attn::Shape{attn::workspace_bytes(cpu, spec, q, k, v)});
  return [=] { attn::attend_into(cpu, spec, q, k, v, {out}, {.workspace = workspace->view()}); };
}

inline Call call_for(const Arguments& a) {
  const attn::mask::Causal causal;
  if (a.is_bf16 != 0) return call_with<attn::bf16>(a, attn::spec().mask(causal));
  if (a.window > 0) return call_with<float>(a, attn::spec().mask(attn::mask::Window{a.window}));
  if (a.alibi != 0)
    return call_with<float>(a, attn::spec().mask(causal).position(attn::position::Alibi{a.heads}));
  if (a.documents > 0) {
    const std::vector<std::int64_t> lengths(a.document_lengths, a.document_lengths + a.documents);
    return call_with<float>(a, attn::spec().mask(causal & attn::mask::Documents::from_lengths(lengths)));
  }
  return call_with<float>(a, attn::spec().mask(causal));
}

inline Call& prepared() {
  static Call call;
  return call;
}

ATTN_PEERS_EXPORT const char* attn_prepare(const Arguments* arguments) {
  return error_of([&] { prepared() = call_for(*arguments); });
}

ATTN_PEERS_EXPORT const char* attn_attend() { return error_of(prepared()); }

/// What reaching C++ from Python costs.
ATTN_PEERS_EXPORT const char* attn_do_nothing() { return nullptr; }

ATTN_PEERS_EXPORT const char* attn_build() {
  static const std::string text = std::string(attn::Cpu::isa()) + ", compiler " + __VERSION__;
  return text.c_str();
}

}  // namespace peers
