#include <attn/cuda.hpp>
#include <cstdio>
#include <string_view>

struct EvenKeys {
  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos % 2 == 0; }
};

// Zero queries weigh the visible keys equally, so the output is the mean of 2 and 6.
float mean_of_even_values() {
  attn::Tensor<attn::bf16> values({1, 1, 3, 1});
  values(0, 0, 0, 0) = attn::bf16(2.0F);
  values(0, 0, 1, 0) = attn::bf16(100.0F);
  values(0, 0, 2, 0) = attn::bf16(6.0F);
  const attn::Cuda cuda;
  const auto v = attn::to(cuda, values);
  const auto q = attn::zeros<attn::bf16>(cuda, {1, 1, 3, 1});
  const auto out = attn::to_host(attn::attend(cuda, attn::spec().mask(EvenKeys{}), q, q, v).out);
  return static_cast<float>(out(0, 0, 0, 0));
}

int main() {
  int devices = 0;
  const bool has_gpu = cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0;
  const bool available = attn::Cuda::available();
  try {
    const float mean = mean_of_even_values();
    std::printf("got %g on the GPU; expected 4\n", mean);
    return available && mean == 4 ? 0 : 1;
  } catch (const attn::Error& error) {
    std::printf("no kernel ran: %s\n", error.what());
    const bool says_so = std::string_view(error.what()).starts_with("Cuda: there is no usable GPU");
    return !available && (says_so || has_gpu) ? 0 : 1;  // a GPU may also be too old
  }
}
