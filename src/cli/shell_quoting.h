#pragma once

#include <string>
#include <string_view>

namespace stoker {

// As one word of sh, bash or zsh.
inline std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) {
    quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  }
  return quoted + "'";
}

}  // namespace stoker
