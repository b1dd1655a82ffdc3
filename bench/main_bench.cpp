#include <benchmark/benchmark.h>

#include <string>

#include "attn/cpu/cpu.hpp"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("isa", std::string(attn::Cpu::isa()));
  benchmark::AddCustomContext("threads", std::to_string(attn::Cpu{}.thread_count()));
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
