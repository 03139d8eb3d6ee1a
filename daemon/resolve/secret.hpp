#pragma once

#include "config/job_spec.hpp"

// The secret with which a job's daemons sign their messages. No message ever shows it.
namespace ddpd {

/// `rendezvous.secret_file`, or else the user's default. It is empty for a user with no home.
std::filesystem::path secret_file_of(const RendezvousSpec& rendezvous);

/// Reads the secret, after making the file if `may_create` and there is none. It blocks. If the
/// file is unfit, it throws UsageError for `rendezvous.secret_file`; for the default one it warns.
/// Returns an empty string if there is no secret.
std::string load_secret(const RendezvousSpec& rendezvous, bool may_create);

}  // namespace ddpd
