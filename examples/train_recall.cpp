// Trains one attention layer to recall: a text lists pairs of a name and a colour, and then asks for each
// name's colour. The pairs are new in every text, so the layer must learn to look them up.
#include <algorithm>
#include <array>
#include <attn/attn.hpp>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <random>

namespace {

constexpr int kNames = 12;
constexpr int kColours = 8;
constexpr int kTokens = 2 * kNames;  // the pairs, then the questions
constexpr int kTexts = 8;
constexpr int kDim = 16;

/// A token is a name and a colour. A question has the blank colour, and `answer` is what it should give.
struct Token {
  int name;
  int colour;
  int answer;
};
using Texts = std::array<std::array<Token, kTokens>, kTexts>;

Texts draw_texts(std::mt19937& random) {
  Texts texts{};
  for (auto& text : texts) {
    for (int name = 0; name < kNames; ++name) {
      const auto colour = static_cast<int>(random() % kColours);
      const auto place = static_cast<std::size_t>(name);
      text.at(place) = {name, colour, colour};
      text.at(kNames + place) = {name, kColours, colour};
    }
    std::shuffle(text.begin(), text.begin() + kNames, random);
    std::shuffle(text.begin() + kNames, text.end(), random);
  }
  return texts;
}

/// Projects one-hot names and colours, so a token picks two rows of weights.
class Projection {
 public:
  Projection(int width, std::mt19937& random) : weights_({kNames + kColours + 1, width}) {
    std::normal_distribution<float> normal(0, 0.3F);
    for (float& weight : weights_) weight = normal(random);
  }

  attn::Tensor<float> operator()(const Texts& texts) {
    attn::Tensor<float> x({kTexts, 1, kTokens, weights_.extent(1)});
    for_each_use(texts, x, [](float weight, float& element) { element += weight; });
    return x;
  }

  void descend(const Texts& texts, attn::Tensor<float>& gradient) {
    constexpr float kRate = 0.1F;
    for_each_use(texts, gradient, [](float& weight, float element) { weight -= kRate * element; });
  }

 private:
  template <class Visit>
  void for_each_use(const Texts& texts, attn::Tensor<float>& x, const Visit& visit) {
    float* row = x.data();
    for (const auto& text : texts) {
      for (const Token& token : text) {
        for (int c = 0; c < weights_.extent(1); ++c) {
          visit(weights_(token.name, c), row[c]);
          visit(weights_(kNames + token.colour, c), row[c]);
        }
        row += weights_.extent(1);
      }
    }
  }

  attn::Tensor<float> weights_;
};

/// Reads the layer's output as logits over the colours.
struct CrossEntropy {
  attn::Tensor<float> gradient;
  double loss = 0;
  int mistakes = 0;

  CrossEntropy(const Texts& texts, const attn::Tensor<float>& out) : gradient(out.shape()) {
    for (int text = 0; text < kTexts; ++text) {
      for (int token = kNames; token < kTokens; ++token) {
        const float* const logits = &out(text, 0, token, 0);
        const int answer =
            texts.at(static_cast<std::size_t>(text)).at(static_cast<std::size_t>(token)).answer;
        float total = 0;
        for (int c = 0; c < kColours; ++c) total += std::exp(logits[c]);
        for (int c = 0; c < kColours; ++c) gradient(text, 0, token, c) = std::exp(logits[c]) / total;
        gradient(text, 0, token, answer) -= 1;
        loss += (std::log(total) - logits[answer]) / (kTexts * kNames);
        mistakes += std::max_element(logits, logits + kColours) == logits + answer ? 0 : 1;
      }
    }
  }
};

}  // namespace

int main() {
  std::mt19937 random(1);
  Projection to_q(kDim, random);
  Projection to_k(kDim, random);
  Projection to_v(kColours, random);
  const attn::Cpu cpu;
  const auto spec = attn::spec().mask(attn::mask::Causal{});

  // Each step's texts are unseen, so it is a test too.
  for (int step = 0, flawless = 0; step < 1000; ++step) {
    const Texts texts = draw_texts(random);
    const auto q = to_q(texts);
    const auto k = to_k(texts);
    const auto v = to_v(texts);
    const auto result = attn::attend(cpu, spec, q, k, v);
    const CrossEntropy score(texts, result.out);
    if (step % 10 == 0)
      std::printf("step %3d: loss %.4f, %2d of %d wrong\n", step, score.loss, score.mistakes,
                  kTexts * kNames);
    flawless = score.mistakes == 0 ? flawless + 1 : 0;
    if (flawless == 10) {
      std::printf("solved at step %d: the last %d answers were right\n", step, 10 * kTexts * kNames);
      return 0;
    }

    auto grads = attn::backward(cpu, spec, q, k, v, result, score.gradient);
    to_q.descend(texts, grads.q);
    to_k.descend(texts, grads.k);
    to_v.descend(texts, grads.v);
  }
  std::puts("not solved");
  return 1;
}
