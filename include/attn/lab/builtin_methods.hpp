#pragma once

#include <span>
#include <string>
#include <vector>

#include "attn/lab/eviction_method.hpp"
#include "attn/lab/method_names.hpp"

namespace attn::lab {

/// The method that `method_names.hpp` calls `name`.
template <Backend B = Cpu>
EvictionMethod<B> builtin_method(const std::string& name, const MethodOptions& options = {}) {
  if (name == "h2o") return {name, select::H2O{}};
  if (name == "snapkv") {
    return {name,
            select::SnapKv{options.window, options.pool},
            {{"window", options.window}, {"pool", options.pool}}};
  }
  if (name == "l2")
    return {name, select::L2Norm{options.whole_layers}, {{"whole_layers", options.whole_layers}}};
  if (name == "streaming") return {name, select::StreamingLlm{options.sinks}, {{"sinks", options.sinks}}};
  if (name == "random") return {name, select::Random{}, {}, true};
  if (name == "recency") return {name, select::StreamingLlm{0, false}, {}, true};
  detail::fail<ArgumentError>("builtin_method: there is no method called ", name);
}

template <Backend B = Cpu>
std::vector<EvictionMethod<B>> builtin_methods(const std::vector<std::string>& names,
                                               const MethodOptions& options = {}) {
  std::vector<EvictionMethod<B>> methods;
  methods.reserve(names.size());
  for (const std::string& name : names) methods.push_back(builtin_method<B>(name, options));
  return methods;
}

}  // namespace attn::lab
