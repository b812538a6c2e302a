#include "io/hub_server.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "base/console.h"
#include "base/units.h"
#include "io/disk.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

// The waits double from the first, and come to under eight seconds.
constexpr int kRetries = 5;
constexpr double kFirstWait = 0.25;
// The hub counts requests in windows of five minutes.
constexpr double kLongestWait = 301;
constexpr size_t kMaxSmallFile = size_t{64} << 20;

// The watchdog of a job knows this system call for a pause, and would take any other for a rank that hangs.
void pause_for(double seconds) {
  const timespec time = {static_cast<time_t>(seconds), static_cast<long>(1e9 * std::fmod(seconds, 1))};
  ::nanosleep(&time, nullptr);
}

// `progress` measures what failed attempts have achieved. While it sets new records, the retries do not run out.
void with_retries(
    const std::string& what, const std::function<void()>& attempt,
    const std::function<int64_t()>& progress = [] { return 0; }) {
  int64_t record = progress();
  for (int failures = 0;; ++failures) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      if (progress() > record) {
        record = progress();
        failures = 0;
      }
      if (failures == kRetries) {
        fail("cannot download {} ({}). Check the network and HF_ENDPOINT; the same command continues where this ended.",
             what, error.what());
      }
      const double wait = std::clamp(error.wait_seconds(), kFirstWait * (1 << failures), kLongestWait);
      notice("{}: {}; trying again in {} s.", what, error.what(), wait);
      pause_for(wait);
    }
  }
}

int64_t size_on_disk(const Path& path) {
  std::error_code missing;
  const uintmax_t size = fs::file_size(path, missing);
  return missing ? 0 : static_cast<int64_t>(size);
}

std::string sha256_of(const Path& path) {
  constexpr size_t kChunk = size_t{16} << 20;
  const MappedFile file(path);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  require(context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1, "OpenSSL has no SHA-256");
  ProgressBar bar("Verifying", std::ssize(file.bytes()));
  for (size_t done = 0; done < file.bytes().size(); done += kChunk) {
    const std::string_view part = file.bytes().substr(done, kChunk);
    EVP_DigestUpdate(context.get(), part.data(), part.size());
    file.release(part);
    bar.update(static_cast<int64_t>(done));
  }
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  std::string hex;
  for (const unsigned char byte : digest) {
    hex += fmt::format("{:02x}", byte);
  }
  return hex;
}

std::string bare_etag(std::string etag) {
  std::erase(etag, '"');
  return etag.starts_with("W/") ? etag.substr(2) : etag;
}

void check_room(const RemoteFile& file, const Path& partial) {
  const int64_t needed = file.size - size_on_disk(partial);
  const std::optional<int64_t> free = free_disk_bytes(partial.parent_path());
  if (free && needed > *free) {
    fail("{} needs {}, and {} has {} free; make room, or set HF_HOME to a folder on a larger disk.", file.name,
         format_bytes(static_cast<double>(needed)), partial.parent_path().string(),
         format_bytes(static_cast<double>(*free)));
  }
}

// Where locks do not reach other machines, one of those may have taken the file over.
void check_untouched(const Path& partial, int64_t size) {
  if (size_on_disk(partial) != size) {
    throw TransientError("another process has changed the unfinished file");
  }
}

void check_complete(const RemoteFile& file, int64_t size) {
  if (size < file.size) {
    throw TransientError(fmt::format("the transfer ended after {} of {} bytes", size, file.size));
  }
}

}  // namespace

HubServer::HubServer(const HubSettings& settings, std::string repository)
    : endpoint_(settings.endpoint),
      repository_(std::move(repository)),
      has_token_(!settings.token.empty()),
      timeout_(settings.timeout),
      description_timeout_(settings.description_timeout),
      client_(origin_of(settings.endpoint), settings.token) {}

std::string HubServer::url_of(const std::string& revision, const std::string& name) const {
  std::string escaped;
  for (const char letter : revision) {
    escaped += letter == '/' ? "%2F" : std::string(1, letter);
  }
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository_, escaped, name);
}

void HubServer::reject(const HttpResponse& response, const std::string& revision, const std::string& name) const {
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") {
    refuse(
        "{0} is gated{1}: accept its terms at https://huggingface.co/{0}, and set HF_TOKEN to a token of that account.",
        repository_, has_token_ ? ", and the token has no access to it" : "");
  }
  if (code == "RevisionNotFound") {
    refuse("{} has no branch, tag or commit named {}.", repository_, revision);
  }
  if (code == "EgressLimitReached") {
    fail("the hub's limit on downloaded bytes has been reached, so it does not serve {} of {}.", name, repository_);
  }
  if (response.header("x-error-message") == "Access to this resource is disabled.") {
    refuse("the hub has disabled {}; use another repository.", repository_);
  }
  if (response.status == 401 && response.header("x-error-message").starts_with("Invalid credentials")) {
    refuse("the hub rejects the token for {}; set HF_TOKEN to a valid one, or run `hf auth login`.", repository_);
  }
  // The hub answers alike for a private repository and for none.
  if (code == "RepoNotFound" || response.status == 401) {
    refuse("{} is neither a folder nor a repository on the hub. Check the spelling; if it is private, {}.", repository_,
           has_token_ ? "use a token that can read it" : "set HF_TOKEN");
  }
  if (response.status == 403) {
    refuse("{} forbids access to {} of {}; check the name, and what HF_TOKEN may read.", origin_of(endpoint_), name,
           repository_);
  }
  fail("cannot download {} of {}: the server answered with status {}.", name, repository_, response.status);
}

