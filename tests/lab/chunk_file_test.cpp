#include <doctest/doctest.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/chunk_store.hpp"
#include "attn/lab/model_fingerprint.hpp"
#include "support/chunks.hpp"
#include "support/error_line.hpp"
#include "support/temp_dir.hpp"

namespace lab_chunk_file_test {

namespace fs = std::filesystem;
using attn::lab::ChunkKey;
using attn::lab::FileError;
using attn::lab::model_fingerprint;
using made_up::contents;
using made_up::holds;
using made_up::key;
using made_up::layers;
using made_up::Store;

/// The model that make_chunk_fixtures.py describes.
void write_model(const TempDir& folder, const std::string& weight = "1234") {
  folder.write("config.json", R"({"rope_theta": 10000})");
  folder.write("model.safetensors", std::string("\x36\0\0\0\0\0\0\0", 8) +
                                        R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})" + weight);
}

template <class T>
attn::Tensor<T> ramp(const attn::Shape& shape, float first, float sign) {
  attn::Tensor<T> tensor(shape);
  for (int at = 0; at < tensor.size(); ++at)
    tensor.data()[at] = T(sign * (first + static_cast<float>(at) / 8));
  return tensor;
}

template <class T>
void check_version_1(std::int32_t last_id) {
  const TempDir model;
  write_model(model);
  const ChunkKey stored{model_fingerprint(model.path()), {1, 70000, 300, last_id}, 1, 40, 5000};
  const std::vector<attn::ChunkKv<T>> expected = {
      {ramp<T>({1, 2, 3, 4}, 0, 1), ramp<T>({1, 2, 3, 2}, 0, -1), 41, {1, 0.01}},
      {ramp<T>({1, 1, 3, 8}, 1, 1), {}, 41, {}}};
  CHECK(holds(Store<T>(ATTN_FIXTURES "/chunks").find(stored), expected));

  const TempDir folder;
  Store<T>(folder.path()).put(stored, expected);
  CHECK(holds(Store<T>(folder.path()).find(stored), expected));
}

TEST_CASE("version-1 files that Python wrote open, and the same chunks survive our own writing") {
  check_version_1<float>(0);
  check_version_1<attn::bf16>(1);
  check_version_1<attn::f16>(2);
}

TEST_CASE("a chunk file keeps NaN and infinity, and may have no rows") {
  auto odd = layers(1);
  odd[0].keys.data()[0] = std::numeric_limits<float>::quiet_NaN();
  odd[1].values.data()[1] = -std::numeric_limits<float>::infinity();
  const std::vector<attn::ChunkKv<float>> empty = {{attn::Tensor<float>({1, 2, 0, 4}), {}, 0, {}}};
  const TempDir folder;
  Store store(folder.path());
  store.put(key(1), odd);
  store.put(key(1, 0), empty);
  CHECK(holds(store.find(key(1)), odd));
  CHECK(holds(store.find(key(1, 0)), empty));
}

/// A folder with one small chunk, whose file the tests change.
struct OneChunk {
  TempDir folder;
  Store<> store{folder.path()};
  fs::path file = store.path(key(1));
  std::string intact;

  explicit OneChunk(int count = 2) {
    store.put(key(1), layers(1, count));
    intact = contents(file);
  }

  void write(std::string_view bytes) const {
    fs::remove(file);  // some file systems flush a file that is truncated and written again
    folder.write(file, bytes);
  }

  /// What is said when these bytes are found and read, or nothing if they pass.
  std::string refusal(std::string_view bytes) {
    write(bytes);
    store.refusals.clear();
    try {
      const auto chunk = store.find(key(1));
      if (!chunk) return store.refusals.at(0);
      for (std::int64_t layer = 0; layer < chunk->layers(); ++layer) chunk->layer(layer);
    } catch (const FileError& error) {
      return error.what();
    }
    return {};
  }

  void check_refused(std::string_view bytes, std::initializer_list<std::string_view> parts) {
    const std::string message = refusal(bytes);
    CHECK(message.starts_with(file.string() + ": "));
    check_error_line<FileError>([&] { throw FileError(message); }, parts);
  }

  std::string with(std::string_view old, std::string_view replacement) const {
    return std::string(intact).replace(intact.find(old), old.size(), replacement);
  }

  /// The same, with the header's checksum made right again, as by another program that gets the format wrong.
  std::string sealed_with(std::string_view old, std::string_view replacement) const {
    std::string bytes = with(old, replacement);
    const std::size_t place = bytes.find("checksum") + 11;
    const std::string head =
        bytes.substr(0, attn::lab::detail::safetensors_data_start(bytes, bytes.size(), "", ""));
    return bytes.replace(place, 32, attn::lab::detail::header_checksum(head, place));
  }
};

TEST_CASE("a chunk file cut to any length, or with a byte more, is refused by find") {
  OneChunk one(1);
  CHECK(one.refusal(one.intact).empty());
  for (std::size_t size = 0; size < one.intact.size(); ++size) {
    CAPTURE(size);
    one.check_refused(one.intact.substr(0, size), {"is truncated", "found " + std::to_string(size)});
    CHECK(one.store.refusals.size() == 1);
  }
  one.check_refused(one.intact + ' ',
                    {"has trailing bytes", "expected " + std::to_string(one.intact.size())});
}

TEST_CASE("a chunk file with a changed byte at any offset is refused") {
  OneChunk one;
  for (std::size_t at = 0; at < one.intact.size(); ++at) {
    CAPTURE(at);
    std::string bytes = one.intact;
    // The low bit mostly leaves valid JSON, and a tab for the padding means the very same.
    bytes[at] = bytes[at] == ' ' ? '\t' : static_cast<char>(bytes[at] ^ 1);
    one.check_refused(bytes, {});
  }
}

