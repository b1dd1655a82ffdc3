#pragma once

// What the libraries for contenders.py share. The build chooses the element type and the mask.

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
  void* grad_out;  ///< this and the next three are for `backward`
  void* grad_q;
  void* grad_k;
  void* grad_v;
  void* workspace;  ///< null asks for its size, and runs nothing
  std::int64_t workspace_bytes;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim;
};

namespace bridge {

using Element = attn::ATTN_BENCH_ELEMENT;

template <class T>
attn::View<T, attn::Device> view(void* data, const attn::Shape& shape) {
  return {static_cast<T*>(data), shape};
}

inline auto spec() {
#if ATTN_BENCH_CAUSAL
  return attn::spec().mask(attn::mask::Causal{});
#else
  return attn::spec();
#endif
}

struct Tensors {
  explicit Tensors(const Arguments& a)
      : cuda{static_cast<cudaStream_t>(a.stream)},
        q(view<const Element>(a.q, {a.batch, a.heads, a.queries, a.dim})),
        k(view<const Element>(a.k, {a.batch, a.kv_heads, a.keys, a.dim})),
        v(view<const Element>(a.v, k.shape())),
        out(view<Element>(a.out, q.shape())),
        lse(view<float>(a.lse, {a.batch, a.heads, a.queries})),
        workspace(view<std::byte>(a.workspace, {a.workspace_bytes})) {}

  attn::Cuda cuda;
  attn::View<const Element, attn::Device> q;
  attn::View<const Element, attn::Device> k;
  attn::View<const Element, attn::Device> v;
  attn::View<Element, attn::Device> out;
  attn::View<float, attn::Device> lse;
  attn::View<std::byte, attn::Device> workspace;
};

/// Returns null, or an error's text, which lasts until the next call.
template <class Run>
const char* error_of(const Run& run) {
  static std::string message;
  try {
    run();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace bridge
