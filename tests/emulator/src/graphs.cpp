#include <memory>
#include <utility>
#include <vector>

#include "handles.hpp"
#include "status.hpp"
#include "streams.hpp"

using namespace emulator::detail;

// A graph, its executables and their queued launches share the work, and so the memory that it allocates.
using SharedWork = std::shared_ptr<const std::vector<Work>>;

// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {
  SharedWork work;
};

struct CUgraphExec_st {
  SharedWork work;
};
// NOLINTEND(readability-identifier-naming)

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call([&] { return begin_capture(stream, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return runtime_call([&] {
    auto work = std::make_shared<std::vector<Work>>();
    const cudaError_t status = end_capture(stream, *work);
    *graph = status == cudaSuccess ? Handles<CUgraph_st>::create({std::move(work)}) : nullptr;
    return status;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long flags) {
  return runtime_call([&] {
    if (!exec || !Handles<CUgraph_st>::exists(graph) || flags != 0) return cudaErrorInvalidValue;
    *exec = Handles<CUgraphExec_st>::create({graph->work});
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  return runtime_call([&] {
    if (!Handles<CUgraphExec_st>::exists(exec)) return cudaErrorInvalidValue;
    if (const cudaError_t status = forbid_capture_of(stream); status != cudaSuccess) return status;
    ++tally.graph_launches;
    return submit(stream, [work = exec->work] {
      for (const Work& step : *work) step();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(
      [&] { return Handles<CUgraph_st>::destroy(graph) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  return runtime_call(
      [&] { return Handles<CUgraphExec_st>::destroy(exec) ? cudaSuccess : cudaErrorInvalidValue; });
}
