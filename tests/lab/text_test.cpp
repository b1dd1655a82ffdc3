#include "attn/lab/text.hpp"

#include <doctest/doctest.h>

#include <string>
#include <string_view>

#include "attn/lab/json.hpp"
#include "support/temp_dir.hpp"

namespace lab_text_test {

using attn::lab::FileError;
using attn::lab::read_text;
using attn::lab::detail::parse_json;
using doctest::Contains;
using namespace std::string_view_literals;

std::string text_of(std::string_view bytes) {
  const TempDir folder;
  return read_text(folder.write("story.txt", bytes));
}

TEST_CASE("read_text keeps UTF-8, ends every line with LF, and drops only a leading byte order mark") {
  CHECK(text_of("a\r\n\u00e9\r\U0001F600\n") == "a\n\u00e9\n\U0001F600\n");
  CHECK(text_of("\r\r\n\n\rno end") == "\n\n\n\nno end");
  CHECK(text_of("a\r") == "a\n");
  CHECK(text_of("\uFEFFx\uFEFF") == "x\uFEFF");
  CHECK(text_of("a\0z"sv) == "a\0z"sv);
  CHECK(text_of("\uFEFF").empty());
  CHECK(text_of("").empty());
}

TEST_CASE("read_text converts UTF-16 of either byte order") {
  CHECK(text_of("\xFF\xFEx\0\xAC\x20\x3D\xD8\x00\xDE\r\0\n\0"sv) == "x\u20AC\U0001F600\n");
  CHECK(text_of("\xFE\xFF\0x\x20\xAC\xD8\x3D\xDE\x00\0\r\0\n"sv) == "x\u20AC\U0001F600\n");
  CHECK(text_of("\xFF\xFE").empty());
}

TEST_CASE("read_text gives the file and offset of invalid UTF-8") {
  // Latin-1, a stray continuation, a cut character, an overlong form, a surrogate, a value above U+10FFFF.
  for (const char* bad : {"\xE9 x", "\x80", "\xE2\x82", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    CHECK_THROWS_WITH_AS(text_of(std::string("\uFEFFok") + bad),
                         Contains("story.txt: is not valid UTF-8 at byte 5, in line 1;"), FileError);
  }
  CHECK_THROWS_WITH_AS(text_of("a\r\nb\rc\ncaf\xE9\n"), Contains("at byte 10, in line 4;"), FileError);
}

TEST_CASE("read_text refuses broken UTF-16, UTF-32 and a missing file") {
  CHECK_THROWS_WITH_AS(text_of("\xFF\xFEx\0y"sv), Contains("UTF-16 at byte 4: it ends"), FileError);
  for (const auto bad : {"\xFF\xFE\x3D\xD8"sv, "\xFF\xFE\x3D\xD8x\0"sv, "\xFF\xFE\x00\xDE"sv}) {
    CHECK_THROWS_WITH_AS(text_of(bad), Contains("UTF-16 at byte 2: a surrogate"), FileError);
  }
  CHECK_THROWS_WITH_AS(text_of("\xFF\xFE\0\0x\0\0\0"sv), Contains("is UTF-32"), FileError);
  CHECK_THROWS_WITH_AS(text_of("x\0y\0"sv), Contains("order mark; convert it with `iconv -f UTF-16LE"),
                       FileError);
  CHECK_THROWS_WITH_AS(text_of("\0x\0y"sv), Contains("iconv -f UTF-16BE"), FileError);
  CHECK_THROWS_WITH_AS(read_text(TempDir().path() / "gone.txt"), Contains("gone.txt: cannot be opened"),
                       FileError);
}

TEST_CASE("JSON may have a byte order mark, and brackets in strings are not nesting") {
  CHECK(parse_json("\uFEFF{\"n\": 3}", "a.json").at("n") == 3);
  const std::string brackets(100, '[');
  CHECK(parse_json("\"\\\"" + brackets + "\"", "a.json") == "\"" + brackets);
}

TEST_CASE("what stands in the place of JSON is named") {
  const auto refuses = [](std::string_view text, const char* cause) {
    CHECK_THROWS_WITH_AS(parse_json(text, "a.json"), Contains(cause), FileError);
  };
  refuses("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "a.json: is a Git LFS pointer");
  refuses("\n<!DOCTYPE html>", "a.json: is an HTML page");
  refuses(" \n", "a.json: is empty");
  refuses("{\"n\": [1,", "a.json: is not valid JSON: parse error at line 1, column 10");
  refuses("[1e999]", "a.json: is not valid JSON: number overflow");
  refuses("{}\0{}"sv, "a.json: is not valid JSON: byte 2 is zero");
  refuses(std::string(100'000, '['), "a.json: nests deeper than 64 levels");
}

}  // namespace lab_text_test
