#pragma once

#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>

#include "attn/cache/page_store.hpp"
#include "attn/core/error.hpp"

namespace attn::detail::sharded {

/// Holds back a rank's first exception until the ranks next meet. A rank that threw at once would leave the
/// others waiting for its messages.
class Setback {
 public:
  explicit Setback(MPI_Comm communicator) : communicator_(communicator) {}

  /// Runs work that does not communicate, unless earlier work has failed.
  template <class Work>
  void attempt(const Work& work) {
    if (report_.kind != Kind::None) return;
    try {
      work();
    } catch (const ShapeError& error) {
      note(Kind::Shape, error.what());
    } catch (const ArgumentError& error) {
      note(Kind::Argument, error.what());
    } catch (const PoolExhausted& error) {
      note(Kind::Pool, error.what());
    } catch (const std::exception& error) {
      note(Kind::Other, error.what());
    } catch (...) {
      note(Kind::Other, "something that is no std::exception was thrown");
    }
  }

  /// Every rank calls it. If any has failed, all throw the error of the lowest that did.
  void settle() {
    int rank = 0;
    MPI_Comm_rank(communicator_, &rank);
    int failed = report_.kind == Kind::None ? kNobody : rank;
    MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MIN, communicator_);
    if (failed == kNobody) return;
    MPI_Bcast(&report_, sizeof(report_), MPI_BYTE, failed, communicator_);
    const std::string message = join("rank ", failed, ": ", static_cast<const char*>(report_.text));
    if (report_.kind == Kind::Shape) throw ShapeError(message);
    if (report_.kind == Kind::Argument) throw ArgumentError(message);
    if (report_.kind == Kind::Pool) throw PoolExhausted(message);
    throw Error(message);
  }

 private:
  enum class Kind : std::uint8_t { None, Shape, Argument, Pool, Other };
  static constexpr int kNobody = INT32_MAX;

  /// Of fixed size, since the failure may be a lack of memory.
  struct Report {
    Kind kind = Kind::None;
    char text[1023] = {};
  };

  void note(Kind kind, const char* text) {
    report_.kind = kind;
    std::snprintf(report_.text, sizeof(report_.text), "%s", text);
  }

  MPI_Comm communicator_;
  Report report_;
};

}  // namespace attn::detail::sharded
