// Takes model.cu's place in a build without nvcc.
#include "../model.hpp"

void check_cuda() {
  throw attn::Error(
      "--backend cuda: this attn-lab was built without CUDA; expected nvcc on the PATH, and ATTN_BUILD_CUDA "
      "on");
}

std::unique_ptr<Model> load_on_cuda(const std::filesystem::path& /*folder*/,
                                    const attn::lab::Progress& /*progress*/) {
  check_cuda();
  return nullptr;
}
