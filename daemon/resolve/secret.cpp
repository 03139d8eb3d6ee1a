#include "daemon/resolve/secret.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"

namespace ddpd {
namespace {

constexpr size_t kShortestSecret = 16;
constexpr size_t kLongestSecret = 4096;

std::string random_digits() {
  std::array<unsigned char, 32> bytes{};
  checked(::getentropy(bytes.data(), bytes.size()), "cannot get random bytes");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

// Nodes that share a home may all do this at once. link() lets only the first succeed, also on NFS.
void create_secret(const std::filesystem::path& file) {
  create_directories(file.parent_path());
  const auto draft = file.parent_path() / (".secret-" + random_digits().substr(0, 16));
  write_durably(draft, random_digits() + "\n", 0600);
  const int result = ::link(draft.c_str(), file.c_str());
  const int error = errno;
  ::unlink(draft.c_str());
  if (result != 0 && error != EEXIST)
    throw std::system_error(error, std::generic_category(), "cannot make it");
}

std::string read_secret(const std::filesystem::path& file) {
  struct stat status{};
  checked(::stat(file.c_str(), &status), "cannot read it");
  if (!S_ISREG(status.st_mode)) throw std::runtime_error("it is not a plain file");
  if (status.st_uid != ::geteuid()) throw std::runtime_error("it belongs to another user");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    throw std::runtime_error("other users have access to it; run chmod 600 on it");
  std::string secret(trimmed(read_file(file, kLongestSecret)));
  if (secret.size() < kShortestSecret)
    throw std::runtime_error(fmt::format(
        "it has fewer than {} characters; delete it, and ddpd makes a new one", kShortestSecret));
  return secret;
}

}  // namespace

std::filesystem::path secret_file_of(const RendezvousSpec& rendezvous) {
  if (!rendezvous.secret_file.empty()) return rendezvous.secret_file;
  Environment environment = current_environment();
  std::filesystem::path folder = environment["XDG_CONFIG_HOME"];
  if (!folder.is_absolute()) folder = std::filesystem::path(environment["HOME"]) / ".config";
  return folder.is_absolute() ? folder / "ddpd" / "secret" : "";
}

std::string load_secret(const RendezvousSpec& rendezvous, bool may_create) {
  const std::filesystem::path file = secret_file_of(rendezvous);
  if (file.empty()) return "";
  try {
    if (!exists(file) && !may_create) return "";
    if (!exists(file)) create_secret(file);
    return read_secret(file);
  } catch (const std::runtime_error& error) {
    const std::string problem = in_quotes(file.string()) + ": " + printable(error.what());
    if (!rendezvous.secret_file.empty()) throw UsageError("rendezvous.secret_file " + problem);
    spdlog::warn("this node has no secret to sign its messages with: {}", problem);
    return "";
  }
}

}  // namespace ddpd