RemoteFile HubServer::describe(const std::string& revision, const std::string& name, Retry retry) {
  RemoteFile file{.name = name};
  // The hub describes a large file in its redirect to a storage server, which has other ideas of an etag.
  const auto take_description = [&](const HttpResponse& response) {
    if (file.commit.empty()) {
      file.commit = response.header("x-repo-commit");
    }
    if (file.etag.empty()) {
      file.etag = bare_etag(response.header("x-linked-etag"));
      file.sha256 = is_hex(file.etag, 64) ? file.etag : "";
    }
    file.size = response.number("x-linked-size");
    return file.size < 0 || file.etag.empty();
  };
  HttpResponse response;
  const auto attempt = [&] { response = client_.head(url_of(revision, name), take_description); };
  // The shorter wait is for a caller who has a copy to fall back on.
  client_.set_timeout(retry == Retry::yes ? std::max(description_timeout_, timeout_) : description_timeout_);
  if (retry == Retry::yes) {
    with_retries(repository_, attempt);
  } else {
    attempt();
  }
  const bool described = !take_description(response);
  const std::string code = response.header("x-error-code");
  // A storage server's address may be signed for GET alone. The size then stays unknown.
  const bool storage_refuses = !file.etag.empty() && code.empty() && (response.status == 403 || response.status == 405);
  file.exists = response.status == 200 || (response.status / 100 == 3 && described) || storage_refuses;
  if (!file.exists && (response.status != 404 || !(code.empty() || code == "EntryNotFound"))) {
    reject(response, revision, name);
  }
  if (!described && !storage_refuses) {
    file.etag = file.etag.empty() ? bare_etag(response.header("etag")) : file.etag;
    file.size = file.size < 0 ? response.number("content-length") : file.size;
  }
  if (file.exists ? !is_commit(file.commit) || !is_plain_name(file.etag)
                  : !file.commit.empty() && !is_commit(file.commit)) {
    fail("{} gives no valid commit and etag for {} of {}; check that HF_ENDPOINT and any proxy lead to the hub.",
         origin_of(endpoint_), name, repository_);
  }
  if (is_commit(revision) && !file.commit.empty() && file.commit != revision) {
    fail("{} offers {} of {} from commit {} in place of {}; check HF_ENDPOINT.", origin_of(endpoint_), name,
         repository_, file.commit, revision);
  }
  return file;
}

std::string HubServer::read(const RemoteFile& file) {
  client_.set_timeout(timeout_);
  std::string content;
  with_retries(fmt::format("{} of {}", file.name, repository_), [&] {
    content.clear();
    const HttpResponse response =
        client_.get(url_of(file.commit, file.name), 0, [&](const HttpResponse&, std::string_view bytes) {
          if (content.append(bytes).size() > kMaxSmallFile) {
            refuse("{} of {} is over {}, the limit for a file of its kind.", file.name, repository_,
                   format_bytes(kMaxSmallFile));
          }
        });
    if (response.status != 200) {
      reject(response, file.commit, file.name);
    }
    check_complete(file, std::ssize(content));
  });
  return content;
}

int64_t HubServer::continue_download(const RemoteFile& file, const Path& partial) {
  int64_t first = size_on_disk(partial);
  if (first > file.size) {
    fs::remove(partial);
    first = 0;
  } else if (first == file.size) {
    return first;
  }
  int64_t size = first;
  std::optional<ProgressBar> bar;
  std::optional<OutputFile> output;
  const HttpResponse result =
      client_.get(url_of(file.commit, file.name), first, [&](const HttpResponse& response, std::string_view bytes) {
        if (!output && response.status == 200) {
          // A server may ignore the range, and send everything.
          output.emplace(partial);
          first = 0;
          size = 0;
        } else if (!output && response.header("content-range").starts_with(fmt::format("bytes {}-", first))) {
          output.emplace(partial, OutputFile::Mode::append);
          check_untouched(partial, first);
        }
        size += std::ssize(bytes);
        if (!output || (file.size >= 0 && size > file.size)) {
          fs::remove(partial);
          throw TransientError("the server sent other bytes than it had announced");
        }
        output->write(bytes);
        if (!bar) {
          bar.emplace(file.name, file.size - first);
        }
        bar->update(size - first);
      });
  if (result.status == 416) {
    fs::remove(partial);
    throw TransientError("the server cannot continue the transfer");
  }
  if (result.status / 100 != 2) {
    reject(result, file.commit, file.name);
  }
  check_complete(file, size);
  return size;
}

void HubServer::download(const RemoteFile& file, const Path& partial) {
  check_room(file, partial);
  client_.set_timeout(timeout_);
  const std::string what = fmt::format("{} of {}", file.name, repository_);
  const auto attempt = [&] {
    const int64_t size = continue_download(file, partial);
    OutputFile(partial, OutputFile::Mode::append).sync();
    check_untouched(partial, size);
  };
  const auto verified = [&] {
    with_retries(what, attempt, [&] { return size_on_disk(partial); });
    if (file.sha256.empty() || sha256_of(partial) == file.sha256) {
      return true;
    }
    fs::remove(partial);
    return false;
  };
  if (verified()) {
    return;
  }
  // The start that an earlier run left may have been damaged by a crash.
  notice("{} does not match its checksum; downloading it again.", what);
  if (!verified()) {
    fail("{} does not match its checksum, in two downloads; check the disk, HF_ENDPOINT and any proxy.", what);
  }
}

}  // namespace stoker
