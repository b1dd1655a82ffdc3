// Compiled twice, for two instruction sets, under two names.
#include "attn/cpu/cpu.hpp"
#include "attn/library.hpp"

#if !defined(ATTEND)
#define ATTEND attend_portably
#endif

attn::Tensor<float> ATTEND(const attn::Tensor<float>& x) {
  return attn::attend(attn::Cpu{}, attn::spec(), x, x, x).out;
}
