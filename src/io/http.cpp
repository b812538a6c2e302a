#include "io/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <exception>

#include "base/names.h"
#include "io/files.h"

namespace stoker {
namespace {

constexpr int kMaxRedirects = 10;

struct Transfer {
  const HttpClient::Sink& sink;
  HttpResponse response;
  // Exceptions must not unwind through libcurl.
  std::exception_ptr error;
};

std::string trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) {
    return "";
  }
  return std::string(text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first));
}

size_t take_header(char* data, size_t /*one*/, size_t size, void* context) {
  HttpResponse& response = static_cast<Transfer*>(context)->response;
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) {
    // A proxy's answer or a 100 Continue may have come first.
    response = {};
    const std::string status = trimmed(line.substr(std::min(size, line.find(' '))));
    std::from_chars(status.data(), status.data() + status.size(), response.status);
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    response.headers[to_lower(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
  return size;
}

size_t take_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    if (transfer.response.status / 100 == 2) {
      transfer.sink(transfer.response, {data, size});
    }
    return size;
  } catch (...) {
    transfer.error = std::current_exception();
    return 0;
  }
}

// Under CURLOPT_NOSIGNAL, libcurl leaves it to its caller that TLS may write to a closed connection.
class WithoutSigpipe {
 public:
  WithoutSigpipe() {
    ::sigemptyset(&sigpipe_);
    ::sigaddset(&sigpipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  WithoutSigpipe(const WithoutSigpipe&) = delete;
  WithoutSigpipe& operator=(const WithoutSigpipe&) = delete;
  ~WithoutSigpipe() {
    const timespec at_once = {};
    ::sigtimedwait(&sigpipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

std::shared_ptr<void> open_curl() {
  // curl_easy_init would do this too, but not safely beside other threads.
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  require(curl != nullptr, "libcurl cannot start");
  return {curl, [](CURL* handle) {
            const WithoutSigpipe guard;
            curl_easy_cleanup(handle);
          }};
}

CURLcode perform(CURL* curl) {
  const WithoutSigpipe guard;
  return curl_easy_perform(curl);
}

// A proxy that speaks https has options of its own.
void use_certificates_from_environment(CURL* curl) {
  for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const std::string file = environment(name); !file.empty()) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
      curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, file.c_str());
      break;
    }
  }
  if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, folder.c_str());
  }
}

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, CURLU_DEFAULT_PORT);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text != nullptr ? to_lower(text) : "";
}

// Of a RateLimit header such as `"resolvers";r=0;t=55`; -1 if it has no such parameter.
int64_t parameter_of(std::string rate_limit, char name) {
  std::erase(rate_limit, ' ');
  int64_t value = -1;
  if (const size_t start = rate_limit.find(fmt::format(";{}=", name)); start != std::string::npos) {
    std::from_chars(rate_limit.data() + start + 3, rate_limit.data() + rate_limit.size(), value);
  }
  return value;
}

// The hub says how many requests remain, and when its window ends, in whole seconds that may be rounded down.
double seconds_to_wait(CURL* curl, const HttpResponse& response) {
  const std::string rate_limit = response.header("ratelimit");
  if (response.status == 429 && parameter_of(rate_limit, 'r') == 0 && parameter_of(rate_limit, 't') >= 0) {
    return static_cast<double>(parameter_of(rate_limit, 't')) + 1;
  }
  // Retry-After may also be a date.
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  return static_cast<double>(seconds);
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

int64_t HttpResponse::number(const std::string& name) const {
  const std::string text = header(name);
  int64_t value = -1;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end && value >= 0 ? value : -1;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) {
    return "";
  }
  const std::string scheme = part_of(parsed.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") {
    return "";
  }
  return fmt::format("{}://{}:{}", scheme, part_of(parsed.get(), CURLUPART_HOST),
                     part_of(parsed.get(), CURLUPART_PORT));
}

HttpClient::HttpClient(std::string origin, std::string token)
    : origin_(std::move(origin)), token_(std::move(token)), curl_(open_curl()) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "stoker");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  use_certificates_from_environment(curl);
}

void HttpClient::set_timeout(long seconds) {
  curl_easy_setopt(curl_.get(), CURLOPT_CONNECTTIMEOUT, seconds);
  curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_TIME, seconds);
}

HttpResponse HttpClient::head(const std::string& url, const Follow& follow) {
  return request(url, 0, nullptr, follow);
}

HttpResponse HttpClient::get(const std::string& url, int64_t first_byte, const Sink& sink) {
  return request(url, first_byte, sink, [](const HttpResponse&) { return true; });
}

HttpResponse HttpClient::request(std::string url, int64_t first_byte, const Sink& sink, const Follow& follow) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = exchange(url, first_byte, sink);
    if (response.status == 408 || response.status == 429 || response.status >= 500) {
      throw TransientError(fmt::format("{} answered with status {}", origin_of(url), response.status),
                           seconds_to_wait(curl_.get(), response));
    }
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || !follow(response)) {
      return response;
    }
    if (origin_of(next).empty()) {
      fail("{} redirects to an address that is neither http nor https.", origin_of(url));
    }
    url = next;
  }
  fail("{} redirects more than {} times.", origin_, kMaxRedirects);
}

// Messages name only the origin, since the rest of an address may hold a password or a signature.
HttpResponse HttpClient::exchange(const std::string& url, int64_t first_byte, const Sink& sink) {
  const std::string origin = origin_of(url);
  // Sizes and ranges must count the file's own bytes.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!token_.empty() && origin == origin_) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token_).c_str());
  }
  if (first_byte > 0) {
    curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", first_byte).c_str());
  }
  Transfer transfer{sink};
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode code = perform(curl);
  if (transfer.error) {
    std::rethrow_exception(transfer.error);
  }
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail("the certificate of {} cannot be verified ({}); set CURL_CA_BUNDLE to the file of authorities to trust.",
         origin, curl_easy_strerror(code));
  }
  if (code != CURLE_OK) {
    throw TransientError(fmt::format("{}: {}", origin, curl_easy_strerror(code)));
  }
  return transfer.response;
}

}  // namespace stoker
