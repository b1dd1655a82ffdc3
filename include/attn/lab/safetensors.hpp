#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/core/element.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/weight_matrix.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/mapped_file.hpp"
#include "attn/lab/safetensors_header.hpp"

namespace attn::lab::detail {

/// Converts `count` values that may lie at any address. Going through blocks aligns them, and gives the
/// loop the fixed length that it needs to vectorise at -O2.
template <class Stored, class T>
void convert_stored(const char* bytes, std::size_t count, T* to) {
  if constexpr (std::same_as<Stored, T>) {
    std::memcpy(to, bytes, count * sizeof(T));
  } else {
    constexpr std::size_t kBlock = 512;
    std::array<Stored, kBlock> stored{};
    std::array<T, kBlock> converted{};
    for (std::size_t done = 0; done < count; done += kBlock) {
      const std::size_t step = std::min(kBlock, count - done);
      std::memcpy(stored.data(), bytes + done * sizeof(Stored), step * sizeof(Stored));
      for (std::size_t at = 0; at < kBlock; ++at) converted[at] = static_cast<T>(stored[at]);
      std::memcpy(to + done, converted.data(), step * sizeof(T));
    }
  }
}

/// One memory-mapped safetensors file. The constructor checks its whole layout.
class Safetensors {
 public:
  explicit Safetensors(std::filesystem::path path)
      : path_(std::move(path)), file_(path_), header_(read_safetensors_header(file_.bytes(), path_)) {}

  const std::filesystem::path& path() const { return path_; }

  bool contains(std::string_view name) const { return header_.tensors.contains(name); }

  /// In alphabetical order.
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(header_.tensors.size());
    for (const auto& entry : header_.tensors) names.push_back(entry.first);
    return names;
  }

  /// A scalar has the shape [1].
  Shape shape(std::string_view name) const {
    const std::vector<std::int64_t>& extents = find(name).extents;
    if (extents.size() > kMaxRank) {
      fail_file(path_, "tensor \"", printable(name), "\" has ", extents.size(), " axes; expected at most ",
                kMaxRank);
    }
    Shape shape;
    for (const std::int64_t extent : extents) shape.push_back(extent);
    return extents.empty() ? Shape{1} : shape;
  }

  /// Copies a floating-point tensor out of the file, in its stored shape.
  Tensor<float> read(std::string_view name) const {
    return copy_out(name, converter(name, find(name).dtype));
  }

  /// The same, but a tensor of 16-bit numbers stays one.
  WeightMatrix<float> read_matrix(std::string_view name) const {
    const std::string& dtype = find(name).dtype;
    if (dtype == "BF16") return copy_out<bf16>(name, convert_stored<bf16>);
    if (dtype == "F16") return copy_out<f16>(name, convert_stored<f16>);
    return read(name);
  }

 private:
  template <class T>
  using Converter = void (*)(const char*, std::size_t, T*);

  template <class T>
  Tensor<T> copy_out(std::string_view name, Converter<T> convert) const {
    const StoredTensor& stored = find(name);
    Tensor<T> tensor(shape(name), attn::detail::Uninitialised{});
    // Pages that stayed mapped would add the whole file to the peak memory of loading.
    constexpr std::size_t kStep = std::size_t{1} << 22U;
    const auto count = static_cast<std::size_t>(tensor.size());
    for (std::size_t done = 0; done < count; done += kStep) {
      const std::size_t width = static_cast<std::size_t>(stored.end - stored.begin) / count;
      const std::size_t step = std::min(kStep, count - done);
      const std::string_view part = file_.bytes().substr(
          header_.data_start + static_cast<std::size_t>(stored.begin) + done * width, step * width);
      convert(part.data(), step, tensor.data() + done);
      file_.release(part);
    }
    return tensor;
  }

  const StoredTensor& find(std::string_view name) const {
    const auto found = header_.tensors.find(name);
    if (found == header_.tensors.end()) fail_file(path_, "has no tensor \"", printable(name), "\"");
    return found->second;
  }

  Converter<float> converter(std::string_view name, const std::string& dtype) const {
    if (dtype == "F32") return convert_stored<float>;
    if (dtype == "BF16") return convert_stored<bf16>;
    if (dtype == "F16") return convert_stored<f16>;
    if (dtype == "F64") return convert_stored<double>;
    fail_file(path_, "tensor \"", printable(name), "\" is stored as ", printable(dtype),
              "; expected F32, F16, BF16 or F64, as quantised weights are not supported");
  }

  std::filesystem::path path_;
  MappedFile file_;
  SafetensorsHeader header_;
};

}  // namespace attn::lab::detail
