// Runs the cases under Google Benchmark, then reports on them.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <string_view>

#include "attn/core/error.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/lab/printable.hpp"
#include "results.hpp"

namespace bench::program {

using attn::detail::fail;

struct Settings {
  bool is_quick = false;
  double seconds = -1;
  std::filesystem::path folder = "build/bench/report";
  bool output_is_data = false;  ///< Google Benchmark writes JSON or CSV to it

  Patience patience() const {
    const Patience usual = is_quick ? Patience{0.2, 3} : Patience{3, 5};
    return {seconds > 0 ? seconds : usual.seconds, usual.rounds};
  }
};

void print_help() {
  std::cout << "attn-bench [--quick]       few rounds, and not the slowest cases\n"
               "           [--seconds=S]   how long each case's rounds go on; 3, or 0.2 with --quick\n"
               "           [--report=DIR]  where the plots and results.json go; build/bench/report\n"
               "and the flags of Google Benchmark:\n";
  benchmark::PrintDefaultHelp();
}

Settings read_arguments(int argc, char** argv) {
  Settings settings;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag.starts_with("--benchmark_format=")) settings.output_is_data = !flag.ends_with("=console");
  }
  benchmark::Initialize(&argc, argv, print_help);
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    const std::string value = flag.substr(flag.find('=') + 1);
    if (flag == "--quick") {
      settings.is_quick = true;
    } else if (flag.starts_with("--report=") && !value.empty()) {
      settings.folder = value;
    } else if (flag.starts_with("--seconds=")) {
      char* end = nullptr;
      settings.seconds = std::strtod(value.c_str(), &end);
      if (*end == '\0' && settings.seconds > 0 && settings.seconds <= 3600) continue;
      fail<attn::ArgumentError>("--seconds is '", value, "'; expected a number above 0, up to 3600");
    } else {
      fail<attn::ArgumentError>("'", flag, "' is no flag; expected one that --help lists");
    }
  }
  return settings;
}

std::string machine() {
  std::string name = "Unknown processor";
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("model name")) name = line.substr(line.find(':') + 2);
  }
#if defined(__clang__)
  const char* const compiler = "Clang " __clang_version__;
#else
  const char* const compiler = "GCC " __VERSION__;
#endif
  return attn::detail::join(name, ", ", attn::Cpu{}.thread_count(), " threads, ",
                            std::string(attn::Cpu::isa()), ", ", compiler);
}

void check_cases() {
  const auto count = [](const std::string& path) {
    return std::count_if(cases().begin(), cases().end(),
                         [&](const Case& some) { return some.path() == path; });
  };
  for (const Case& some : cases()) {
    if (count(some.path()) > 1) fail<attn::Error>("several cases are named ", some.path(), "; expected one");
    if (some.baseline.empty() || count(some.baseline) > 0) continue;
    fail<attn::Error>("the baseline of ", some.path(), " is ", some.baseline,
                      "; expected the path of a case");
  }
}

/// A case is one iteration, since `measure` takes the rounds. Of repetitions, the report has the fastest.
void run_case(benchmark::State& state, const Case& subject, const Settings& settings, Run& run) {
  std::filesystem::create_directories(settings.folder);  // fails now, and not after the last case
  const Result result = measure(subject, settings.patience());
  const auto is_same = [&](const Result& other) { return other.source == &subject; };
  const auto earlier = std::find_if(run.results.begin(), run.results.end(), is_same);
  if (earlier == run.results.end()) {
    run.results.push_back(result);
  } else if (earlier->error.empty() && (!result.error.empty() || result.seconds < earlier->seconds)) {
    *earlier = result;
  }
  if (!result.error.empty()) return state.SkipWithError(attn::lab::printable_line(result.error).c_str());
  for ([[maybe_unused]] const auto once : state) state.SetIterationTime(result.seconds);
  state.counters["FLOP/s"] = result.flops_per_second();
  state.counters["bytes/s"] = result.bytes_per_second();
  state.counters["roofline"] = result.share();
}

void write(const std::filesystem::path& path, const std::string& content) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << content).flush()) fail<attn::Error>("cannot write ", path.string());
}

void report(const Run& run, const Settings& settings) {
  std::ostream& out = settings.output_is_data ? std::cerr : std::cout;
  const std::string text = to_text(run);
  out << text << std::flush;
  write(settings.folder / "results.txt", text);
  write(settings.folder / "results.json", to_json(run));
  for (const Group& group : groups(run)) {
    std::string name = group.table;
    std::replace_if(
        name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, '-');
    write(settings.folder / (name + ".svg"), to_svg(group, run));
  }
  out << "The plots, results.txt and results.json are in "
      << attn::lab::printable_line(settings.folder.string()) << '\n';
}

int run_all(const Settings& settings) {
  for (const auto add_cases : registrations()) add_cases();
  check_cases();
  Run run{.machine = machine(), .is_quick = settings.is_quick};
#if !defined(__OPTIMIZE__)
  notes().emplace_back("This build is not optimised, so its times mean nothing.");
#endif
#if defined(ATTN_BENCH_WITHOUT_CUDA)
  notes().emplace_back("Cuda was skipped: the build found no GPU or no nvcc, or ATTN_BENCH_CUDA is off.");
#endif
  std::string left_out;
  for (const Case& subject : cases()) {
    if (subject.is_slow && settings.is_quick) {
      left_out += ' ' + subject.path();
      continue;
    }
    const auto body = [&](benchmark::State& state) { run_case(state, subject, settings, run); };
    benchmark::RegisterBenchmark(subject.path().c_str(), body)
        ->UseManualTime()
        ->Iterations(1)
        ->Unit(benchmark::kMillisecond);
  }
  if (!left_out.empty()) notes().push_back("The quick form leaves out" + left_out + '.');
  benchmark::AddCustomContext("attn", run.machine);
  const bool has_matched = benchmark::RunSpecifiedBenchmarks() > 0;
  benchmark::Shutdown();
  release_operands();
  if (run.results.empty()) return has_matched ? 0 : 2;
  run.products = measure_products(settings.patience());
  report(run, settings);
  const auto is_right = [](const Result& result) { return result.error.empty(); };
  return std::all_of(run.results.begin(), run.results.end(), is_right) ? 0 : 1;
}

}  // namespace bench::program

int main(int argc, char** argv) {
  int status = 2;
  try {
    const auto settings = bench::program::read_arguments(argc, argv);
    status = 1;
    return bench::program::run_all(settings);
  } catch (const std::exception& error) {
    std::cerr << "attn-bench: " << attn::lab::printable_line(error.what()) << '\n';
    return status;
  }
}
