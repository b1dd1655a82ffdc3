#include "attn/lab/checkpoint.hpp"

#include <doctest/doctest.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "support/error_line.hpp"
#include "support/temp_dir.hpp"

namespace lab_checkpoint_test {

using attn::lab::Checkpoint;
using attn::lab::FileError;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

template <class T>
std::string raw(const std::vector<T>& values) {
  std::string bytes(values.size() * sizeof(T), '\0');
  std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape, int begin,
                  int end) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[)" +
         std::to_string(begin) + "," + std::to_string(end) + "]}";
}

std::string safetensors(const std::string& members, const std::string& data) {
  return raw<std::uint64_t>({members.size() + 2}) + "{" + members + "}" + data;
}

/// A file in which the i-th name holds the single value `first` + i.
std::string numbered(const Names& names, float first = 0.0F) {
  std::string members;
  Floats values;
  for (const std::string& name : names) {
    const int begin = 4 * static_cast<int>(values.size());
    members += (values.empty() ? "" : ",") + entry(name, "F32", "[1]", begin, begin + 4);
    values.push_back(first + static_cast<float>(values.size()));
  }
  return safetensors(members, raw(values));
}

Checkpoint checkpoint_of(std::string_view bytes) {
  const TempDir folder;  // the mapping outlives the file's name
  folder.write("model.safetensors", bytes);
  return Checkpoint(folder.path());
}

template <class T>
Floats values_of(const attn::Tensor<T>& tensor) {
  return {tensor.begin(), tensor.end()};
}

void check_rejected(std::string_view bytes, std::string_view cause) {
  check_error_line<FileError>([&] { checkpoint_of(bytes); }, {"model.safetensors: ", cause});
}

void write_index(const TempDir& folder, const std::string& members) {
  folder.write("model.safetensors.index.json", R"({"weight_map": {)" + members + "}}");
}

TEST_CASE("each floating-point type is read by its own dtype, at every alignment") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::string members =
      entry("half", "F16", "[2,2]", 0, 8) + "," + entry("brain", "BF16", "[3]", 8, 14) + "," +
      entry("double", "F64", "[2]", 14, 30) + "," + entry("single", "F32", "[2]", 30, 38);
  const std::string data = raw<std::uint16_t>({0x3C00, 0xC500, 0x0001, 0x7C00, 0x3F80, 0xC2F7, 0xFF80}) +
                           raw<double>({0.1, -3.0}) + raw<float>({1.5F, -1e30F});
  for (std::size_t padding = 0; padding < 8; ++padding) {
    const Checkpoint checkpoint = checkpoint_of(safetensors(members + std::string(padding, ' '), data));
    CHECK(values_of(checkpoint.read("half", {2, 2})) == Floats{1.0F, -5.0F, 0x1p-24F, kInfinity});
    CHECK(values_of(checkpoint.read("brain", {3})) == Floats{1.0F, -123.5F, -kInfinity});
    CHECK(values_of(checkpoint.read("double", {2})) == Floats{0.1F, -3.0F});
    CHECK(values_of(checkpoint.read("single", {2})) == Floats{1.5F, -1e30F});

    CHECK(values_of(checkpoint.read_matrix("half", {2, 2}).tensor<attn::f16>())[1] == -5.0F);
    CHECK(values_of(checkpoint.read_matrix("brain", {3}).tensor<attn::bf16>())[1] == -123.5F);
    CHECK(values_of(checkpoint.read_matrix("double", {2}).tensor()) == Floats{0.1F, -3.0F});
  }
}

TEST_CASE("a stored tensor of several conversion blocks arrives whole") {
  std::vector<double> ramp(1301);
  std::iota(ramp.begin(), ramp.end(), 1.0);
  const Checkpoint checkpoint = checkpoint_of(safetensors(entry("w", "F64", "[1301]", 0, 10408), raw(ramp)));
  const Floats read = values_of(checkpoint.read("w", {1301}));
  CHECK(std::vector<double>(read.begin(), read.end()) == ramp);
}

