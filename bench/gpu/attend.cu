// `attend_into` behind a C interface, for contenders.py. The build chooses the element type and the mask.

#include <attn/cuda.hpp>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>

/// Contiguous [batch, heads, tokens, dim] tensors in the caller's device memory. contenders.py mirrors it.
struct Arguments {
  void* stream;
  void* q;
  void* k;
  void* v;
  void* out;
  void* lse;
  void* workspace;  ///< null asks for its size, and runs nothing
  std::int64_t workspace_bytes;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim;
};

namespace {

using Element = attn::ATTN_BENCH_ELEMENT;

template <class T>
attn::View<T, attn::Device> view(void* data, const attn::Shape& shape) {
  return {static_cast<T*>(data), shape};
}

void run(Arguments& a) {
#if ATTN_BENCH_CAUSAL
  const auto spec = attn::spec().mask(attn::mask::Causal{});
#else
  const auto spec = attn::spec();
#endif
  const attn::Cuda cuda{static_cast<cudaStream_t>(a.stream)};
  const auto q = view<const Element>(a.q, {a.batch, a.heads, a.queries, a.dim});
  const auto k = view<const Element>(a.k, {a.batch, a.kv_heads, a.keys, a.dim});
  const auto v = view<const Element>(a.v, k.shape());
  if (a.workspace == nullptr) {
    a.workspace_bytes = attn::workspace_bytes(cuda, spec, q, k, v);
    return;
  }
  attn::attend_into(
      cuda, spec, q, k, v,
      {.out = view<Element>(a.out, q.shape()), .lse = view<float>(a.lse, {a.batch, a.heads, a.queries})},
      {.workspace = view<std::byte>(a.workspace, {a.workspace_bytes})});
}

}  // namespace

/// Returns null, or an error's text, which lasts until the next call.
extern "C" __attribute__((visibility("default"))) const char* attn_attend(Arguments* arguments) {
  static std::string message;
  try {
    run(*arguments);
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}
