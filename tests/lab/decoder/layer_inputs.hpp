// What `for_each_layer` shows. tests/scripts/make_attention_fixtures.py made the entropies.
#pragma once

#include <cmath>

#include "attn/lab/for_each_layer.hpp"
#include "support.hpp"

namespace decoder_tests {

/// Attention on what is shown, through the checkpoint's output projection, against the layer itself.
template <class B>
double gap_to_layer(const lab::Decoder<B>& model, const fs::path& folder,
                    const lab::LayerInputs<typename B::Space>& inputs) {
  const B& backend = model.backend();
  attn::DenseCache<float, typename B::Space> held;
  held.append(backend, inputs.spec, inputs.k, inputs.v);
  const auto out = attn::attend(backend, inputs.spec, inputs.q, held).out;
  const auto joined = attn::to(backend, out.view().transposed(1, 2));
  const std::int64_t tokens = out.extent(2);
  const auto weights = lab::detail::WeightReader<B>(backend, model.config(), folder).attention(inputs.layer);
  const auto y = attn::detail::project(backend, joined.view().reshaped({1, tokens, joined.size() / tokens}),
                                       weights.output);
  auto cache = model.cache();
  return max_gap(y, model.layer(inputs.layer).read(attn::to(backend, inputs.x), cache.front()));
}

inline void append_entropies(const lab::ModelSpec& spec, const attn::Tensor<float>& q,
                             const attn::Tensor<float>& k, std::vector<double>& entropies) {
  const auto weights = attn::weights(attn::Reference{}, spec, q, k);
  for (std::int64_t i = 0; i < weights.size(); ++i) {
    if (i % k.extent(2) == 0) entropies.push_back(0);
    const double weight = weights.data()[i];
    if (weight > 0) entropies.back() -= weight * std::log(weight);
  }
}

TEST_CASE_TEMPLATE("attention on each family's layer inputs is the layer's, with transformers' weights", B,
                   attn::Cpu, attn::Reference, attn::Cuda) {
  const lab::detail::Safetensors expected(fixture("attention") / "families.safetensors");
  for (const std::string name : {"llama", "smollm2", "qwen2", "qwen3", "mistral", "gpt2"}) {
    CAPTURE(name);
    const lab::Decoder model(B{}, fixture(name));
    std::vector<double> entropies;
    lab::for_each_layer(model, read_ids(answers(name), "ids"), [&](const auto& inputs) {
      CHECK(gap_to_layer(model, fixture(name), inputs) <= 1e-5);
      append_entropies(inputs.spec, attn::to_host(inputs.q), attn::to_host(inputs.k), entropies);
    });
    CHECK(max_gap(expected.read(name + ".entropy"), entropies) <= 1e-4);
  }
}

TEST_CASE("for_each_layer stops where it is told, follows a changed model, and refuses bad input") {
  const lab::Decoder model(attn::Cpu{}, fixture("llama"));
  const Ids ids = read_ids(answers("llama"), "ids");
  std::vector<attn::Tensor<float>> keys;
  const auto keep = [&](const lab::LayerInputs<>& inputs) { keys.push_back(attn::to_host(inputs.k)); };
  lab::for_each_layer(model, ids, keep, 2);
  auto changed = model;
  changed.replace(0, model.spec(0).without_mask().mask(attn::mask::Window{2}));
  lab::for_each_layer(changed, ids, keep, 2);
  lab::for_each_layer(model.pooled(1), ids, keep, 1);
  REQUIRE(keys.size() == 5);
  CHECK(same_bits(keys[0], keys[2]));
  CHECK(max_gap(keys[1], keys[3]) > 0.1);
  CHECK(keys[4].shape() == attn::Shape{1, 1, 40, 8});

  using Refused = attn::ArgumentError;
  check_error_line<Refused>([&] { lab::for_each_layer(model, ids, keep, 4); }, {"layers is 4", "0 to 3"});
  check_error_line<Refused>([&] { lab::for_each_layer(model, Ids{}, keep); }, {"no tokens"});
  check_error_line<Refused>([&] { lab::for_each_layer(model, Ids{320}, keep); }, {"holds 320"});
  CHECK(keys.size() == 5);
}

}  // namespace decoder_tests