TEST_CASE("empty, scalar and unordered tensors and null metadata load") {
  const Checkpoint checkpoint = checkpoint_of(
      safetensors(R"("__metadata__":null,)" + entry("a", "F32", "[1]", 4, 8) + "," +
                      entry("empty", "F32", "[3,0]", 4, 4) + "," + entry("z", "F32", "[]", 0, 4),
                  raw<float>({7.0F, 8.0F})));
  CHECK(checkpoint.names() == Names{"a", "empty", "z"});
  CHECK(checkpoint.read("a", {1})(0) == 8.0F);
  CHECK(checkpoint.read("z", {1})(0) == 7.0F);
  CHECK(checkpoint.read("empty", {3, 0}).shape() == attn::Shape{3, 0});
}

TEST_CASE("a zero-filled tail loads, as the format has no checksum") {
  const std::string file =
      safetensors(entry("w", "F32", "[2]", 0, 8), raw<float>({1.0F}) + std::string(4, 0));
  CHECK(values_of(checkpoint_of(file).read("w", {2})) == Floats{1.0F, 0.0F});
}

TEST_CASE("a checkpoint of the wrong length is rejected with both sizes") {
  const std::string whole = numbered({"w"});
  REQUIRE(whole.size() == 66);
  check_rejected(whole.substr(0, 65), "is truncated: expected 66 bytes, found 65");
  check_rejected(whole + "xy", "has trailing bytes: expected 66 bytes, found 68");
  check_rejected(whole.substr(0, 20), "expected at least 62 bytes, found 20");
  for (std::size_t size = 0; size < whole.size(); ++size)
    check_rejected(whole.substr(0, size), "is truncated");
}

TEST_CASE("files that stand in for weights are identified") {
  check_rejected("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull");
  check_rejected("\n<!DOCTYPE html><html></html>", "is an HTML page");
  check_rejected("GGUF and more", "is a GGUF file");
  check_rejected("PK\x03\x04 and more", "zip archive");
  check_rejected(std::string(64, '\0'), "is not a safetensors file");
  check_rejected(std::string(64, '\xFF'), "is not a safetensors file");
}

TEST_CASE("a header that does not describe the data is rejected") {
  const std::string data(12, 'x');
  const auto with_first = [&](const std::string& second) {
    return safetensors(entry("a", "F32", "[2]", 0, 8) + "," + second, data);
  };
  check_rejected(with_first(entry("b", "F32", "[2]", 4, 12)), R"("b" starts at offset 4 and overlaps "a")");
  check_rejected(with_first(entry("b", "F16", "[1]", 10, 12)), R"("b" starts at offset 10, after a gap)");
  check_rejected(with_first(entry("b", "F32", "[2]", 8, 12)),
                 R"("b": data_offsets is [8,12]; expected a range)");
  check_rejected(with_first(entry("b", "F32", "[1]", 12, 8)), R"("b": data_offsets is [12,8])");
  check_rejected(with_first(entry("b", "F32", "[4611686018427387905]", 8, 12)), "overflow");
  check_rejected(with_first(entry("b", "F32", "[4294967296,4294967296]", 8, 8)), "overflow");
  check_rejected(with_first(entry("b", "F32", "[-1,-1]", 8, 12)), R"("b": shape is [-1,-1])");
  check_rejected(with_first(entry("b", "F32", "1", 8, 12)), R"("b": shape is 1)");
  check_rejected(with_first(entry("b", "F24", "[1]", 8, 12)), R"("b": dtype is "F24")");
  check_rejected(with_first(R"("b\n":7)"), "expected an object");
  check_rejected(with_first(R"("b":{"dtype":"F32","shape":[1]})"), "data_offsets is missing");
  check_rejected(with_first(R"("b":)"), "is not valid JSON");
  check_rejected(raw<std::uint64_t>({2}) + "[]", "expected a JSON object");
}

TEST_CASE("a tensor name that comes twice is rejected, however it is spelled") {
  const std::string first = entry("a", "F32", "[1]", 0, 4) + ",";
  check_rejected(safetensors(first + entry("a", "I32", "[1]", 0, 4), "1234"), R"(names "a" twice)");
  check_rejected(safetensors(first + entry("\\u0061", "F32", "[1]", 0, 4), "1234"), R"(names "a" twice)");
  check_rejected(numbered({"model.w", "w"}), R"("w" repeats "model.w")");
  CHECK(checkpoint_of(numbered({R"(\":{)", "shape"})).names() == Names{"\":{", "shape"});
}

