#include "hooks/hook.hpp"

namespace ddpd {
namespace {

// In a Python worker, the package's _python_hook.py offers the real one before any bucket comes.
class NoInterpreter final : public Hook {
 public:
  FuturePtr reduce(const Bucket& /*bucket*/) override {
    throw std::runtime_error(
        "ddpd: hook python needs a Python worker; a C++ program can call register_comm_hook "
        "instead");
  }
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("python")>(const Plan& /*plan*/) {
  return std::make_unique<NoInterpreter>();
}

}  // namespace ddpd
