#pragma once

#include <exception>
#include <string>

#define ATTN_PEERS_EXPORT extern "C" __attribute__((visibility("default")))

namespace peers {

/// Returns null, or the text of the error that `work` threw, which lasts until the next error.
template <class Work>
const char* error_of(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    static std::string message;
    message = error.what();
    return message.c_str();
  }
}

}  // namespace peers
