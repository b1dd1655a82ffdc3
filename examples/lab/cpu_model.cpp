#include "attn/attn.hpp"
#include "model_on.hpp"

std::unique_ptr<Model> load_on_cpu(int threads, const std::filesystem::path& folder,
                                   const attn::lab::Progress& progress) {
  return std::make_unique<ModelOn<attn::Cpu>>(attn::Cpu{.threads = threads}, folder, progress);
}
