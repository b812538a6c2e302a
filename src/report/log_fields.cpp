#include "report/log_fields.h"

#include <simdjson.h>

#include <cstring>
#include <fstream>

#include "base/error.h"
#include "report/run_curve.h"

namespace stoker {

struct LogFields::Parsed {
  simdjson::dom::object object;

  template <typename Value>
  Value field(std::string_view name, Value otherwise) const {
    Value value{};
    return object.at_key(name).get(value) == simdjson::SUCCESS ? value : otherwise;
  }
};

namespace {

constexpr size_t kLongestLine = 1 << 20;

template <typename Element>
bool visit_object(const Element& element, const LogFields::Visit& visit) {
  LogFields::Parsed parsed;
  if (element.get(parsed.object) != simdjson::SUCCESS) {
    return false;
  }
  visit(LogFields(parsed));
  return true;
}

bool visit_text(simdjson::dom::parser& parser, std::string_view text, const LogFields::Visit& visit) {
  constexpr std::string_view kBom = "\xef\xbb\xbf";
  text.remove_prefix(text.starts_with(kBom) ? kBom.size() : 0);
  return visit_object(parser.parse(text.data(), text.size()), visit);
}

}  // namespace

bool LogFields::has(std::string_view name) const {
  return parsed_.object.at_key(name).error() == simdjson::SUCCESS;
}

double LogFields::number(std::string_view name) const {
  // Beyond anything that fp32 holds, and near enough to 1 that no product or quotient of a few overflows.
  constexpr double kLargest = 1e40;
  constexpr double kSmallest = 1e-46;
  const double value = parsed_.field(name, kUnknown);
  return std::fabs(value) < kSmallest ? 0 : (std::fabs(value) < kLargest ? value : kUnknown);
}

bool LogFields::flag(std::string_view name) const {
  return parsed_.field(name, false);
}

std::string_view LogFields::text(std::string_view name) const {
  return parsed_.field(name, std::string_view());
}

void LogFields::within(std::string_view name, const Visit& visit) const {
  const auto field = parsed_.object.at_key(name);
  simdjson::dom::array list;
  if (field.get(list) != simdjson::SUCCESS) {
    visit_object(field, visit);
    return;
  }
  for (const simdjson::dom::element item : list) {
    visit_object(item, visit);
  }
}

// Read and not mapped, since a run that resumes cuts its log shorter.
LogDamage read_log(const Path& path, const LogFields::Visit& visit) {
  std::ifstream file(path, std::ios::binary);
  std::string buffer(kLongestLine, '\0');
  simdjson::dom::parser parser;
  LogDamage damage;
  bool has_step = false;
  const LogFields::Visit visit_step = [&](const LogFields& line) {
    const double step = line.number("step");
    has_step = step >= 0 && step < 0x1p53;
    if (has_step) {
      visit(line);
    }
  };
  for (int64_t number = 1; file.good(); ++number) {
    file.getline(buffer.data(), std::ssize(buffer));
    const std::string_view line(buffer.data(), file.gcount() - (file.good() ? 1 : 0));
    has_step = false;
    if (file.rdstate() == std::ios::failbit) {
      file.clear();
      file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    } else if (line.find_first_not_of(" \t\r") == std::string_view::npos) {
      continue;
    } else {
      visit_text(parser, line, visit_step);
    }
    if (!has_step && !file.eof() && damage.lines++ == 0) {
      damage.first_line = number;
    }
  }
  if (!file.eof()) {
    refuse("cannot read {}: {}.", path.string(), std::strerror(errno));
  }
  return damage;
}

bool read_object(const Path& path, const LogFields::Visit& visit) {
  simdjson::dom::parser parser;
  return visit_text(parser, read_file(path, kLongestLine), visit);
}

}  // namespace stoker
