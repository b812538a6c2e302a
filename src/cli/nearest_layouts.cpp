#include "cli/nearest_layouts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/portable.h"
#include "cli/setting_values.h"
#include "plan/divisors.h"

namespace stoker {
namespace {

constexpr size_t kMostSuggestions = 3;
constexpr double kDistanceOfMending = 0.25;
constexpr double kDistanceOfLastResort = 1000;

int64_t model_ranks(const Settings& settings) {
  return *settings.tp * *settings.pp * *settings.cp;
}

double doublings(int64_t from, int64_t to) {
  return std::fabs(std::log2(static_cast<double>(to) / static_cast<double>(from)));
}

// The blocks and the head; the stem is next to no work.
int64_t busy_stages(const Model& model) {
  int64_t parts = 0;
  for (const Part& part : model.parts) {
    parts += part.repeats;
  }
  return parts - 1;
}

struct Candidate {
  Settings settings;
  bool mended = false;  // a lesser setting had to follow
  double distance = 0;
};

class Search {
 public:
  Search(const Settings& wanted, const LayoutFacts& facts) : wanted_(wanted), facts_(facts) {}

  // Other ways to cut as many ranks, or as many as there can be.
  std::vector<Candidate> other_cuts() const {
    std::vector<Candidate> found;
    Settings settings = wanted_;
    const int64_t ranks = std::min(*wanted_.ranks, facts_.most_ranks.value_or(*wanted_.ranks));
    settings.ranks = ranks;
    for (const int64_t tp : divisors_of(ranks)) {
      for (const int64_t pp : divisors_of(ranks / tp)) {
        for (const int64_t cp : divisors_of(ranks / tp / pp)) {
          settings.tp = tp;
          settings.pp = pp;
          settings.cp = cp;
          for (const int64_t ep : *wanted_.ep > 1 ? divisors_of(ranks / tp / pp / cp) : std::vector<int64_t>{1}) {
            settings.ep = ep;
            consider(settings, found);
          }
        }
      }
    }
    return found;
  }

  // The same cut, with more or fewer data-parallel ranks.
  std::vector<Candidate> other_ranks() const {
    std::vector<Candidate> found;
    const int64_t unit = model_ranks(wanted_);
    const int64_t replicas = std::min(*wanted_.ranks, facts_.most_ranks.value_or(*wanted_.ranks)) / unit;
    Settings settings = wanted_;
    for (const int64_t dp :
         wanted_.batch_size ? divisors_of(*wanted_.batch_size)
                            : std::vector{replicas / *wanted_.ep * *wanted_.ep, round_up(replicas + 1, *wanted_.ep)}) {
      settings.ranks = dp * unit;
      if (!facts_.launched && dp > 0 && within_limits("ranks", *settings.ranks)) {
        consider(settings, found);
      }
    }
    return found;
  }

  // A smaller tp that does not divide these ranks, and so as many fewer of them.
  std::vector<Candidate> fewer_tensor_ranks() const {
    std::vector<Candidate> found;
    if (facts_.launched || *wanted_.ranks != model_ranks(wanted_) || *wanted_.ranks > facts_.most_ranks.value_or(0)) {
      return found;
    }
    Settings settings = wanted_;
    for (int64_t tp = 2; tp < *wanted_.tp; ++tp) {
      settings.tp = tp;
      settings.ranks = model_ranks(settings);
      if (*wanted_.tp % tp != 0) {
        consider(settings, found);
      }
    }
    return found;
  }

  // The same layout, with a batch or a length that suits it.
  std::vector<Candidate> other_sizes() const {
    std::vector<Candidate> found;
    if (facts_.resumed || *wanted_.ranks % model_ranks(wanted_) != 0) {
      return found;
    }
    const auto consider_size = [&](Count Settings::* size, int64_t value) {
      Settings settings = wanted_;
      settings.*size = value;
      if (value > 0 && value != wanted_.*size) {
        consider(settings, found);
      }
    };
    if (wanted_.batch_size) {
      const int64_t multiple = batch_multiple(with_any_length(wanted_));
      consider_size(&Settings::batch_size, *wanted_.batch_size / multiple * multiple);
      if (within_limits("batch-size", round_up(*wanted_.batch_size, multiple))) {
        consider_size(&Settings::batch_size, round_up(*wanted_.batch_size, multiple));
      }
    }
    if (wanted_.seq_len) {
      // Never longer, which the model or the data might not allow.
      const int64_t multiple = *wanted_.cp * (wanted_.sequence_parallel == true ? *wanted_.tp : 1);
      consider_size(&Settings::seq_len, *wanted_.seq_len / multiple * multiple);
    }
    return found;
  }

 private:
  static bool within_limits(std::string_view name, int64_t value) {
    return static_cast<double>(value) <= find_setting(name)->limits.most;
  }

  // A length that the data has yet to decide may be any, and what works with 1 works with all.
  static Settings with_any_length(Settings settings) {
    settings.seq_len = settings.seq_len.value_or(1);
    return settings;
  }

