// Compiled twice, for two instruction sets, into the namespace that BUILD names.
#include <string_view>

#include "attn/cpu/cpu.hpp"
#include "attn/library.hpp"

namespace BUILD {

std::string_view isa() { return attn::Cpu::isa(); }

attn::Tensor<float> attend(const attn::Tensor<float>& x) {
  return attn::attend(attn::Cpu{}, attn::spec(), x, x, x).out;
}

}  // namespace BUILD
