#pragma once

#include "daemon/keeper/protocol.hpp"
#include "daemon/setting/setting.hpp"

namespace ddpd {

/// What all of a node's processes of one attempt share.
struct AttemptFacts {
  int attempt = 0;
  Meeting meeting;
  std::string board_address;
};

/// How to start a member. A worker is the job's command in torchrun's environment, with ddpd's plan
/// added.
keeper::Launch launch_of(const JobSetting& setting, const Layout& layout, const AttemptFacts& facts,
                         Member member, const std::string& region_address, bool stands_by);

/// Without the courier's own arguments.
keeper::Launch courier_launch(const JobSetting& setting);

}  // namespace ddpd
