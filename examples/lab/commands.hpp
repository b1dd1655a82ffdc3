#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "attn/lab/method_names.hpp"

// attn-lab's commands and their settings. main.cpp fills these from the flags.

/// A flag whose fault only its command can see.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Whether a beginning-of-sequence token goes before the text.
enum class Bos : std::uint8_t {
  Auto,    ///< if the tokenizer's own template adds one, as transformers does
  Always,  ///< if the model has one
  Never,
};

struct CommonFlags {
  std::optional<std::string> model;
  std::optional<std::string> text;
  std::string backend = "cpu";
  int threads = 0;
  bool json = false;
};

/// Where a command also writes its results.
struct OutputFlags {
  std::optional<std::string> csv;
  std::optional<std::string> svg;
};

/// Which tokens and layers give a command its queries, keys and values.
struct LayerFlags {
  std::optional<std::int64_t> context;
  std::vector<std::int64_t> layers;
  Bos bos = Bos::Auto;
};

struct PerplexityFlags {
  std::int64_t context = 1024;
  Bos bos = Bos::Auto;
};

/// How questions are put, and where the answers go.
struct ChatFlags {
  std::string chat = "auto";
  std::optional<std::string> system;
  std::optional<std::int64_t> max_length;
  std::optional<std::string> predictions;
};

struct EvictFlags : ChatFlags {
  std::string task = "text";
  std::vector<std::string> methods = {"h2o", "snapkv", "l2", "streaming", "random"};
  attn::lab::MethodOptions options;
  std::vector<std::string> controls = {"random", "recency"};
  std::vector<double> keep = {0.1, 0.2, 0.5};
  std::int64_t context = 512;
  std::int64_t samples = 8;
  std::uint64_t seed = 0;
  Bos bos = Bos::Always;
  bool no_timing = false;

  // The text task.
  std::int64_t continuation = 64;
  bool no_attention_loss = false;

  // The passkey task.
  std::vector<std::int64_t> lengths;
  std::vector<double> depths = {0, 0.25, 0.5, 0.75, 1};
  std::int64_t digits = 5;

  // The user's task.
  std::optional<std::string> data;
  std::int64_t max_tokens = 32;

  // Both of those.
  std::vector<std::string> question = {"before", "after"};

  OutputFlags outputs;
  std::optional<std::string> json_file;
  std::optional<std::string> kept_svg;
  std::optional<std::string> resume;
};

struct BlendFlags : ChatFlags {
  std::string task = "text";
  std::vector<std::string> methods = {"hkvd", "random"};
  std::string controls = "random";
  std::vector<double> recompute = {0, 0.15, 0.5, 1};
  std::int64_t check_layer = 1;
  std::string lead = "bos";
  std::optional<std::string> store;
  std::optional<std::int64_t> chunks;
  std::int64_t samples = 8;
  std::uint64_t seed = 0;
  Bos bos = Bos::Always;
  bool no_timing = false;

  // The text task.
  std::int64_t chunk_tokens = 96;
  std::optional<std::int64_t> question_tokens;
  std::optional<std::int64_t> continuation;
  bool no_attention_deviation = false;
  std::optional<std::string> layers_csv;

  // The built-in questions.
  std::int64_t filler_words = 0;

  // The user's.
  std::optional<std::string> data;
  std::int64_t max_tokens = 32;

  OutputFlags outputs;
  std::optional<std::string> json_file;
};

struct MaskFlags {
  std::string mask = "causal";
  std::int64_t tokens = 32;
  std::optional<std::int64_t> queries;
  std::int64_t tile = 64;
  std::int64_t head = 0;
  OutputFlags outputs;
};

/// The search for a base takes longer than the length grows.
inline constexpr std::int64_t kLongestBounded = 1 << 24;

struct BaseBoundFlags {
  std::vector<std::int64_t> lengths;
  std::int64_t dim = 128;
  std::optional<double> base;
  OutputFlags outputs;
};

void run_tokenize(const CommonFlags& common);
void run_perplexity(const CommonFlags& common, const PerplexityFlags& flags);
void run_evict(const CommonFlags& common, const EvictFlags& flags);
void run_blend(const CommonFlags& common, const BlendFlags& flags);
struct DemoFlags : EvictFlags {
  std::int64_t rounds = 7;
};

void run_demo(const CommonFlags& common, const DemoFlags& flags);
void run_mask(const CommonFlags& common, const MaskFlags& flags);
void run_base_bound(const CommonFlags& common, const BaseBoundFlags& flags);
