// The fuzzers' seeds, and what they have found.
#include <doctest/doctest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "fuzz/readers.hpp"
#include "fuzz/seeds.hpp"

namespace lab_fuzz_test {

TEST_CASE("each fuzzer starts from files that its reader accepts, and refuses their first halves") {
  for (const fuzz::Reader& reader : fuzz::kReaders) {
    CAPTURE(std::string(reader.name));
    const TempDir folder;
    const std::vector<std::string> seeds = fuzz::seeds(reader.name);
    CHECK(seeds.size() >= 3);
    for (const std::string& seed : seeds) {
      CHECK(reader.read(folder, seed));
      CHECK_FALSE(reader.read(folder, seed.substr(0, seed.size() / 2)));
    }
  }
}

}  // namespace lab_fuzz_test
