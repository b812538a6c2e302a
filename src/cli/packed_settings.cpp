#include "cli/packed_settings.h"

#include "base/error.h"
#include "cli/setting_table.h"

namespace stoker {
namespace {

template <typename Plain>
void put(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put(std::string& bytes, const std::string& text) {
  put(bytes, text.size());
  bytes += text;
}

void put(std::string& bytes, const std::vector<std::string>& texts) {
  put(bytes, texts.size());
  for (const std::string& text : texts) {
    put(bytes, text);
  }
}

std::string_view take_bytes(std::string_view& bytes, size_t count) {
  require(count <= bytes.size(), "the ranks run different versions of Stoker.");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <typename Plain>
void take(std::string_view& bytes, Plain& value) {
  take_bytes(bytes, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
}

void take(std::string_view& bytes, std::string& text) {
  size_t size = 0;
  take(bytes, size);
  text = take_bytes(bytes, size);
}

void take(std::string_view& bytes, std::vector<std::string>& texts) {
  size_t count = 0;
  take(bytes, count);
  while (texts.size() < count) {
    take(bytes, texts.emplace_back());
  }
}

}  // namespace

std::string pack_settings(const Settings& settings) {
  std::string bytes;
  for (const Setting& setting : setting_table()) {
    std::visit(
        [&](auto field) {
          const auto& value = settings.*field;
          put(bytes, value.has_value());
          if (value) {
            put(bytes, *value);
          }
        },
        setting.field);
  }
  return bytes;
}

Settings unpack_settings(std::string_view bytes) {
  Settings settings;
  for (const Setting& setting : setting_table()) {
    bool has_value = false;
    take(bytes, has_value);
    if (has_value) {
      std::visit([&](auto field) { take(bytes, (settings.*field).emplace()); }, setting.field);
    }
  }
  return settings;
}

std::string pack_request(const Request& request) {
  std::vector<std::string> parts = {pack_settings(request.settings), pack_settings(request.flags)};
  if (request.own_file) {
    parts.push_back(pack_settings(*request.own_file));
  }
  std::string bytes;
  put(bytes, parts);
  return bytes;
}

Request unpack_request(std::string_view bytes) {
  std::vector<std::string> parts;
  take(bytes, parts);
  return {unpack_settings(parts.at(0)), unpack_settings(parts.at(1)),
          parts.size() > 2 ? std::optional(unpack_settings(parts[2])) : std::nullopt};
}

}  // namespace stoker