TEST_CASE("tensor names lose their prefix, and buffers are left out") {
  const Checkpoint checkpoint = checkpoint_of(
      numbered({"transformer.h.0.attn.bias", "h.0.attn.masked_bias", "model.rotary_emb.inv_freq",
                "transformer.h.0.attn.c_attn.bias", "model.norm.weight", "lm_head.weight"}));
  CHECK(checkpoint.names() == Names{"h.0.attn.c_attn.bias", "lm_head.weight", "norm.weight"});
  CHECK(checkpoint.read("h.0.attn.c_attn.bias", {1})(0) == 3.0F);
  CHECK(checkpoint.read("model.norm.weight", {1})(0) == 4.0F);
  CHECK(checkpoint.contains("norm.weight"));
  CHECK_FALSE(checkpoint.contains("norm.bias"));
}

TEST_CASE("a tensor that is missing, misshapen or quantised is an error") {
  const Checkpoint checkpoint =
      checkpoint_of(safetensors(entry("w", "F16", "[2,3]", 0, 12) + "," + entry("q", "I8", "[2]", 12, 14) +
                                    "," + entry("deep", "F16", "[1,1,1,1,1]", 14, 16),
                                std::string(16, 'x')));
  check_error_line<FileError>([&] { checkpoint.read("v", {2}); },
                              {R"(model.safetensors: has no tensor "v")"});
  check_error_line<FileError>(
      [&] {
        checkpoint.read("w", {3, 2});
      },
      {R"("w" has shape [2, 3]; expected [3, 2])"});
  check_error_line<FileError>([&] { checkpoint.read("q", {2}); }, {R"("q" is stored as I8)"});
  check_error_line<FileError>([&] { checkpoint.read("deep", {1}); }, {R"("deep" has 5 axes)"});
}

TEST_CASE("shards are read through their index") {
  const TempDir folder;
  const auto open = [&] { return Checkpoint(folder.path()); };
  write_index(folder, R"("model.a": "one", "model.b": "two", "c": "three")");
  folder.write("two", numbered({"model.b"}, 20.0F));
  check_error_line<FileError>(open, {"index.json: lists shards that are missing: one, three"});

  const TempDir blobs;  // as in the Hugging Face cache, where every file is a link to another folder
  std::filesystem::create_symlink(blobs.write("4d7a", numbered({"model.a"}, 10.0F)), folder.path() / "one");
  folder.write("three", numbered({"c"}, 30.0F));
  CHECK(open().read("a", {1})(0) == 10.0F);
  CHECK(open().read("b", {1})(0) == 20.0F);
  CHECK(open().read("c", {1})(0) == 30.0F);

  folder.write("three", numbered({"d"}));
  check_error_line<FileError>(open, {R"(three: has no tensor "c")"});
  folder.write("three", numbered({"c", "a"}));
  check_error_line<FileError>(open, {R"(three: tensor "a" repeats "model.a" of one)"});
}

TEST_CASE("a shard index cannot lead out of its folder") {
  const TempDir parent;
  const std::string outside = parent.write("outside", numbered({"a"})).string();
  for (const std::string& shard : Names{"../outside", outside, "..", "", "a\\u0000b"}) {
    parent.write("model/model.safetensors.index.json", R"({"weight_map": {"a": ")" + shard + "\"}}");
    check_error_line<FileError>([&] { return Checkpoint(parent.path() / "model"); }, {"in the same folder"});
  }
}

TEST_CASE("a folder without usable weights says what it holds") {
  const TempDir folder;
  const auto open = [&] { return Checkpoint(folder.path()); };
  check_error_line<FileError>(open, {"holds neither model.safetensors nor"});
  const auto pickle = folder.write("pytorch_model.bin", "PK");
  check_error_line<FileError>(open, {"pytorch_model.bin, a PyTorch pickle"});
  std::filesystem::rename(pickle, folder.path() / "q4.gguf");
  check_error_line<FileError>(open, {"q4.gguf, a GGUF file"});
  write_index(folder, "");
  check_error_line<FileError>(open, {"weight_map is {}"});
  write_index(folder, R"("a": 3)");
  check_error_line<FileError>(open, {R"(puts tensor "a" in 3)"});
  REQUIRE(::mkfifo((folder.path() / "model.safetensors").c_str(), 0600) == 0);
  check_error_line<FileError>(open, {"model.safetensors: is not a regular file"});
}

}  // namespace lab_checkpoint_test
