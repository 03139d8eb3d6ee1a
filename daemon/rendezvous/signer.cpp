#include "daemon/rendezvous/signer.hpp"

#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <array>
#include <stdexcept>

#include "common/text.hpp"

namespace ddpd {
namespace {

constexpr size_t kMacBytes = 32;
constexpr size_t kMacDigits = 2 * kMacBytes;
constexpr std::string_view kSignedEnd = "\"]";
constexpr char kForQueue = 'q';

}  // namespace

std::string Signer::mac_of(char purpose, std::string_view text) const {
  const std::string input = purpose + std::string(text);
  std::array<unsigned char, kMacBytes> mac{};
  if (::HMAC(::EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
             reinterpret_cast<const unsigned char*>(input.data()), input.size(), mac.data(),
             nullptr) == nullptr)
    throw std::runtime_error("OpenSSL cannot compute an HMAC-SHA256");
  return fmt::format("{:02x}", fmt::join(mac, ""));
}

std::string Signer::sign(std::string line, Direction direction, const Stamp& stamp) const {
  if (secret_.empty()) return line;
  line.resize(line.rfind(']'));
  line += fmt::format(",\"{} {} ", stamp.session, stamp.counter);
  return fmt::format("{}{}{}\n", line, mac_of(static_cast<char>(direction), line), kSignedEnd);
}

std::optional<Signer::Stamp> Signer::verify(std::string_view line, Direction direction) const {
  if (secret_.empty() || line.size() < kMacDigits + kSignedEnd.size() ||
      !line.ends_with(kSignedEnd))
    return std::nullopt;
  const std::string_view text = line.substr(0, line.size() - kMacDigits - kSignedEnd.size());
  const std::string mac = mac_of(static_cast<char>(direction), text);
  if (::CRYPTO_memcmp(mac.data(), &line[text.size()], kMacDigits) != 0) return std::nullopt;
  const std::vector<std::string> words = split(text.substr(text.rfind('"') + 1), ' ');
  return Stamp{words.at(0), std::stoull(words.at(1))};
}

std::string Signer::private_queue(std::string_view inbox) const {
  return secret_.empty() ? "" : "ddpd-" + mac_of(kForQueue, inbox).substr(0, kMacBytes);
}

}  // namespace ddpd
