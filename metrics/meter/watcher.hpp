#pragma once

#include <functional>

namespace ddpd::meter {

/// On a thread that takes none of the script's signals, and is never joined. Returns whether there
/// was one to be had.
bool run_in_background(const char* name, std::function<void()> work);

}  // namespace ddpd::meter
