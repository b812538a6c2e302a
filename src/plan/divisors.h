#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace stoker {

// Rising.
inline std::vector<int64_t> divisors_of(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) {
      divisors.push_back(divisor);
      divisors.push_back(number / divisor);
    }
  }
  std::ranges::sort(divisors);
  divisors.erase(std::unique(divisors.begin(), divisors.end()), divisors.end());
  return divisors;
}

}  // namespace stoker