TEST_CASE("a file of another model, other tokens or another type is named, and put replaces it") {
  OneChunk one;
  const auto file_of = [&](const ChunkKey& other) {
    one.store.put(other, layers(5));
    return contents(one.store.path(other));
  };
  one.check_refused(file_of({"huge", {1, 2}}), {"is from another model", R"("huge"; expected "tiny")"});
  one.check_refused(file_of({"tiny", {1, 25}}), {R"(ids "...25"; expected "...2")"});
  one.check_refused(file_of({"tiny", {1, 2}, 0, 9}), {R"(first_position "9"; expected "0")"});
  one.check_refused(file_of({"tiny", {1, 2}, 0, 0, 9}), {R"(length "9"; expected "0")"});
  Store<attn::bf16>(one.folder.path()).put(key(1), layers<attn::bf16>(1));
  one.check_refused(contents(one.file), {"is stored as BF16; expected F32"});
  one.check_refused(contents(ATTN_FIXTURES "/models/smollm2/model.safetensors"),
                    {R"(format is "pt"; expected "attn-chunk")"});

  one.store.put(key(1), layers(1));
  CHECK(contents(one.file) == one.intact);
}

TEST_CASE("a header that has the right checksum but breaks the format is refused") {
  OneChunk one;
  one.check_refused(one.sealed_with(R"("layers":"2")", R"("layers":"1")"), {"only those of its 1 layers"});
  one.check_refused(one.sealed_with(R"("layers":"2")", R"("layers":"9")"), {R"(no tensor "layers.2.keys")"});
  one.check_refused(one.sealed_with(R"("layers":"2")", R"("layers":"x")"), {"expected an integer"});
  one.check_refused(one.sealed_with(R"("lead":"0")", R"("lead":"1")"), {R"(lead "1"; expected "0")"});
  one.check_refused(one.sealed_with("[1,1,2,5]", "[1,1,5,2]"), {"has 5 tokens; expected 2"});
  one.check_refused(one.sealed_with("[1,1,2,5]", "[1,2,5  ]"), {"has 3 axes; expected 4"});
  one.check_refused(one.sealed_with("[1,1,2,5]", "[9,9,2,9]"), {"a range of 5832 bytes"});
}

TEST_CASE("sizes that a header claims are not allocated") {
  OneChunk one;
  one.check_refused(std::string(8, '\x7F') + one.intact.substr(8), {"is not a safetensors file"});
  one.check_refused(std::string("\0\0\0\5\0\0\0\0", 8) + one.intact.substr(8),
                    {"expected at least 83886088"});
}

TEST_CASE("a file of a newer format is refused, and neither replaced nor erased") {
  OneChunk one;
  // Whatever else a later version changes, it is recognised.
  const std::string newer = one.with(R"("version":"1"},"layers.0)", R"("version":"2"},"unknown0)") + "more";
  one.check_refused(newer, {"newer format version 2; expected 1"});

  Store store(one.folder.path(), 1 << 20);
  store.put(key(1), layers(7));
  CHECK(holds(store.find(key(1)), layers(7)));
  store.erase(key(1));
  CHECK(store.refusals.size() == 2);
  CHECK(contents(one.file) == newer);
  CHECK(made_up::entries(one.folder.path()).size() == 1);
}

TEST_CASE("a pipe or a link under a chunk's name is not written through") {
  OneChunk one;
  fs::remove(one.file);
  REQUIRE(::mkfifo(one.file.c_str(), 0600) == 0);
  CHECK_FALSE(one.store.find(key(1)));
  check_error_line<FileError>([&] { return one.store.put(key(1), layers(1)); }, {"is not a regular file"});

  fs::remove(one.file);
  const fs::path notes = one.folder.write("notes.txt", "mine");
  fs::create_symlink(notes, one.file);
  one.store.put(key(1), layers(1));
  CHECK(contents(notes) == "mine");
  CHECK(holds(one.store.find(key(1)), layers(1)));
}

TEST_CASE("a file that changes after it was found gives its old layers or an error") {
  OneChunk one;
  const auto replaced = one.store.find(key(1));
  one.store.put(key(1), layers(2));
  CHECK(holds(replaced, layers(1)));

  const auto cut = one.store.find(key(1));
  fs::resize_file(one.file, 0);
  check_error_line<FileError>([&] { return cut.value().layer(1); }, {one.file.string(), "was truncated"});
}

TEST_CASE("a fingerprint follows the weights and the position settings, and nothing else") {
  const TempDir first;
  const TempDir second;
  write_model(first);
  write_model(second);
  second.write("tokenizer.json", "{}");
  second.write("unused.safetensors", "");
  const std::string fingerprint = model_fingerprint(first.path());
  CHECK(model_fingerprint(second.path()) == fingerprint);

  second.write("config.json", R"({"rope_theta": 20000})");
  CHECK(model_fingerprint(second.path()) != fingerprint);
  write_model(second, "1235");
  CHECK(model_fingerprint(second.path()) != fingerprint);
  fs::remove(second.path() / "model.safetensors");
  check_error_line<FileError>([&] { return model_fingerprint(second.path()); }, {"holds neither"});
}

TEST_CASE("a fingerprint reads the last byte of a sharded or a long checkpoint") {
  for (const fs::path weights : {"llama/model-00003-of-00003.safetensors", "gpt2/model.safetensors"}) {
    const TempDir copy;
    fs::copy(ATTN_FIXTURES "/models" / weights.parent_path(), copy.path());
    const std::string before = model_fingerprint(copy.path());
    std::string bytes = contents(copy.path() / weights.filename());
    ++bytes.back();
    copy.write(weights.filename(), bytes);
    CHECK(model_fingerprint(copy.path()) != before);
  }
}

}  // namespace lab_chunk_file_test