  bool works(const Settings& settings) const { return layout_obstacle(with_any_length(settings), facts_).empty(); }

  // A smaller one where there is one, since that is sure to fit.
  bool mend_micro_batch(Settings& settings) const {
    if (!settings.micro_batch) {
      return false;
    }
    const int64_t given = *settings.micro_batch;
    std::vector<int64_t> sizes = divisors_of(settings.batch_size.value_or(given * *settings.tp * *settings.cp));
    std::reverse(sizes.begin(), std::ranges::upper_bound(sizes, given));
    for (const int64_t size : sizes) {
      settings.micro_batch = size;
      if (within_limits("micro-batch", size) && works(settings)) {
        return true;
      }
    }
    settings.micro_batch = given;
    return false;
  }

  void consider(Settings settings, std::vector<Candidate>& found) const {
    const bool mended = !works(settings);
    if (mended) {
      settings.virtual_stages = *settings.pp == 1 ? 1 : *settings.virtual_stages;
      bool sound = works(settings) || mend_micro_batch(settings);
      if (!sound && settings.sequence_parallel == true) {
        settings.sequence_parallel = false;
        sound = works(settings) || mend_micro_batch(settings);
      }
      if (!sound) {
        return;
      }
    }
    found.push_back({settings, mended, distance_to(settings) + (mended ? kDistanceOfMending : 0)});
  }

  // Cutting the model among as many ranks counts too, since that was likely done to make it fit.
  double distance_to(const Settings& settings) const {
    const auto apart = [&](Count Settings::* count) {
      return doublings((wanted_.*count).value_or(1), (settings.*count).value_or(1));
    };
    const double cut = 1.1 * apart(&Settings::tp) + apart(&Settings::pp) + 1.2 * apart(&Settings::cp) +
                       apart(&Settings::ep) + 0.5 * doublings(model_ranks(wanted_), model_ranks(settings));
    const bool has_idle_ranks = *settings.pp > std::max(*wanted_.pp, busy_stages(*facts_.model));
    return (has_idle_ranks ? kDistanceOfLastResort : 0) + cut + apart(&Settings::ranks) +
           2 * apart(&Settings::batch_size) + 2 * apart(&Settings::seq_len);
  }

  const Settings& wanted_;
  const LayoutFacts& facts_;
};

std::string flags_between(const Settings& from, const Settings& to) {
  std::string flags;
  for (const char* name : {"ranks", "tp", "pp", "cp", "ep", "virtual-stages", "sequence-parallel", "batch-size",
                           "micro-batch", "seq-len"}) {
    const Setting& setting = *find_setting(name);
    const std::string value = spell(setting, to);
    if (value != spell(setting, from)) {
      flags += flags.empty() ? "" : " ";
      flags += value == "false" ? fmt::format("--no-{}", name) : fmt::format("--{} {}", name, value);
    }
  }
  return flags;
}

// Whether a candidate is worth naming beside the nearest one.
bool adds_to(const Candidate& nearest, const Candidate& other, const Settings& wanted) {
  // Where a lesser setting is all that is in the way, changing both it and the layout is of no help.
  if (other.mended && nearest.mended && nearest.distance == kDistanceOfMending) {
    return false;
  }
  // Nor is the nearest one with a cut on top that nobody asked for.
  if (model_ranks(other.settings) > model_ranks(wanted) &&
      flags_between(wanted, other.settings).starts_with(flags_between(wanted, nearest.settings) + " ")) {
    return false;
  }
  return other.distance < kDistanceOfLastResort;
}

}  // namespace

std::vector<std::string> nearest_layouts(const Settings& settings, const LayoutFacts& facts) {
  const Search search(settings, facts);
  std::vector<Candidate> chosen;
  std::vector<Candidate> others;
  for (std::vector<Candidate> kind :
       {search.other_cuts(), search.other_ranks(), search.fewer_tensor_ranks(), search.other_sizes()}) {
    std::ranges::stable_sort(kind, {}, &Candidate::distance);
    for (size_t place = 0; place < std::min(kind.size(), kMostSuggestions); ++place) {
      (place == 0 ? chosen : others).push_back(kind[place]);
    }
  }
  // First the nearest of each kind.
  std::ranges::stable_sort(chosen, {}, &Candidate::distance);
  std::ranges::stable_sort(others, {}, &Candidate::distance);
  chosen.insert(chosen.end(), others.begin(), others.end());

  std::vector<std::string> suggestions;
  for (const Candidate& candidate : chosen) {
    const std::string flags = flags_between(settings, candidate.settings);
    if (suggestions.size() < kMostSuggestions && std::ranges::find(suggestions, flags) == suggestions.end() &&
        (suggestions.empty() || adds_to(chosen.front(), candidate, settings))) {
      suggestions.push_back(flags);
    }
  }
  return suggestions;
}

}  // namespace stoker
