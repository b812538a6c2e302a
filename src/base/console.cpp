#include "base/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/mute.h"
#include "base/units.h"

namespace stoker {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
// In the environment, since each module has its own copy of this file's variables.
constexpr const char* kMutedVariable = "STOKER_MUTED";

bool on_terminal() {
  static const bool terminal = ::isatty(STDERR_FILENO) != 0;
  return terminal;
}

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void write_out(std::string_view text) {
  if (!console_is_muted()) {
    std::fwrite(text.data(), 1, text.size(), stderr);
  }
}

std::string as_line(std::string_view text) {
  return fmt::format("{}{}\n", on_terminal() ? kEraseLine : "", printable(text));
}

}  // namespace

void mute_console(int rank) {
  ::setenv(kMutedVariable, std::to_string(rank).c_str(), 1);
}

bool console_is_muted() {
  return std::getenv(kMutedVariable) != nullptr;
}

void warn_of_own_rank(std::string_view message) {
  const char* rank = std::getenv(kMutedVariable);
  const std::string where = rank == nullptr ? "" : fmt::format("on rank {}: ", rank);
  std::fputs(as_line(fmt::format("warning: {}{}", where, message)).c_str(), stderr);
}

void print_error(std::string_view message) {
  std::fputs(as_line(fmt::format("error: {}", message)).c_str(), stderr);
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if ((byte < 0x20 && letter != '\n' && letter != '\t') || byte == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte);
    } else if (byte >= 0x80 && byte < 0xa0 && shown.ends_with('\xc2')) {
      // U+0080 to U+009F are controls too, and some terminals take U+009B for an escape and a bracket.
      shown.pop_back();
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += letter;
    }
  }
  return shown;
}

void print_notice(std::string_view line) {
  write_out(as_line(line));
}

LiveLine::~LiveLine() {
  if (shown_ && on_terminal()) {
    write_out(kEraseLine);
  }
}

bool LiveLine::due() const {
  return since_shown_.seconds() >= (on_terminal() ? 0.1 : 5.0);
}

void LiveLine::show(std::string_view line) {
  if (on_terminal()) {
    // A line that wraps cannot be erased.
    write_out(std::string(kEraseLine) + printable(line).substr(0, terminal_width() - 1));
  } else {
    print_notice(line);
  }
  shown_ = true;
  since_shown_ = {};
}

ProgressBar::ProgressBar(std::string label, int64_t total) : label_(std::move(label)), total_(total) {}

void ProgressBar::update(int64_t done) {
  if (!line_.due()) {
    return;
  }
  const auto bytes = static_cast<double>(done);
  const double rate = bytes / elapsed_.seconds();
  if (total_ <= 0 || done <= 0) {
    line_.show(fmt::format("{}  {}  {}/s", label_, format_bytes(bytes), format_bytes(rate)));
    return;
  }
  constexpr size_t kBarWidth = 20;
  const auto total = static_cast<double>(total_);
  const double fraction = std::min(1.0, bytes / total);
  const std::string bar(static_cast<size_t>(fraction * kBarWidth), '=');
  line_.show(fmt::format("{} [{:<{}}] {:3.0f}% of {}  {}/s  {} left", label_, bar, kBarWidth, 100 * fraction,
                         format_bytes(total), format_bytes(rate), format_duration((1 - fraction) * total / rate)));
}

}  // namespace stoker
