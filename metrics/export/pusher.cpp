// The module behind push.hpp.
#include <curl/curl.h>
#include <prometheus/gateway.h>
#include <prometheus/metric_family.h>

#include "metrics/export/push.hpp"

namespace {

class Finished final : public prometheus::Collectable {
 public:
  explicit Finished(const std::vector<prometheus::MetricFamily>& families) : families_(families) {}
  std::vector<prometheus::MetricFamily> Collect() const override { return families_; }

 private:
  const std::vector<prometheus::MetricFamily>& families_;
};

size_t discard(char* /*data*/, size_t size, size_t count, void* /*context*/) {
  return size * count;
}

size_t note_status(char* data, size_t size, size_t count, void* status) {
  const std::string line(data, size * count);
  if (const size_t space = line.find(' '); line.starts_with("HTTP/") && space != std::string::npos)
    *static_cast<int*>(status) = static_cast<int>(std::strtol(&line[space], nullptr, 10));
  return line.size();
}

}  // namespace

int ddpd_push(const std::string& url, const std::map<std::string, std::string>& group,
              const std::vector<prometheus::MetricFamily>& families, std::string& problem) {
  int answer = 0;  // the library calls a redirection 200
  const auto configure = [&answer](CURL* curl) {
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, note_status);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &answer);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 10L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);  // it would go to stdout
  };
  prometheus::Gateway gateway(url, configure, "ddpd", group);
  const auto metrics = std::make_shared<Finished>(families);
  gateway.RegisterCollectable(metrics);
  // Despite the names, this is the PUT that replaces the group. Push() would keep what only an
  // earlier job of this name has exported.
  const int status = gateway.PushAdd();
  if (status < 0) problem = curl_easy_strerror(static_cast<CURLcode>(-status));
  return status < 0 ? status : answer;
}
