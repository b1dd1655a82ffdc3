#include "../model_on.hpp"
#include "attn/cuda.hpp"

void check_cuda() {
  if (attn::Cuda::available()) return;
  throw attn::Error(
      "--backend cuda: there is no usable GPU; expected an NVIDIA GPU of sm_80 or later and its driver");
}

std::unique_ptr<Model> load_on_cuda(const std::filesystem::path& folder,
                                    const attn::lab::Progress& progress) {
  return std::make_unique<ModelOn<attn::Cuda>>(attn::Cuda{}, folder, progress);
}
