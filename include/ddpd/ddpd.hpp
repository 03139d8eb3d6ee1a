// Everything that a C++ training program uses.
#pragma once

#include "ddpd/collectives.hpp"
#include "ddpd/data_parallel.hpp"
#include "ddpd/distributed.hpp"
#include "ddpd/record.hpp"
