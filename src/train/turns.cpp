#include "train/turns.h"

#include <algorithm>

namespace stoker {
namespace {

enum class Turn { leader, first_of_machine, rest };

Turn turn_of(const Seat& seat) {
  if (seat.rank == 0) {
    return Turn::leader;
  }
  return seat.local_rank == 0 ? Turn::first_of_machine : Turn::rest;
}

}  // namespace

void on_leader(Job& job, const std::function<void()>& work) {
  job.together([&] {
    if (job.leads()) {
      work();
    }
  });
}

std::string first_of_ranks(Job& job, const std::string& own) {
  if (job.maximum(own.empty() ? 0 : 1) == 0) {
    return {};
  }
  const std::vector<std::string> all = job.all_gather(own);
  return *std::ranges::find_if_not(all, &std::string::empty);
}

void take_turns(Job& job, Findings& findings, const std::function<void()>& work) {
  for (const Turn turn : {Turn::leader, Turn::first_of_machine, Turn::rest}) {
    const bool own = turn == turn_of(job.seat());
    job.together([&] {
      if (own) {
        work();
      }
    });
    if (turn != Turn::rest) {
      for (const std::string& bytes : job.all_gather(own ? findings.bytes() : "")) {
        findings.merge(bytes);
      }
    }
  }
}

}  // namespace stoker
