#pragma once

#include "common/unique_fd.hpp"
#include "daemon/cluster/site.hpp"

// Addresses here are numeric, unless they are called hosts.
namespace ddpd {

/// A socket that listens for the job's store, or the store's place if another node has it.
struct Approach {
  UniqueFd listening;
  Address store;
  size_t candidate = 0;     // of the site's ports
  std::string own_address;  // as the job has set it, if it has
};

/// Takes the store's port if this node may be node 0, or else finds one that answers, starting at
/// `candidate`. It blocks. It throws UsageError for what waiting cannot mend, and otherwise
/// std::runtime_error.
Approach approach_store(const Site& site, const std::string& own_host, size_t candidate);

/// Throws UsageError unless a worker could listen there. It blocks.
void require_own_endpoint(const Address& master);

/// The address from which this host would send to `peer`; empty if there is no route.
std::string address_towards(const std::string& peer);

/// The network interface that has the address; empty if none has.
std::string interface_with(const std::string& address);

bool is_loopback(const std::string& host);

}  // namespace ddpd
