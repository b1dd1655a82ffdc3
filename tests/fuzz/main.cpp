// attn-fuzz --reader=NAME [--seed-into=FOLDER] LIBFUZZER_ARGUMENTS...
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "fuzz/mutator.hpp"
#include "fuzz/readers.hpp"
#include "fuzz/seeds.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chose these names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

const fuzz::Reader* reader = nullptr;

/// libFuzzer leaves flags with two dashes alone.
std::string flag(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  return "";
}

std::string mutate_bytes(std::string text) {
  const std::size_t size = text.size();
  text.resize(size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::span arguments(*argv, static_cast<std::size_t>(*argc));
  const std::string name = flag(arguments, "--reader=");
  for (const fuzz::Reader& known : fuzz::kReaders) {
    if (known.name == name) reader = &known;
  }
  if (reader == nullptr) {
    std::fputs("attn-fuzz: expected --reader=safetensors, config, tokenizer or chunk\n", stderr);
    std::exit(2);
  }
  if (const std::filesystem::path corpus = flag(arguments, "--seed-into="); !corpus.empty()) {
    std::filesystem::create_directories(corpus);
    for (const std::string& seed : fuzz::seeds(name))
      attn::lab::write_file(corpus / attn::lab::detail::Checksum().add(seed).hex(), seed);
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  static fuzz::JsonMutator mutate(fuzz::seeds(reader->name), mutate_bytes);
  const std::string changed = seed % 4 == 0 ? "" : mutate({reinterpret_cast<const char*>(data), size}, seed);
  if (changed.empty() || changed.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::copy(changed.begin(), changed.end(), data);
  return changed.size();
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const TempDir folder;
  reader->read(folder, {reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
